"""Takes exported methods through a flow to a .pte."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness._progress import step
from harness.program import _executorch
from harness.program._export import Source, attempting, cloned, operator_nodes
from harness.program._macs import count_macs
from harness.program._names import short_name
from harness.program._notes import Part
from harness.program._pte import Plan, read_plans
from harness.program._quantize import convert

_TRANSPOSED_ARGUMENT = 6


@dataclass
class Lowered:
    pte: bytes = b""
    etrecord: bytes = b""
    converted: dict[str, torch.nn.Module] = field(default_factory=dict)
    edge: dict[str, torch.nn.Module] = field(default_factory=dict)
    """The graphs after the Cortex-M passes, in that flow."""
    parts: dict[str, list[Part]] = field(default_factory=dict)
    written: dict[str, list[int]] = field(default_factory=dict)
    """The positions of the inputs that each method writes to, in the order it returns them."""
    delegates: dict[tuple[str, int], ExportedProgram] = field(default_factory=dict)
    """The graph that each delegate call replaced, by method and instruction."""


def lower(
    source: Source, exported: Mapping[str, ExportedProgram], *, etrecord: bool = False
) -> Lowered:
    """Uses up `exported`."""
    flow, lowered = source.options.flow, Lowered()
    _executorch.load_backend(source.options)
    hint = "Try another flow, or replace the operator that the message names."
    with (
        step("compile", f"{source.name} ({flow})"),
        attempting(f"{source.name} cannot be lowered in the {flow} flow", hint),
        _executorch.listing_operators_once(),
    ):
        programs = dict(exported)
        grids: dict[str, float | int] = {}
        for method in exported if flow != "float" else ():
            converted = convert(source, method, exported[method])
            lowered.converted[method] = converted.module
            grids |= converted.grids
            programs[method] = torch.export.export(
                converted.module, cloned(converted.example), dynamic_shapes=source.shapes_of(method)
            )
        edge = _executorch.to_edge(programs, source.options, grids, etrecord)
        if flow == "cmsis-nn":
            lowered.edge = {name: _executorch.edge_module(edge, name) for name in programs}
        for method in programs:
            signature = edge.exported_program(method).graph_signature
            targets = signature.user_inputs_to_mutate.values()
            lowered.written[method] = [signature.user_inputs.index(name) for name in targets]
        final = _executorch.to_executorch(edge)
        lowered.pte = bytes(final.buffer)
        lowered.etrecord = _executorch.etrecord_bytes(final) if etrecord else b""
    for plan in read_plans(lowered.pte):
        if plan.name in programs:
            _trace_origins(plan, final.exported_program(plan.name).graph_module, lowered)
    return lowered


def _trace_origins(plan: Plan, module: GraphModule, lowered: Lowered) -> None:
    """Instructions are emitted in graph order, so each node is the next one of its name."""
    parts = lowered.parts[plan.name] = []
    names = [instruction.name for instruction in plan.instructions]
    start = 0
    for node in operator_nodes(module):
        delegate = _executorch.delegate_of(node)
        name = delegate[0] if delegate else _executorch.operator_name(node.target)
        try:
            index = names.index(name, start)
        except ValueError:
            continue
        start = index + 1
        if delegate is None:
            parts.append(Part(index, name, _executorch.origin_number(node)))
            continue
        lowered.delegates[plan.name, index] = delegate[1]
        for inner in operator_nodes(delegate[1].graph_module):
            if "::" in (operator := _executorch.operator_name(inner.target)):
                parts.append(
                    Part(index, operator, _executorch.origin_number(inner), _macs(operator, inner))
                )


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
