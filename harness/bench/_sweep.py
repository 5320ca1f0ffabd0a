"""Compiles every subject ahead, then measures and checks them on one image."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._options import Flag, option
from harness._text import log
from harness.bench._attribution import has_profile_dump, with_counts
from harness.bench._files import write_for_inspector
from harness.bench._measurement import Measurement, MeasurementStatus
from harness.bench._placement import PlacementChoice, find_placement
from harness.bench._prepare import Combination, Prepared, prepare, prepare_all
from harness.bench._subject import Subject
from harness.errors import ModelFailure, Unsupported
from harness.flows import Flow, find_flow
from harness.record import Result, kept_text, observe, observe_failure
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


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """How each subject is measured, in the `bench` fixture and in `et-hil bench`."""

    repeat: int = option(10, "timed calls", Flag("N", int))
    warmup: int = option(1, "calls before those", Flag("N", int))
    workers: int = option(
        1, "processes that compile; the command takes one a core, up to 8", Flag("N", int)
    )
    functions: bool = option(False, "also find each operator's time by function and line", Flag())


def sweep(
    board: Board,
    subjects: Iterable[Subject],
    *,
    flows: Iterable[Flow | str] | Flow | None = None,
    placements: Iterable[str] | None = None,
    functions: bool = False,
    repeat: int = SweepOptions.repeat,
    warmup: int = SweepOptions.warmup,
    workers: int = 1,
    tolerance: Tolerance | None = None,
    failures: Path | None = None,
    inspector: Path | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[Measurement]:
    """Measure each subject in each of `flows` and `placements` (by default the board's).

    A model's failure becomes the status of its measurement; a bench fault is raised.
    `functions` also samples the program counter. `inspector` is a folder for an ETDump and an
    ETRecord of each.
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
    jobs = _plan(board, subjects, flows, placements)
    timing: dict[str, Any] = {"repeat": repeat, "warmup": warmup, "profile": True}
    checked = partial(check, board, tolerance=tolerance, failures=failures, **timing)
    ready = prepare_all(jobs, board.benches[0].type, workers)
    for prepared in ready:
        with suppress(Unsupported):  # It will say so again in its turn.
            board.expect(prepared.operators)
    measurements = []
    for number, job in enumerate(jobs, 1):
        prepared = ready.pop(0)
        if not prepared.program and not prepared.error:
            prepared = prepare(job, board.benches[0].type)
        blank = _blank(board, job, prepared)
        log.info("bench: %s in %s (%d of %d)", blank.name, blank.flow, number, len(jobs))
        try:
            outcome = _measure(board, checked, job, prepared, blank, functions)
        except ModelFailure as error:
            status: MeasurementStatus = (
                "unsupported" if isinstance(error, Unsupported) else "failed"
            )
            result = observe_failure("", error.about(blank.name, blank.flow))
            failed = replace(blank, status=status, reason=str(error), result=result)
            outcome = Outcome(failed, prepared.program)
        if inspector and outcome.measurement.total and prepared.program:
            write_for_inspector(outcome.measurement, prepared.program, inspector)
        measurements.append(outcome.measurement)
        if on_outcome:
            on_outcome(outcome)
    return measurements


def _plan(
    board: Board,
    subjects: Iterable[Subject],
    flows: Iterable[Flow | str] | Flow | None,
    placements: Iterable[str] | None,
) -> list[Combination]:
    named = [flows] if isinstance(flows, str | Flow) else flows or board.flows
    wanted = list(dict.fromkeys(map(find_flow, named)))
    for flow in wanted:
        board.require_flow(flow)
    names = [placements] if isinstance(placements, str) else placements or ()
    places = list(dict.fromkeys(map(find_placement, names)))
    for place in places:
        # One that the board lacks is refused before anything is compiled.
        with board.placing(weights=place.weights or "sram", cached_pools=place.cached_pools):
            pass
    jobs = [
        Combination(subject, flow, place)
        for subject in subjects
        for flow in subject.flows_among(wanted)
        for place in places or [PlacementChoice("", board.weights, board.cached_pools)]
    ]
    if not jobs:
        raise Unsupported(
            f"There is nothing to measure in {', '.join(map(str, wanted))}.",
            hint="Name other subjects or flows.",
        )
    return jobs


def _blank(board: Board, job: Combination, prepared: Prepared) -> Measurement:
    program = prepared.program
    backend = job.flow.backend if job.flow else program and program.backend
    return Measurement(
        job.subject.name,
        prepared.inputs,
        job.flow.name if job.flow else program.flow if program else "",
        board.name,
        board.unit,
        "ok",
        program_bytes=len(program.pte) if program else 0,
        accelerator=backend.engine if backend and backend.accelerates else "",
        placement=job.placement.name,
    )


def _measure(
    board: Board,
    checked: Callable[..., Verdict],
    job: Combination,
    prepared: Prepared,
    blank: Measurement,
    functions: bool,
    profiled: Run | None = None,
) -> Outcome:
    program, subject = prepared.program, job.subject
    if prepared.error:
        raise prepared.error
    assert program is not None
    with job.placement.on(board, program):
        name = f"{subject.name}-{blank.flow}"
        verdict = checked(program, prepared.samples, expected=subject._expected, name=name)
        run = verdict.runs[-1]
        if verdict.passed and run.ticks_valid and not has_profile_dump(run):
            run = _refined(run, board, program, prepared.samples[-1], functions)
    result = observe(name, program, run, verdict)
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
        blank, largest_error=verdict.largest_error, error_unit=verdict.error_unit, metrics=metrics
    )
    if stand_in := result.origin.stand_in:
        reason = f"Its outputs are right, but a stand-in {stand_in} has no counts."
        found = replace(found, status="stand-in", reason=reason)
    elif not run.ticks_valid:
        found = replace(found, status="invalid", reason=_INVALID)
    elif not has_profile_dump(run):
        found = with_counts(found, program, run, subject._module, profiled)
    elif job.flow and not profiled:
        # The dump takes longer than the kernels, so the counts come from a program without it.
        plain = prepare(job, board.benches[0].type, npu_profiling=False)
        return _measure(board, checked, job, plain, blank, functions, profiled=run)
    else:
        result = Result(name, "skipped", message=_PROFILED, model=result.model, flow=result.flow)
        found = replace(found, status="profiled", reason=_PROFILED, result=result)
    return Outcome(found, program, verdict)


def _refined(
    run: Run, board: Board, program: Program, sample: tuple[Any, ...], functions: bool
) -> Run:
    """Where counts vary, each instruction gets the median of several passes."""
    path = [op.index for op in run.ops]
    if len(set(run.ticks)) > 1:
        again = board.run_sequence(program, [sample] * (_PASSES - 1), profile=True)
        passes = [run, *(other for other in again if [op.index for op in other.ops] == path)]
        ops = tuple(
            sorted(same, key=lambda op: op.ticks)[len(same) // 2]
            for same in zip(*(each.ops for each in passes), strict=True)
        )
        run = replace(run, ops=ops, ticks_valid=all(each.ticks_valid for each in passes))
    if functions:
        (sampled,) = board.run_sequence(program, [sample], functions=True)
        if [op.index for op in sampled.ops] == path:
            pairs = zip(run.ops, sampled.ops, strict=True)
            run = replace(run, ops=tuple(replace(a, functions=b.functions) for a, b in pairs))
    return run
