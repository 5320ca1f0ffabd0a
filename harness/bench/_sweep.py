"""Compiles every subject ahead, then measures and checks them on one image."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._progress import log
from harness.bench._attribution import with_counts
from harness.bench._files import write_for_inspector
from harness.bench._measurement import Measurement
from harness.bench._prepare import ETRECORD, Prepared, prepare
from harness.bench._subject import Subject
from harness.bench._workers import run_jobs
from harness.errors import ModelFailure, Unsupported
from harness.program import Program
from harness.verdict import Tolerance, Verdict, check

if TYPE_CHECKING:
    from harness.run import Board, Run

_PASSES = 5
_INVALID = "The counter disagreed with the board's second clock, so the counts are left out."


@dataclass(frozen=True)
class Outcome:
    """A measurement, with what is too large to keep for a whole sweep."""

    measurement: Measurement
    program: Program | None = None
    verdict: Verdict | None = None


def sweep(
    board: Board,
    subjects: Iterable[Subject],
    *,
    flows: Iterable[str] | None = None,
    repeat: int = 10,
    warmup: int = 1,
    workers: int = 1,
    tolerance: Tolerance | None = None,
    failures: Path | None = None,
    inspector: Path | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[Measurement]:
    """Measure each subject in each of `flows` (by default the board's).

    A model's failure becomes the status of its measurement; a bench fault is raised.
    `inspector` is a folder for an ETDump and an ETRecord of each.
    """
    for keyword, value, least in (
        ("repeat", repeat, 1),
        ("warmup", warmup, 0),
        ("workers", workers, 0),
    ):
        if type(value) is not int or value < least:
            raise ModelFailure(
                f"{keyword} is {value!r}.", hint=f"Give a whole number from {least}."
            )
    plan = _plan(board, subjects, flows)
    checked = partial(
        check,
        board,
        tolerance=tolerance,
        repeat=repeat,
        warmup=warmup,
        profile=True,
        failures=failures,
    )
    measurements = []
    with tempfile.TemporaryDirectory(prefix="et-hil-bench-") as scratch:
        jobs = [
            partial(prepare, *job, board.cpu, Path(scratch, str(number)), etrecord=bool(inspector))
            for number, job in enumerate(plan)
        ]
        if workers > 1 and not all(subject._precompiled for subject, _ in plan):
            import executorch.exir  # noqa: F401  Once here, and not in every worker.
        ready = run_jobs(jobs, workers)
        _announce(board, ready)
        for number, ((subject, flow), prepared) in enumerate(zip(plan, ready, strict=True), 1):
            log.info("bench: %s in %s (%d of %d)", subject.name, flow, number, len(plan))
            blank = Measurement(subject.name, prepared.inputs, flow, board.name, board.unit, "ok")
            outcome = _measure(board, checked, subject, prepared, blank)
            if inspector and outcome.measurement.total:
                write_for_inspector(outcome.measurement, prepared.folder / ETRECORD, inspector)
            measurements.append(outcome.measurement)
            if on_outcome:
                on_outcome(outcome)
    return measurements


def _plan(
    board: Board, subjects: Iterable[Subject], flows: Iterable[str] | None
) -> list[tuple[Subject, str]]:
    wanted = list(dict.fromkeys([flows] if isinstance(flows, str) else flows or board.flows))
    for flow in wanted:
        board.require_flow(flow)
    plan = [
        (subject, flow)
        for subject in subjects
        for flow in (subject._flows if subject._precompiled else wanted)
        if flow in subject._flows
    ]
    if not plan:
        raise Unsupported(
            f"There is nothing to measure in {', '.join(wanted)}.",
            hint="Name other subjects or flows.",
        )
    return plan


def _announce(board: Board, ready: Sequence[Prepared]) -> None:
    for prepared in ready:
        with suppress(Unsupported):  # It will say so again in its turn.
            board.expect(prepared.operators)


def _measure(
    board: Board,
    checked: Callable[..., Verdict],
    subject: Subject,
    prepared: Prepared,
    blank: Measurement,
) -> Outcome:
    if prepared.error:
        return Outcome(_failed(blank, prepared.error))
    program = Program.load(prepared.folder)
    blank = replace(blank, program_bytes=len(program.pte))
    try:
        verdict = checked(
            program,
            prepared.samples,
            expected=prepared.expected if subject._expected is None else subject._expected,
            reference_name=prepared.reference_name,
            name=f"{subject.name}-{blank.flow}",
        )
        run = verdict.runs[-1]
        if verdict.passed and len(set(run.ticks)) > 1:
            run = _steadied(run, board, program, prepared.samples[-1])
    except ModelFailure as error:
        return Outcome(_failed(blank, error), program)
    blank = replace(blank, memory=dict(run.memory), provenance=run.provenance)
    if not verdict.passed:
        return Outcome(
            replace(blank, status="mismatch", reason=verdict.explanation), program, verdict
        )
    blank = replace(blank, largest_error=verdict.largest_error, error_unit=verdict.error_unit)
    if not run.ticks_valid:
        return Outcome(replace(blank, status="invalid", reason=_INVALID), program, verdict)
    return Outcome(with_counts(blank, program, run, subject._module), program, verdict)


def _steadied(run: Run, board: Board, program: Program, sample: tuple[Any, ...]) -> Run:
    """Where counts vary, each instruction gets the median of several passes."""
    again = board.run_sequence(program, [sample] * (_PASSES - 1), profile=True)
    path = [op.index for op in run.ops]
    passes = [run, *(other for other in again if [op.index for op in other.ops] == path)]
    ops = tuple(
        sorted(same, key=lambda op: op.ticks)[len(same) // 2]
        for same in zip(*(each.ops for each in passes), strict=True)
    )
    return replace(run, ops=ops, ticks_valid=all(each.ticks_valid for each in passes))


def _failed(blank: Measurement, error: ModelFailure) -> Measurement:
    if isinstance(error, Unsupported):
        return replace(blank, status="unsupported", reason=str(error))
    return replace(blank, status="failed", reason=str(error))
