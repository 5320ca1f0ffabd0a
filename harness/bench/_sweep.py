"""Makes, lowers, checks and measures each subject in its turn."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from harness._options import Flag, option
from harness._text import log
from harness.bench._lineup import lineups
from harness.bench._measurement import Measurement
from harness.bench._meter import Meter, Outcome
from harness.bench._subject import Combination, PlacementChoice, Subject, find_placement
from harness.errors import ModelFailure, Unsupported
from harness.flows import Flow, find_flow
from harness.verdict import Tolerance

if TYPE_CHECKING:
    from harness.bench._lineup import Lineup
    from harness.lab import Bench
    from harness.record import Result
    from harness.run import Board

Kept: TypeAlias = dict[Hashable, Combination]

# Two sides may need one board, which is then flashed whenever they change.
_SUBJECTS_OF_A_TURN = 16


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """How each subject is measured, in the `bench` fixture and in `et-hil bench`."""

    repeat: int = option(10, "how many calls to time", Flag("N", int))
    warmup: int = option(1, "how many calls to make before the timed ones", Flag("N", int))
    workers: int = option(
        1, "processes that compile; the command takes one a core, up to 8", Flag("N", int)
    )
    functions: bool = option(False, "also find each operator's time by function and line", Flag())
    operators: bool = option(
        False, "also time an NPU's layers, each alone; the command prints every instruction", Flag()
    )


def sweep(
    board: Board,
    subjects: Iterable[Subject],
    *,
    flows: Iterable[Flow | str] | Flow | None = None,
    placements: Iterable[str] | None = None,
    functions: bool = False,
    operators: bool = False,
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
    `functions` also samples the program counter, and `operators` times an NPU's layers.
    `inspector` is a folder for an ETDump and an
    ETRecord of each. Sweeps of the same subjects that get one dict as `kept` share their programs,
    and compile in this process.
    """
    options = SweepOptions(repeat=repeat, warmup=warmup, workers=workers, functions=functions)
    meter = Meter(board, repeat, warmup, tolerance, functions, failures, inspector, operators)
    measurements = []
    with closing(_sweep([meter], subjects, flows, placements, options, kept)) as found:
        for (outcome,) in found:
            measurements.append(outcome.measurement)
            if on_outcome:
                on_outcome(outcome)
    return measurements


def sweep_sides(
    sides: Sequence[tuple[Board, Path]],
    subjects: Iterable[Subject],
    options: SweepOptions,
    *,
    flows: Iterable[str],
    placements: Iterable[str] | None,
    tolerance: Tolerance,
    etdump: bool,
    old: Sequence[Result],
    on_measured: Callable[[list[Measurement]], None],
) -> None:
    """The command's sweep: the same programs on each side's board, with a folder for each side.

    The last side is the new one, and `old` an earlier run. A host is measured in several rounds.
    """
    meters = [
        Meter(
            board,
            options.repeat,
            options.warmup,
            tolerance,
            options.functions,
            out / "failures",
            out / "inspector" if etdump else None,
            options.operators,
            takes_rounds=board.cpu == "host",
            old=old,
        )
        for board, out in sides
    ]
    with closing(_sweep(meters, subjects, flows, placements, options)) as found:
        for outcomes in found:
            on_measured([each.measurement for each in outcomes])


def _sweep(
    meters: Sequence[Meter],
    subjects: Iterable[Subject],
    flows: Iterable[Flow | str] | Flow | None,
    placements: Iterable[str] | None,
    options: SweepOptions,
    kept: Kept | None = None,
) -> Generator[list[Outcome]]:
    """Yields each combination's outcome on every side, as soon as it has them."""
    for keyword, least in (("repeat", 1), ("warmup", 0), ("workers", 0)):
        if type(value := getattr(options, keyword)) is not int or value < least:
            raise ModelFailure(
                f"{keyword} is {value!r}.", hint=f"Give a whole number from {least}."
            )
    plan = _plan(meters, subjects, flows, placements)
    if kept is not None:
        plan = [[kept.setdefault(_key(job), job) for job in jobs] for jobs in plan]
    numbers, total = count(1), sum(map(len, plan))

    def measure(lineup: Lineup, number: int, sides: Sequence[int]) -> list[Outcome]:
        job = lineup.jobs[number]
        if len(meters) - 1 in sides:
            flow = job.flow or "its own flow"
            log.info("bench: %s in %s (%d of %d)", job.subject.name, flow, next(numbers), total)
        return lineup.measure(number, sides)

    benches = (each for meter in meters for each in meter.board.benches)
    in_turns = len(meters) == 2 and any(map(_is_hardware, benches))
    size = _SUBJECTS_OF_A_TURN if in_turns else 1
    with closing(lineups(plan, meters, options.workers, size, keep=kept is not None)) as groups:
        for turn, group in enumerate(groups):
            steps = [(lineup, number) for lineup in group for number in range(len(lineup.jobs))]
            if in_turns:
                yield from _in_turns(steps, measure, first=turn % 2)
            else:
                yield from (measure(*step, range(len(meters))) for step in steps)


def _is_hardware(bench: Bench) -> bool:
    return not bench.emulated_here


def _in_turns(
    steps: Sequence[tuple[Lineup, int]], measure: Callable[..., list[Outcome]], first: int
) -> Iterator[list[Outcome]]:
    """All on the side `first`, and then all on the other."""
    earlier = [measure(*step, [first]) for step in steps]
    for step, one in zip(steps, earlier, strict=True):
        other = measure(*step, [1 - first])
        yield other + one if first else one + other


def _key(job: Combination) -> Hashable:
    """The job holds its subject, so that no other gets the same id."""
    return id(job.subject), job.flow, job.placement, job.board.cpu


def _plan(
    meters: Sequence[Meter],
    subjects: Iterable[Subject],
    flows: Iterable[Flow | str] | Flow | None,
    placements: Iterable[str] | None,
) -> list[list[Combination]]:
    """The combinations of each subject that has any."""
    board, failures = meters[-1].board, meters[-1].failures
    named = [flows] if isinstance(flows, str | Flow) else flows or board.flows
    wanted = list(dict.fromkeys(map(find_flow, named)))
    names = [placements] if isinstance(placements, str) else placements or ()
    places = list(dict.fromkeys(map(find_placement, names)))
    for meter in meters:
        _require_offered(meter.board, wanted, places)
    plan = [
        [
            Combination(subject, flow, place, board.benches[0].type, failures)
            for flow in subject.flows_among(wanted)
            for place in places or [PlacementChoice("", board.weights, board.cached_pools)]
        ]
        for subject in subjects
    ]
    if not any(plan):
        raise Unsupported(
            f"There is nothing to measure in {', '.join(map(str, wanted))}.",
            hint="Name other subjects or flows.",
        )
    return list(filter(None, plan))


def _require_offered(
    board: Board, flows: Iterable[Flow], places: Iterable[PlacementChoice]
) -> None:
    """What the board lacks is refused before anything is compiled."""
    for flow in flows:
        board.require_flow(flow)
    for place in places:
        with board.placing(weights=place.weights or "sram", cached_pools=place.cached_pools):
            pass
