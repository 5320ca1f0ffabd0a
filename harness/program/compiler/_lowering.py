"""Takes exported methods through a flow to a .pte."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness._graphs import (
    listing_operators_once,
    operator_name,
    operator_nodes,
    origin_number,
    short_name,
)
from harness._text import step
from harness.errors import FailureStage, ModelFailure, Unsupported
from harness.flows import ADAPTATIONS, UNUSED_CONSTANTS, Lowering, Partition
from harness.program.compiler import _executorch
from harness.program.compiler._blame import attempting
from harness.program.compiler._model_faults import broken_rewrite, fault_in_model
from harness.program.compiler._notes import Part, adapted_by
from harness.program.compiler._quantize import Quantized, callable_graph
from harness.program.compiler._source import Source
from harness.program.compiler._state import quantize_keeping_state
from harness.program.pte import Plan, count_macs, read_plans

_TRANSPOSED_ARGUMENT = 6

PassWatcher = Callable[[str, ExportedProgram], None]
RewriteObserver = Callable[[str, GraphModule], None]


@dataclass
class Lowered:
    pte: bytes = b""
    etrecord: bytes = b""
    quantized: Mapping[str, Quantized] = field(default_factory=dict)
    """The graphs that were lowered. Empty if they are the exported ones."""
    edge: dict[str, GraphModule] = field(default_factory=dict)
    """The graphs after the last pass."""
    parts: dict[str, list[Part]] = field(default_factory=dict)
    written: dict[str, list[int]] = field(default_factory=dict)
    """The positions of the inputs that each method writes to, in the order it returns them."""
    delegates: dict[tuple[str, int], ExportedProgram] = field(default_factory=dict)
    """The graph that each delegate call replaced, by method and instruction."""
    partitions: dict[tuple[str, int], Partition] = field(default_factory=dict)
    """The integer graph of each delegate call, by method and instruction, if
    the backend keeps it.
    """
    partitions_by_bytes: Mapping[bytes, Partition] = field(default_factory=dict)
    """The same, by the delegate's processed bytes."""
    adapted_late: list[str] = field(default_factory=list)
    """The adaptations that changed an edge program."""

    @property
    def adaptations(self) -> list[str]:
        early = (name for each in self.quantized.values() for name in each.adaptations)
        applied = {*early, *self.adapted_late}
        return [name for name in ADAPTATIONS if name in applied]

    @property
    def remarks(self) -> list[str]:
        """What was chosen for the user, to be said with any failure."""
        said = [each.layouts.remark for each in self.quantized.values()]
        return list(dict.fromkeys(filter(None, said)))


@contextmanager
def _compiling(source: Source, what: str, stage: FailureStage) -> Iterator[None]:
    flow = source.flow
    flow.backend.load(flow.options)
    hint = "See whether the model works in another flow; the cause has ExecuTorch's traceback."
    failure = f"{source.name} cannot be {what} in the {flow} flow"
    with attempting(failure, hint, stage, flow), listing_operators_once(), flow.noting_changes():
        flow.require_places()
        yield


def quantize_methods(
    source: Source,
    exported: Mapping[str, ExportedProgram],
    observe: RewriteObserver = lambda *_: None,
) -> dict[str, Quantized]:
    """Uses up `exported`."""
    try:
        with _compiling(source, "quantized", "quantize"):
            return {
                m: quantize_keeping_state(source, m, each, observe) for m, each in exported.items()
            }
    except Unsupported as error:
        if fault := fault_in_model(source):
            raise fault from error
        if error.cause.culprit == "model" and (fault := broken_rewrite(source, error)):
            raise fault from error
        raise


def lower(
    source: Source,
    exported: Mapping[str, ExportedProgram],
    *,
    etrecord: bool = False,
    observe: PassWatcher | None = None,
) -> Lowered:
    """Uses up `exported`. `observe` sees the program around each pass, and after the last."""
    lowered = Lowered()
    with step("compile", f"{source.name} ({source.flow})"):
        if source.flow.quantizes or source.flow.options["layout"]:
            lowered.quantized = quantize_methods(source, exported)
        try:
            with _compiling(source, "lowered", "lower"):
                result = _through_passes(source, dict(exported), lowered, etrecord, observe)
                final = finish(result, lowered, f"The flow {source.flow} gave")
                lowered.etrecord = _executorch.etrecord_bytes(final) if etrecord else b""
        except ModelFailure as error:
            error.add("remarks", *lowered.remarks, adapted_by(lowered.adaptations))
            raise
    return lowered


