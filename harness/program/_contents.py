"""What takes up the bytes of a program, and where each of its operators runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from harness._graphs import is_conversion, is_glue, short_name
from harness._text import one_line
from harness.flows import built_in_flows
from harness.program._program import Program
from harness.program.compiler import OperatorOrigin
from harness.program.pte import Engine, Instruction, ListSpec, Method

_RANDOM = ("rand", "randn", "randint", "native_dropout", "bernoulli")


@dataclass(frozen=True)
class StoredData:
    kind: Literal["constant", "state", "delegate", "unused"]
    nbytes: int
    reader: Instruction | None = None
    """The first that reads it."""


@dataclass(frozen=True)
class PlacedOperator:
    """A kernel call, or one of the operators inside a delegate's."""

    instruction: int
    name: str
    engine: Engine
    layer: str
    source: str
    macs: int
    fell_back: bool
    why: str = ""


def stored_data(program: Program) -> list[StoredData]:
    """The constants and delegate data of all methods.

    Equal tensors are stored, and listed, once.
    """
    found: dict[int, StoredData] = {}
    for method in program.methods:
        plan, readers = program._plans[method.name], _readers(method)
        for index, start in plan.contents.items():
            size = getattr(method.values[index], "nbytes", 0)
            if index in readers or index in method.outputs:
                data = StoredData(
                    "state" if index in method.state else "constant", size, readers.get(index)
                )
            else:
                data = StoredData("unused", size)
            if size and (start not in found or found[start].kind == "unused"):
                found[start] = data
        for index, span in plan.payloads.items():
            found.setdefault(
                span.start, StoredData("delegate", len(span), method.instructions[index])
            )
    return list(found.values())


def _readers(method: Method) -> dict[int, Instruction]:
    readers: dict[int, Instruction] = {}
    for instruction in method.instructions:
        for index in instruction.arguments:
            value = method.values[index]
            for item in value.items if isinstance(value, ListSpec) and value.of_values else [index]:
                readers.setdefault(item, instruction)
    # A weight that is only dequantized belongs to the layer that then uses it.
    for index, reader in readers.items():
        if reader.is_conversion:
            later = method.instructions[reader.index + 1 :]
            users = (each for each in later if not set(reader.outputs).isdisjoint(each.inputs))
            readers[index] = next(users, reader)
    return readers


def placed_operators(program: Program, method: str | None = None) -> list[PlacedOperator]:
    """The method's operators in order, each with where it runs.

    If any fell back, this lowers the model again, to hear why.
    """
    chosen, notes = program.method(method), program._method_notes(method)
    accelerates = program.backend.accelerates or bool(program.delegates)
    placed = []
    graphs = program._graphs
    can_ask = bool(program.fallback_operators and graphs and graphs.can_lower)
    refusals = graphs.refusals() if graphs and can_ask else None
    for call in (each for each in chosen.instructions if each.engine != "control"):
        parts = [part for part in notes.parts if part.instruction == call.index]
        inside = [part for part in parts if not is_conversion(part.operator)]
        if call.engine in ("npu", "delegate") and inside:
            for part in inside:
                origin = notes.origins[part.origin] if part.origin >= 0 else None
                place = (origin.module, origin.source) if origin else ("", "")
                placed.append(
                    PlacedOperator(call.index, part.operator, call.engine, *place, part.macs, False)
                )
            continue
        fell_back = accelerates and call.engine == "portable" and not is_glue(call.name)
        why = ""
        if fell_back and refusals and parts and parts[0].origin >= 0:
            why = refusals.of(parts[0].origin, str(notes.origins[parts[0].origin]))
        place = call.module, call.source
        placed.append(
            PlacedOperator(call.index, call.name, call.engine, *place, call.macs, fell_back, why)
        )
    return placed


def why_fell_back(operators: Iterable[PlacedOperator]) -> Iterator[str]:
    """A paragraph for each reason."""
    by_reason = defaultdict(list)
    for each in operators:
        if each.fell_back:
            place = each.layer or each.source
            by_reason[each.why].append(f"{each.name} in {place}" if place else each.name)
    for why, names in by_reason.items():
        said = why or "The flow gave no reason, or the program was not compiled here."
        yield f"Fell back: {one_line(', '.join(dict.fromkeys(names)))}\n  {said}"


def without_own_parts(program: Program) -> Program | None:
    """The same model as its backend alone compiles it. None if that cannot be told."""
    graphs = program._graphs
    if not (graphs and graphs.can_lower):
        is_ours = any(flow.name == program.flow for flow in built_in_flows())
        return program if is_ours else None
    flow = graphs.source.flow
    if not flow.has_own_parts:
        return program
    from harness.program.compiler import compile_source

    return compile_source(replace(graphs.source, flow=flow.without_own_parts()), Program)


def unsteady_operators(program: Program, method: str | None = None) -> list[OperatorOrigin]:
    """The operators that draw random numbers, or were exported in training mode."""
    notes = program._method_notes(method)
    drawing = (i for i in program.method(method).instructions if short_name(i.name) in _RANDOM)
    return [notes.origins[number] for number in notes.unsteady] or [
        OperatorOrigin(each.name, each.module, each.source) for each in drawing
    ]


def accelerated_share(program: Program) -> float | None:
    """The share of the program's multiply-accumulates, or else elements, that is accelerated.

    It is None in a flow that accelerates nothing.
    """
    if not (program.backend.accelerates or program.delegates):
        return None
    work = {True: 0, False: 0}
    for method in program.methods:
        for call in (each for each in method.instructions if not each.is_glue):
            tensors = (method.values[index] for index in (*call.inputs, *call.outputs))
            elements = max((math.prod(getattr(x, "shape", (0,))) for x in tensors), default=0)
            work[call.engine not in ("portable", "optimized")] += call.macs or elements
    return work[True] / total if (total := sum(work.values())) else None
