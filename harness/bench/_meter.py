"""Checks a prepared program on the board, and then takes its counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._text import printable
from harness.bench._attribution import has_profile_dump, with_counts, with_operators
from harness.bench._measurement import Measurement, MeasurementStatus
from harness.bench._prepare import Combination, Prepared
from harness.bench._subject import InvalidPoint
from harness.errors import ModelFailure, Unsupported
from harness.record import Result, is_exact, kept_text, observe, observe_failure
from harness.verdict import Tolerance, Verdict, check

if TYPE_CHECKING:
    from harness.program import Program
    from harness.run import Board, Run

_PASSES = 5
_INVALID = "The counter disagreed with the board's second clock, so the counts are left out."
_PROFILED = (
    "It prints the NPU's profile while it runs, so its counts are left out. Give the model "
    "itself, or a program compiled without profiling."
)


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
    functions: bool
    failures: Path | None
    inspector: Path | None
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
            if verdict.passed and run.ticks_valid and not has_profile_dump(run):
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
        elif not has_profile_dump(run):
            found = with_counts(found, program, run, module, profiled)
        elif job.flow and not profiled:
            # The dump takes longer than the kernels, so the counts come from a program without it.
            return self._measure(job, job.without_npu_profiling, blank, profiled=run)
        else:
            found = replace(found, status="profiled", reason=_PROFILED)
            found = replace(found, result=_skipped(found))
        return Outcome(_with_doubts(found, verdict), program, verdict)

    def _refined(self, run: Run, program: Program, sample: tuple[Any, ...]) -> Run:
        """Where counts vary, each instruction gets its count from several passes."""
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
            (sampled,) = self.board.run_sequence(program, [sample], functions=True)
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
    result = observe_failure("", error.about(blank.name, blank.flow))
    if blank.point and error.cause.kind == "does not fit":
        status, result = "does not fit", replace(result, status="unsupported")
    return replace(blank, status=status, reason=str(error), result=result)


def _skipped(m: Measurement) -> Result:
    return Result("", "skipped", message=kept_text(m.reason), model=printable(m.name), flow=m.flow)
