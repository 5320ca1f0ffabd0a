"""What a result is compared with: the figures of an earlier one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness._metrics import METRICS
from harness.record._result import Conditions, CountOf, Result, RunRecord

HASH_DIGITS = 12


@dataclass(frozen=True)
class MeasuredOn:
    """Where the figures were measured."""

    board: str
    unit: str
    clock_hz: int = 0
    placement: str = ""
    date: str = ""
    commit: str = ""
    bench: str = ""
    image: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.board, self.unit, self.clock_hz, self.placement)


@dataclass(frozen=True)
class BaselineEntry:
    source: MeasuredOn
    flow: str = ""
    program: str = ""
    seed: int | None = None
    count: int | None = None
    noise: float = 0.0
    """The standard deviation of `count` from run to run, as a fraction of it."""
    error: float | None = None
    error_unit: str = ""
    error_noise: float = 0.0
    """How much larger the error has been with this very program and image."""
    delegated: tuple[str, ...] = ()
    fallback: tuple[str, ...] = ()
    thresholds: Mapping[str, float] = field(default_factory=dict)
    memory: Mapping[str, int] = field(default_factory=dict)
    operators: Mapping[str, int] = field(default_factory=dict)
    label: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)
    kernels: Mapping[str, int] = field(default_factory=dict)
    count_of: CountOf = ""

    @property
    def is_partial(self) -> bool:
        """Whether `count` is of the operators alone, and not of the whole call."""
        return self.count_of == "warm operator"


def reference_of(result: Result, run: RunRecord) -> BaselineEntry:
    """The figures of a result that reached a board, with nothing yet known of their noise."""
    assert result.conditions is not None
    return BaselineEntry(
        source=MeasuredOn(
            *result.conditions,
            date=run.started[:10],
            commit=run.commit,
            bench=result.origin.bench,
            image=result.origin.image_hash[:HASH_DIGITS],
            versions=result.origin.versions,
        ),
        flow=result.flow,
        program=result.program_hash[:HASH_DIGITS],
        seed=result.seed,
        count=result.count,
        error=result.error,
        error_unit=result.error_unit,
        delegated=result.delegated,
        fallback=result.fallback,
        memory=result.memory,
        operators=result.counts_by_operator(),
        label=result.label,
        metrics={
            name: float(f"{value:.9g}")
            for name, value in result.metrics.items()
            if name in METRICS and not math.isnan(value)
        },
        kernels=result.kernels,
        count_of=result.count_of,
    )
