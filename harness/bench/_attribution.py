"""Which of a run's instructions are the subject, and whether they ran where the flow promises."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from harness._graphs import is_glue
from harness.bench._measurement import Measurement
from harness.bench._statistics import summarize
from harness.record import tensors_in, tensors_text

if TYPE_CHECKING:
    from harness.program import Instruction, Program
    from harness.run import DelegateEvent, OpCount, Run

# The code in an event's metadata that is no kind of kernel.
_DUMP = b"\0"


def has_profile_dump(run: Run) -> bool:
    return any(op.engine == "npu" and op.events for op in run.ops)


def with_counts(
    blank: Measurement, program: Program, run: Run, module: str, profiled: Run | None = None
) -> Measurement:
    """`profiled` is a run of the same model with the NPU's profiling on, for its events."""
    if profiled and [op.name for op in profiled.ops] == [op.name for op in run.ops]:
        pairs = zip(run.ops, profiled.ops, strict=True)
        run = replace(run, ops=tuple(replace(op, events=_kernels(twin)) for op, twin in pairs))
    timed = with_operators(blank, program, run.ops, module)
    return replace(timed, total=summarize(run))


def with_operators(
    blank: Measurement, program: Program, ops: Sequence[OpCount], module: str
) -> Measurement:
    """`ops` are all that ran for the subject."""
    method = program.method()
    ran = [method.instructions[index] for index in dict.fromkeys(op.index for op in ops)]
    own = _own(ran, module)
    counted = {instruction.index for instruction in own}
    working = [op for op in ops if op.index in counted]
    others = {name for each in own for name in _modules(each) if not _within(name, module)}
    scratch = [method.values[index] for each in own for index in each.scratch]
    specs = (spec for op in working for spec in (*op.inputs, *op.outputs))
    tensors = (spec for spec in specs if spec not in scratch and not spec.constant)
    macs = sum(op.macs for op in working)
    measurement = replace(
        blank,
        operators=tuple(_as_stored(op, op.index in counted) for op in ops),
        fused_with=tuple(sorted(others)) if module else (),
        work=macs or max((math.prod(spec.shape) for spec in tensors), default=0),
        work_unit="MAC" if macs else "element",
        working_engines=working_engines(working),
    )
    if blank.accelerator and (portable := _fallen_back(own)):
        reason = f"On portable kernels: {', '.join(portable)}."
        return replace(measurement, status="fallback", reason=reason)
    return measurement


def working_engines(ops: Iterable[OpCount]) -> tuple[str, ...]:
    """A copy beside an accelerated kernel does not make it any less so."""
    return tuple(sorted({op.engine for op in ops if not is_glue(op.name)} - {"control"}))


def _own(ran: Sequence[Instruction], module: str) -> list[Instruction]:
    work = [instruction for instruction in ran if not instruction.is_conversion]
    if not module or all(_within(name, module) for each in work for name in _modules(each)):
        return work
    # With no instruction of its own, the operator was folded into a neighbour.
    return [each for each in work if any(_within(name, module) for name in _modules(each))] or work


def _modules(instruction: Instruction) -> list[str]:
    return instruction.module.split(", ") if instruction.module else []


def _within(name: str, module: str) -> bool:
    return name == module or name.startswith(f"{module}.")


def _fallen_back(own: Sequence[Instruction]) -> list[str]:
    accelerated = any(each.engine not in ("portable", "control") for each in own)
    portable = (each for each in own if each.engine == "portable")
    return sorted({each.name for each in portable if not (accelerated and each.is_glue)})


def _kernels(op: OpCount) -> tuple[DelegateEvent, ...]:
    """The NPU's last event is the dump, and spans the whole run. The others hold their kind."""
    if op.engine != "npu":
        return op.events
    return tuple(
        replace(event, name=f"Neutron kernel {int.from_bytes(event.metadata, 'little')}")
        for event in op.events[:-1]
        if event.metadata != _DUMP
    )


def _as_stored(op: OpCount, counted: bool) -> OpCount:
    """A measurement keeps only the dtypes and shapes of tensors, as its file does."""
    inputs, outputs = (tensors_in(tensors_text(specs)) for specs in (op.inputs, op.outputs))
    return replace(op, inputs=inputs, outputs=outputs, counted=counted)
