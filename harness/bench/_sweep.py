"""Compiles every subject ahead, then measures and checks them on one image."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness._options import Flag, option
from harness._text import log
from harness.bench._batches import Kept, Programs, batches_of
from harness.bench._files import write_for_inspector
from harness.bench._measurement import Measurement
from harness.bench._meter import Meter, Outcome
from harness.bench._placement import PlacementChoice, find_placement
from harness.bench._prepare import Combination
from harness.bench._subject import Subject
from harness.errors import ModelFailure, Unsupported
from harness.flows import Flow, find_flow
from harness.verdict import Tolerance

if TYPE_CHECKING:
    from harness.run import Board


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
    kept: Kept | None = None,
) -> list[Measurement]:
    """Measure each subject in each of `flows` and `placements` (by default the board's).

    A model's failure becomes the status of its measurement; a bench fault is raised.
    `functions` also samples the program counter. `inspector` is a folder for an ETDump and an
    ETRecord of each. Sweeps of the same subjects that get one dict as `kept` share their programs.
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
    meter = Meter(board, repeat, warmup, tolerance, functions, failures)
    kind, pools = board.benches[0].type, board.benches[0].pools
    # The Inspector's files are of whole programs, so with them no point shares one.
    room = 0 if inspector else min(pools[name] for name in ("program", "input", "planned")) // 2
    programs = Programs(kind, workers, kept)
    waiting = deque(programs.ahead(batches_of(jobs, kind, room)))
    with suppress(Unsupported):  # It will say so again in its turn.
        board.expect({name for _, prepared in waiting for name in prepared.operators})
    measurements: list[Measurement] = []
    while waiting:
        batch, prepared = waiting.popleft()
        job, prepared = batch.job, programs.in_memory(batch, prepared)
        flow = job.flow or "its own flow"
        log.info(
            "bench: %s in %s (%d of %d)", job.subject.name, flow, len(measurements) + 1, len(jobs)
        )
        if not batch.members[1:]:
            outcomes = [meter.alone(job, prepared)]
        elif not (outcomes := meter.together(batch, prepared)):
            waiting.extendleft(reversed(programs.ahead(batch.apart())))
        for outcome in outcomes:
            if inspector and outcome.measurement.total and outcome.program:
                write_for_inspector(outcome.measurement, outcome.program, inspector)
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
