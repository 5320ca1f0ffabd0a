"""Programs that a user lowered without a flow."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness._graphs import quiet
from harness.flows import built_in_flows
from harness.program.compiler import _executorch
from harness.program.compiler._blame import attempting
from harness.program.compiler._cache import versions
from harness.program.compiler._export import describe, tag_origins
from harness.program.compiler._graphs_of import GraphsOf
from harness.program.compiler._lowering import Lowered, finish
from harness.program.compiler._notes import MethodNotes, Notes
from harness.program.compiler._source import snapshot
from harness.program.compiler._state import require_no_hidden_state
from harness.program.samples import Sample, Signature, read_signatures

if TYPE_CHECKING:
    from harness.program.compiler._compiled import Compiled


@quiet()
def from_manager(manager: Any, name: str) -> tuple[bytes, Notes]:
    """The .pte and notes of an Edge- or ExecutorchProgramManager, which is left as it was."""
    if _executorch.is_edge_manager(manager):
        with attempting(f"{name} cannot be serialized", "Try its to_executorch() alone.", "lower"):
            manager = _executorch.to_executorch(copy.deepcopy(manager))
    lowered, programs = Lowered(), {m: manager.exported_program(m) for m in manager.methods}
    for program in programs.values():
        tag_origins(program.graph_module)
    finish(manager, lowered, "The program is")
    signatures = read_signatures(lowered.pte)
    methods = {
        method: replace(
            describe(program, signatures.get(method, Signature())),
            parts=lowered.parts[method],
            written=lowered.written[method],
        )
        for method, program in programs.items()
    }
    return lowered.pte, Notes(name, versions=dict(versions()), methods=methods)


def with_reference(
    program: Compiled, model: Any, samples: Mapping[str, Sequence[tuple[Any, ...]]]
) -> tuple[Notes, GraphsOf]:
    as_it_is = next(flow for flow in built_in_flows() if not flow.quantizes)
    source = snapshot(model, program.name, as_it_is, samples, {})
    require_no_hidden_state(source)
    notes = program._notes
    methods = dict(notes.methods)
    for method, signature in source.signatures.items():
        # The program knows the order of keys and keywords, and the model the parameters' names.
        known = program._signature(method) or signature
        own = replace(known, parameters=signature.parameters)
        methods[method] = replace(methods.get(method, MethodNotes()), signature=own)
    source = replace(
        source, examples={m: _in_order(e, methods[m]) for m, e in source.examples.items()}
    )
    return replace(notes, methods=methods), GraphsOf(source)


def _in_order(example: Sample, notes: MethodNotes) -> Sample:
    """The example, with its keys and keywords in the order of the program's inputs."""

    def ordered(value: Any, nesting: Any) -> Any:
        if isinstance(value, Mapping) and isinstance(nesting, dict):
            keys = {str(key): key for key in value}
            if keys.keys() == nesting.keys():
                return {keys[key]: ordered(value[keys[key]], nesting[key]) for key in nesting}
        if (
            type(value) in (tuple, list)
            and isinstance(nesting, list)
            and len(value) == len(nesting)
        ):
            return type(value)(map(ordered, value, nesting))
        return value

    assert notes.signature
    signature = notes.signature
    named = dict(zip(signature.parameters, example, strict=False)) | dict(example.kwargs)
    by_position = signature.parameters[: len(signature.arguments)]
    if len(example) <= len(signature.parameters) and named.keys() == {
        *by_position,
        *signature.keywords,
    }:
        arguments = [named.pop(name) for name in by_position]
        example = Sample(*arguments, **named)
    arguments = ordered(example.args, signature.arguments)
    return Sample(*arguments, **ordered(example.kwargs, signature.keywords))
