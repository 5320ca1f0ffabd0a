"""What is recorded about a test, and about the run it was part of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

Status: TypeAlias = Literal[
    "passed", "regressed", "failed", "expected to fail", "unsupported", "skipped", "bench fault"
]
BAD_STATUSES: tuple[Status, ...] = ("regressed", "failed", "bench fault")


class Conditions(NamedTuple):
    """Results compare only where all of these are equal."""

    board: str = ""
    unit: str = ""
    clock_hz: int = 0
    placement: str = ""


class Operator(NamedTuple):
    name: str
    module: str = ""
    engine: str = ""
    signature: str = ""


@dataclass(frozen=True)
class Origin:
    bench: str = ""
    probe: str = ""
    image_hash: str = ""
    image_flash_bytes: int = 0
    image_ram_bytes: int = 0
    versions: Mapping[str, str] = field(default_factory=dict)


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
    operators: tuple[Operator, ...] = ()
    operator_counts: tuple[int, ...] = ()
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
    """Those the test itself set."""

    @property
    def name(self) -> str:
        return self.test if self.part == 1 else f"{self.test} #{self.part}"

    @property
    def count_is_invalid(self) -> bool:
        return self.conditions is not None and self.count is None

    def counts_by_operator(self) -> dict[str, int]:
        """Summed by kernel and module, which outlast a change in the order of instructions."""
        totals: dict[str, int] = {}
        for operator, count in zip(self.operators, self.operator_counts, strict=True):
            label = f"{operator.name} in {operator.module}" if operator.module else operator.name
            totals[label] = totals.get(label, 0) + count
        return totals


@dataclass(frozen=True)
class RunRecord:
    """One invocation of pytest, however many workers it had."""

    uid: str
    started: str
    """ISO 8601, in UTC."""
    board: str
    number: int = 0
    """Its place in one database. A merge keeps `uid`, and gives a new number."""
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

    @property
    def label(self) -> str:
        commit = f", commit {short_commit(self.commit)}" if self.commit else ""
        return f"run {self.number} ({self.started[:16].replace('T', ' ')} UTC{commit})"


def short_commit(commit: str) -> str:
    digits, dash, suffix = commit.partition("-")
    return digits[:10] + dash + suffix


def kernel_of(label: str) -> str:
    """The kernel's name in a key of `Result.counts_by_operator`."""
    return label.partition(" in ")[0]


def to_plain(record: Any) -> dict[str, Any]:
    """A dataclass's fields for JSON, without those that say nothing."""
    return {
        name: to_plain(value) if isinstance(value, Origin) else value
        for name, value in vars(record).items()
        if value not in (None, "", (), {})
    }


def with_tuples(plain: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in plain.items()}


def result_from_plain(plain: Mapping[str, Any]) -> Result:
    values = with_tuples(plain)
    if "conditions" in values:
        values["conditions"] = Conditions(*values["conditions"])
    values["origin"] = Origin(**values.get("origin", {}))
    values["operators"] = tuple(Operator(*item) for item in values.get("operators", ()))
    return Result(**values)
