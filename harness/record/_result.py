"""What is recorded about a test and its run, and how a board's report becomes that record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import Literal, NamedTuple, TypeAlias

from harness._graphs import is_conversion
from harness.errors import Cause
from harness.run import OpCount

Status: TypeAlias = Literal[
    "passed", "regressed", "failed", "expected to fail", "unsupported", "skipped", "bench fault"
]
CountOf: TypeAlias = Literal["", "cold call", "warm call", "warm operator"]


BAD_STATUSES: tuple[Status, ...] = ("regressed", "failed", "bench fault")
# A regression was right in its outputs; accepting its figures is what a new baseline is for.
SOUND_STATUSES: tuple[Status, ...] = ("passed", "regressed")
# Stands where a test's file does, in the names of the results of `et-hil bench`.
BENCHMARKS = "et-hil bench"
# Follows "passed" wherever a result with caveats is shown.
CHECKED_LESS = "checked less"


class Conditions(NamedTuple):
    """Results compare only where all of these are equal."""

    board: str = ""
    unit: str = ""
    clock_hz: int = 0
    placement: str = ""


@dataclass(frozen=True)
class Origin:
    """What is kept of a run's `Provenance` beside its conditions: the fields of the same names."""

    bench: str = ""
    probe: str = ""
    image_hash: str = ""
    image_flash_bytes: int = 0
    image_ram_bytes: int = 0
    versions: Mapping[str, str] = field(default_factory=dict)
    stand_in: str = ""
    """The part of the board that something else stood in for, so that there is no count."""


@dataclass(frozen=True)
class Result:
    """One program on one board. A test that never got that far has one without `conditions`."""

    test: str
    status: Status = "passed"
    part: int = 1
    """Counts the calls of `check_model` and `board.run` within the test."""
    message: str = ""
    seconds: float = 0.0
    seed: int | None = None

    model: str = ""
    flow: str = ""
    program_hash: str = ""
    delegated: tuple[str, ...] = ()
    fallback: tuple[str, ...] = ()

    conditions: Conditions | None = None
    origin: Origin = field(default_factory=Origin)
    count: int | None = None
    """The median of the repetitions. None if the board's counter could not be trusted."""
    repetitions: int = 0
    spread: float = 0.0
    """The repetitions' standard deviation, as a fraction of `count`."""
    operators: tuple[OpCount, ...] = ()
    """The profile, in the order of execution. It has no source lines, events or functions."""
    memory: Mapping[str, int] = field(default_factory=dict)
    resends: int = 0
    recoveries: tuple[str, ...] = ()
    log: str = ""

    matched: bool | None = None
    """None where the outputs were not compared with a reference."""
    error: float | None = None
    error_unit: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)
    diverging_operator: str = ""
    error_profile: tuple[float, ...] = ()
    folder: str = ""

    thresholds: Mapping[str, float] = field(default_factory=dict)
    """The thresholds that the test itself set."""
    label: str = ""
    """The `name=` that the test gave it, by which it is matched with earlier results."""
    suffix: str = ""
    """Tells it from the test's other results, in place of `part`."""
    replay: str = ""
    """The command that repeats its failure."""
    functions: Mapping[str, int] = field(default_factory=dict)
    """Counts by function, where the program counter was sampled."""
    cause: Cause | None = None
    """What happened, if the harness failed it."""
    count_of: CountOf = ""
    """What was counted. It is empty where that is not known."""
    kernels: Mapping[str, int] = field(default_factory=dict)
    """The kernels that the program needs, each with its bytes in flash, or 0 if that is unknown."""
    unchecked: tuple[str, ...] = ()
    """The links whose reference could not be computed, so that a pass proves less."""
    warnings: tuple[str, ...] = ()
    """Why wrong code could have passed too, such as a reference that is constant."""
    adaptations: tuple[str, ...] = ()
    """The names of those that changed the model."""

    @property
    def caveats(self) -> list[str]:
        """Why its pass proves less than others."""
        unchecked = [f"not checked: {', '.join(self.unchecked)}"] if self.unchecked else []
        return [*unchecked, *self.warnings]

    @property
    def name(self) -> str:
        if self.suffix:
            return f"{self.test} #{self.suffix}"
        return self.test if self.part == 1 else f"{self.test} #{self.part}"

    @property
    def is_partial(self) -> bool:
        """Whether `count` is of the operators alone, and not of the whole call."""
        return self.count_of == "warm operator"

    @property
    def count_is_invalid(self) -> bool:
        return self.conditions is not None and self.count is None and not self.origin.stand_in

    @property
    def undefined_metrics(self) -> list[str]:
        return [name for name, value in self.metrics.items() if math.isnan(value)]

    @property
    def cause_text(self) -> str:
        """The kind of failure, with the operator and layer where they are known."""
        if not (cause := self.cause):
            return ""
        place = " in ".join(filter(None, (cause.operator, cause.layer and f"layer {cause.layer}")))
        return f"{cause.kind}: {place}" if place else cause.kind

    def counts_by_operator(self) -> dict[str, int]:
        """Summed by kernel and module, which outlast a change in the order of instructions."""
        totals: dict[str, int] = {}
        for operator in self.operators:
            label = f"{operator.name} in {operator.module}" if operator.module else operator.name
            totals[label] = totals.get(label, 0) + operator.ticks
        return totals

    def operators_alone(self) -> Result:
        """Returns a result with only the count of its operators, less quantize and dequantize."""
        own = tuple(op for op in self.operators if not is_conversion(op.name))
        return Result(
            self.test,
            self.status,
            flow=self.flow,
            conditions=self.conditions,
            origin=self.origin,
            count=None if self.count is None else sum(op.ticks for op in own),
            count_of="warm operator",
            repetitions=self.repetitions,
            spread=self.spread,
            operators=own,
            matched=self.matched,
        )