def _through_passes(
    source: Source,
    programs: dict[str, ExportedProgram],
    lowered: Lowered,
    etrecord: bool,
    observe: PassWatcher | None,
) -> Any:
    quantizations: dict[str, float | int] = {}
    for method, quantized in lowered.quantized.items():
        quantizations |= quantized.quantizations
        programs[method] = source.export(method, quantized.module, quantized.example)
        # Else a pass that changes a constant in place would change the reference with it.
        held = programs[method].state_dict, programs[method].constants
        for own, copied in zip(held, copy.deepcopy(held), strict=True):
            own.update(copied)
    for program in programs.values():
        _executorch.drop_tuple_names(program)

    def after_last_pass(edge: Any) -> None:
        for method in programs.keys() & edge.methods:
            if observe:
                observe("", edge.exported_program(method))
            # A copy, taken before to_executorch rewrites the graph.
            with suppress(Exception):  # The link to it then counts as unchecked.
                lowered.edge[method] = callable_graph(edge.exported_program(method))
            adapts = UNUSED_CONSTANTS in source.flow.adaptations
            if adapts or source.flow.options["drop_unused_constants"]:
                has_dropped = _executorch.drop_unused_constants(edge.exported_program(method))
                lowered.adapted_late += [UNUSED_CONSTANTS] if adapts and has_dropped else []

    with (
        _executorch.observing_passes(observe) if observe else nullcontext(),
        _executorch.observing_serialization(after_last_pass),
        source.flow.backend.keeping_partitions(source.flow.options) as lowered.partitions_by_bytes,
    ):
        chooses = any(each.layouts.is_own_choice for each in lowered.quantized.values())
        lowering = Lowering(
            source.flow, programs, quantizations, etrecord, chooses, lowered.adapted_late
        )
        result = source.flow.lowered(lowering)
    if _executorch.is_edge_manager(result):
        after_last_pass(result)
    return result


def finish(result: Any, lowered: Lowered, subject: str) -> Any:
    """Serializes a program manager into `lowered`. Returns the ExecutorchProgramManager."""
    if isinstance(result, bytes | bytearray):
        lowered.pte = bytes(result)
        return None
    final = _executorch.to_executorch(result) if _executorch.is_edge_manager(result) else result
    if not _executorch.is_executorch_manager(final):
        raise ModelFailure(
            f"{subject} a {type(result).__name__}.",
            hint="Return an EdgeProgramManager, an ExecutorchProgramManager, or a .pte's bytes.",
        )
    lowered.pte = bytes(final.buffer)
    for plan in read_plans(lowered.pte):
        if plan.name in final.methods:
            program = final.exported_program(plan.name)
            signature = program.graph_signature
            targets = signature.user_inputs_to_mutate.values()
            lowered.written[plan.name] = [signature.user_inputs.index(name) for name in targets]
            _trace_origins(plan, program.graph_module, lowered)
    return final


def _trace_origins(plan: Plan, module: GraphModule, lowered: Lowered) -> None:
    """Instructions are emitted in graph order, so each node is the next one of its name."""
    parts = lowered.parts[plan.name] = []
    names = [instruction.name for instruction in plan.instructions]
    start = 0
    for node in operator_nodes(module):
        delegate = _executorch.delegate_of(node)
        name = delegate.backend if delegate else operator_name(node.target)
        try:
            index = names.index(name, start)
        except ValueError:
            continue
        start = index + 1
        if delegate is None:
            parts.append(Part(index, name, origin_number(node)))
            continue
        lowered.delegates[plan.name, index] = delegate.replaced
        if partition := lowered.partitions_by_bytes.get(delegate.processed_bytes):
            lowered.partitions[plan.name, index] = partition
        for inner in operator_nodes(delegate.replaced.graph_module):
            if "::" in (operator := operator_name(inner.target)):
                parts.append(Part(index, operator, origin_number(inner), _macs(operator, inner)))


def _macs(operator: str, node: Node) -> int:
    def shape(value: Any) -> tuple[int, ...] | None:
        tensor = value.meta.get("val") if isinstance(value, Node) else None
        if isinstance(tensor, torch.Tensor) and all(type(size) is int for size in tensor.shape):
            return tuple(tensor.shape)
        return None

    inputs = [each for each in map(shape, node.args) if each is not None]
    transposed = short_name(operator) == "convolution" and bool(node.args[_TRANSPOSED_ARGUMENT])
    output = shape(node)
    return 0 if output is None else count_macs(operator, inputs, output, transposed)
