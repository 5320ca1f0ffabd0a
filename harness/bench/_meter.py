"""Checks a program on the board, takes its counts, and finds which belong to the subject."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._graphs import is_glue
from harness._text import printable
from harness.bench._layers import with_layers
from harness.bench._measurement import Measurement, MeasurementStatus, summarize
from harness.bench._subject import Combination, InvalidPoint, Prepared
from harness.errors import Mismatch, ModelFailure, Unsupported
from harness.record import (
    Result,
    is_exact,
    kept_text,
    observe,
    observe_failure,
    tensors_in,
    tensors_text,
)
from harness.verdict import Tolerance, Verdict, check

if TYPE_CHECKING:
    from harness.program import Instruction, Program
    from harness.run import Board, DelegateEvent, OpCount, Run

_PASSES = 5
_INVALID = "The counter disagreed with the board's second clock, so the counts are left out."
_PROFILED = (
    "It prints the NPU's profile while it runs, so its counts are left out. Give the model "
    "itself, or a program compiled without profiling."
)
_NO_TRACER = (
    "The NPU's kernels are not listed, because the board's Neutron backend has no event tracer: "
    "build it with ET_EVENT_TRACER_ENABLED defined."
)
# The code in an event's metadata that is no kind of kernel.
_DUMP = b"\0"


@dataclass(frozen=True)
class Outcome:
    """A measurement, with what is too large to keep for a whole sweep."""

    measurement: Measurement
    program: Program | None = None
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Meter:
    board: Board
    repeat: int
    warmup: int
    tolerance: Tolerance | None
    functions: bool | int
    failures: Path | None
    inspector: Path | None
    times_layers: bool = False
    takes_rounds: bool = False
    old: Sequence[Result] = ()
    """The earlier run that its counts are set against, if any."""

    def measure(self, job: Combination) -> Outcome:
        prepared = job.prepared
        blank = self._blank(job, prepared)
        try:
            return self._measure(job, prepared, blank)
        except ModelFailure as error:
            return Outcome(_failed(blank, error), prepared.program)

    def _blank(self, job: Combination, prepared: Prepared) -> Measurement:
        program, subject = prepared.program, job.subject
        backend = job.flow.backend if job.flow else program and program.backend
        return Measurement(
            subject.name,
            prepared.inputs,
            job.flow.name if job.flow else program.flow if program else "",
            self.board.name,
            self.board.unit,
            "ok",
            program_bytes=len(program.pte) if program else 0,
            accelerator=backend.engine if backend and backend.accelerates else "",
            placement=job.placement.name,
            grid=subject.name if subject._point else "",
            point=subject._point,
        )

    def _checked(self, job: Combination, prepared: Prepared) -> tuple[Verdict, Run]:
        program = prepared.program
        if prepared.error:
            raise prepared.error
        assert program is not None
        with job.placement.on(self.board, program):
            verdict = check(
                self.board,
                program,
                prepared.samples,
                tolerance=self.tolerance,
                expected=job.subject._expected,
                repeat=self.repeat,
                warmup=self.warmup,
                profile=True,
                failures=self.failures,
                name=f"{job.subject.name}-{job.flow or program.flow}",
                stream=job.subject._request,
            )
            if not verdict.runs:  # A link failed before the board was needed.
                verdict.raise_on_mismatch()
            run = verdict.runs[-1]
            if verdict.passed and run.ticks_valid and not _prints_profile(program):
                run = self._refined(run, program, prepared.samples[-1])
        return verdict, run

    def _measure(
        self, job: Combination, prepared: Prepared, blank: Measurement, profiled: Run | None = None
    ) -> Outcome:
        verdict, run = self._checked(job, prepared)
        program, module = prepared.program, job.subject._module
        assert program is not None
        result = observe(f"{blank.name}-{blank.flow}", program, run, verdict)
        blank = replace(
            blank,
            program_bytes=len(program.pte),
            memory=dict(result.memory),
            provenance=replace(run.provenance, versions=result.origin.versions),
            result=result,
        )
        if not verdict.passed:
            result = replace(result, status="failed", message=kept_text(verdict.explanation))
            found = replace(blank, status="mismatch", reason=verdict.explanation, result=result)
            return Outcome(found, program, verdict)
        metrics = {name: value for name, value in result.metrics.items() if math.isfinite(value)}
        found = replace(
            blank,
            largest_error=verdict.largest_error,
            error_unit=verdict.error_unit,
            metrics=metrics,
        )
        if stand_in := result.origin.stand_in:
            # Where it ran is known all the same.
            placed = with_operators(found, program, run.ops, module)
            reason = (
                f"Its outputs are right, but a stand-in {stand_in} has no counts. {placed.reason}"
            )
            found = replace(placed, status="stand-in", reason=reason.strip(), operators=())
        elif not run.ticks_valid:
            found = replace(found, status="invalid", reason=_INVALID)
        elif not _prints_profile(program):
            found = with_counts(found, program, run, module, profiled)
        elif job.flow and not profiled:
            # The dump takes longer than the kernels, so the counts come from a program without it.
            return self._measure(job, job.without_npu_profiling, blank, profiled=run)
        else:
            found = replace(found, status="profiled", reason=_PROFILED)
            found = replace(found, result=_skipped(found))
        if (profiled or _prints_profile(program)) and not _has_events(profiled or run):
            found = replace(found, reason=f"{found.reason} {_NO_TRACER}".strip())
        elif stand_in and _prints_profile(program):
            found = replace(found, reason=f"{found.reason} Nor has its profile.")
        if self.times_layers:
            with job.placement.on(self.board, program):
                found = with_layers(found, self.board, program, prepared.samples[-1])
        return Outcome(_with_doubts(found, verdict), program, verdict)

    def _refined(self, run: Run, program: Program, sample: tuple[Any, ...]) -> Run:
        """Gives each instruction its count from several passes, on a board whose counts vary."""
        path = [op.index for op in run.ops]
        if not is_exact(run.unit):
            again = self.board.run_sequence(program, [sample] * (_PASSES - 1), profile=True)
            passes = [run, *(other for other in again if [op.index for op in other.ops] == path)]
            # A host's other work only ever adds time, so there the least is the steadiest.
            rank = 0 if self.board.cpu == "host" else len(passes) // 2
            ops = tuple(
                sorted(same, key=lambda op: op.ticks)[rank]
                for same in zip(*(each.ops for each in passes), strict=True)
            )
            run = replace(run, ops=ops, ticks_valid=all(each.ticks_valid for each in passes))
        if self.functions:
            (sampled,) = self.board.run_sequence(program, [sample], functions=self.functions)
            if [op.index for op in sampled.ops] == path:
                pairs = zip(run.ops, sampled.ops, strict=True)
                run = replace(run, ops=tuple(replace(a, functions=b.functions) for a, b in pairs))
        return run


def _with_doubts(m: Measurement, verdict: Verdict) -> Measurement:
    doubts = (*verdict.warnings, *(f"Not checked: {link}." for link in verdict.unchecked))
    if not doubts:
        return m
    status = "checked less" if m.status == "ok" else m.status
    return replace(m, status=status, reason=" ".join([m.reason, *doubts]).strip(), doubts=doubts)


def _failed(blank: Measurement, error: ModelFailure) -> Measurement:
    """A grid is there to find where things end, so a point past that end is no failure."""
    if isinstance(error, InvalidPoint):
        invalid = replace(blank, status="invalid point", reason=error.message)
        return replace(invalid, result=_skipped(invalid))
    status: MeasurementStatus = "unsupported" if isinstance(error, Unsupported) else "failed"
    if isinstance(error, Mismatch):
        status = "mismatch"
    result = observe_failure("", error.about(blank.name, blank.flow))
    if blank.point and error.cause.kind == "does not fit":
        status, result = "does not fit", replace(result, status="unsupported")
    return replace(blank, status=status, reason=str(error), result=result)


def _skipped(m: Measurement) -> Result:
    return Result("", "skipped", message=kept_text(m.reason), model=printable(m.name), flow=m.flow)


def _prints_profile(program: Program) -> bool:
    """The driver prints it during the run, whether or not the backend passes it on."""
    calls = (each for method in program.methods for each in method.instructions)
    return any(each.compile_specs.get("use_profiling") == b"True" for each in calls)


def _has_events(run: Run) -> bool:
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