@dataclass(frozen=True)
class Selection:
    """Which tests the user asked for. Paths are relative to the project, as in tests' names."""

    paths: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    flows: tuple[str, ...] = ()
    narrowed: bool = False
    """Whether single tests were left out too, as by -k."""
    ignored_patterns: tuple[str, ...] = ()
    options: tuple[str, ...] = field(default=(), compare=False)
    """The words of the command line that may have left single tests out."""

    @property
    def is_everything(self) -> bool:
        return self == Selection((".",))

    def covers(self, test: str) -> bool:
        file = PurePosixPath(test.partition("::")[0])
        by_name = (test.startswith((f"{path}::", f"{path}[")) for path in self.paths)
        places = list(map(str, (file, *file.parents[:-1])))
        return (
            str(file) != BENCHMARKS
            and (any(map(file.is_relative_to, self.paths)) or any(by_name))
            and not any(map(file.is_relative_to, self.ignored))
            and not any(fnmatch(at, pattern) for at in places for pattern in self.ignored_patterns)
        )


class Acceptance(NamedTuple):
    """Results whose figures the user has accepted."""

    run: str
    """The `uid` of theirs."""
    names: tuple[str, ...]


class BoardOfNight(NamedTuple):
    name: str
    """The board's name as the command line has it."""
    run: str
    """The `uid` of its run, if it has one."""
    troubles: tuple[str, ...]


@dataclass(frozen=True)
class RunRecord:
    """One invocation of pytest, however many workers it had, or of `et-hil bench`."""

    uid: str
    started: str
    """ISO 8601, in UTC."""
    board: str
    number: int = 0
    """The run's place in one database. A merge keeps `uid`, and gives a new number."""
    host: str = ""
    commit: str = ""
    """Ends in `-dirty` if tracked files had been changed."""
    arguments: str = ""
    baseline: str = ""
    finished: str = ""
    """Empty for a run that was killed, or is still going."""
    exit_status: int | None = None
    steps: Mapping[str, int] = field(default_factory=dict)
    vanished: tuple[str, ...] = ()
    troubles: tuple[str, ...] = ()
    """The verdict, as it was given at its end."""
    gated_on_history: bool = False
    is_benchmark: bool = False
    """Whether `et-hil bench` made it."""
    needs_results: bool = True
    """False if its tests only compiled, or expected the board to refuse their programs."""
    selection: Selection | None = None
    project: str = ""
    """pytest's root folder."""
    repeat_arguments: tuple[str, ...] = ()
    """The options that run one of its tests again as it was run, from any folder."""
    merged_from: str = field(default="", compare=False)
    """Stands for the database that it came from, if that is not this one."""
    held_to_nights: bool = False
    """Whether `vanished` is what earlier nights had, which it must answer for."""
    accepted: tuple[str, ...] = ()
    """The results of earlier nights that it lacks, and that the user has given up."""
    cut_short: bool = False
    """Whether something ended pytest before its last test, whatever the exit status."""
    other_failures: int = 0
    """The failures of collection, and of tests that use nothing of the harness."""
    is_night: bool = False
    night: tuple[BoardOfNight, ...] = ()
    """All boards of its `et-hil nightly`, if that had several."""
    acceptances: tuple[Acceptance, ...] = ()
    """The acceptances that the user made while this was the board's latest run."""
    setup: str = ""
    """The options that choose the bench and the placement."""
    repeats_setup: bool = False
    """Whether an earlier night had its setup, so that other conditions are not allowed."""
    is_complete: bool = field(default=False, compare=False)
    """Whether it is taken to have every result that earlier nights had, whatever it selected."""

    @property
    def is_plain(self) -> bool:
        """Whether it is neither gated nor a night."""
        return not (self.baseline or self.gated_on_history or self.is_night)

    @property
    def label(self) -> str:
        commit = f", commit {short_commit(self.commit)}" if self.commit else ""
        return f"run {self.number} ({self.started[:16].replace('T', ' ')} UTC{commit})"


def shown_status(status: Status, results: Iterable[Result]) -> str:
    if status == "passed" and any(result.caveats for result in results):
        return f"{status}, {CHECKED_LESS}"
    return status


def short_commit(commit: str) -> str:
    digits, dash, suffix = commit.partition("-")
    return digits[:10] + dash + suffix


def kernel_of(label: str) -> str:
    """The kernel's name in a key of `Result.counts_by_operator`."""
    return label.partition(" in ")[0]
