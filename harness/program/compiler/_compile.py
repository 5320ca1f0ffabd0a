"""Turns a source into a program: exports it, and lowers it unless the cache has that."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from typing import TypeVar

from harness.errors import Unsupported
from harness.program.compiler._cache import Files, graph_digest, through_cache, versions
from harness.program.compiler._compiled import Compiled, saved_partitions
from harness.program.compiler._export import describe, export_methods
from harness.program.compiler._graphs_of import GraphsOf
from harness.program.compiler._lowering import Lowered, lower
from harness.program.compiler._notes import Notes, Part, unsteady_model
from harness.program.compiler._quantize import finish_training
from harness.program.compiler._source import Source
from harness.program.compiler._state import require_no_hidden_state
from harness.program.pte import TensorSpec

_Kind = TypeVar("_Kind", bound=Compiled)


def compile_source(source: Source, kind: type[_Kind]) -> _Kind:
    """Compiles in the flow's own layout, or as the model was given if that does not work out."""
    require_no_hidden_state(source)
    backend = source.flow.backend
    if source.flow.options["layout"] or not backend.channels_last_is_optional:
        return _compile(source, kind)
    with suppress(Unsupported):
        program = _compile(source, kind)
        delegated = [
            (spec.shape, spec.dim_order)
            for method in program.methods
            for call in method.instructions
            if call.name in program.delegates
            for index in call.arguments
            if isinstance(spec := method.values[index], TensorSpec)
        ]
        # A remark is how a program says that the flow changed its layout.
        if not program.remarks or backend.keeps_channels_last(program.operators, delegated):
            return program
    return _compile(replace(source, keeps_layout=True), kind)


def _compile(source: Source, kind: type[_Kind]) -> _Kind:
    flow = source.flow
    compiler = flow.backend.compiler(flow.options)
    source = finish_training(source)
    exported = export_methods(source)
    described = {m: describe(each, source.signatures[m]) for m, each in exported.items()}
    lowered = None

    def lower_to_files() -> Files:
        nonlocal lowered
        try:
            return _as_files(lowered := lower(source, exported))
        except Unsupported as error:
            for at in (notes.origins[n] for notes in described.values() for n in notes.unsteady):
                if (at.operator, at.module) == (error.cause.operator, error.cause.layer):
                    raise unsteady_model(source.name, at) from error
            raise

    entry, files = through_cache(source, exported, compiler, lower_to_files, _essence)
    facts = json.loads(files["lowering.json"])
    methods = {
        method: replace(
            notes,
            parts=[Part(*part) for part in facts["parts"].get(method, [])],
            written=facts["written"].get(method, []),
        )
        for method, notes in described.items()
    }
    cpu, tools = flow.options.get("cpu", ""), {**versions(), **compiler.versions}
    notes = Notes(source.name, flow.name, cpu, compiler.genuine, tools, methods, flow.backend.name)
    return kind(
        files["program.pte"],
        replace(notes, remarks=facts["remarks"], adaptations=facts["adaptations"]),
        GraphsOf(source, entry, files["program.pte"], facts["graphs"], lowered),
        partition_files={name: files[name] for name in facts["partitions"]},
    )


def _as_files(lowered: Lowered) -> Files:
    partitions = saved_partitions(lowered.partitions)
    facts = {
        "partitions": list(partitions),
        "parts": {method: list(map(astuple, each)) for method, each in lowered.parts.items()},
        "written": lowered.written,
        "remarks": lowered.remarks,
        "adaptations": lowered.adaptations,
        "graphs": {m: graph_digest(each.module) for m, each in lowered.quantized.items()},
    }
    return {"program.pte": lowered.pte, "lowering.json": json.dumps(facts).encode(), **partitions}


def _essence(files: Files) -> Mapping[str, bytes]:
    """A delegate's compiler need not give the same bytes twice, but must be given the same."""
    has_partitions = bool(json.loads(files["lowering.json"])["partitions"])
    return {name: x for name, x in files.items() if name != "program.pte" or not has_partitions}
