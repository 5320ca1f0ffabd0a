"""Repeated counts of one call, summarized."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING

from harness.record import SIGMAS, assumed_noise, relative_spread

if TYPE_CHECKING:
    from harness.run import Run

# What a host may add to any time, however short.
_JITTER_NS = 500


@dataclass(frozen=True)
class Statistics:
    """Counts of whole calls, from the pass that runs without instrumentation."""

    repetitions: int
    min: int
    median: float
    p90: int
    """By nearest rank, so it is a count that was measured."""
    max: int
    spread: float
    """The standard deviation, outliers set aside, as a fraction of the median."""
    cold: int
    """The first execution. With a warm-up, it is in none of the other figures."""
    seconds: float | None
    """The median at the clock the board reported; None where counts are no measure of time."""


def summarize(run: Run) -> Statistics:
    ticks: Sequence[int] = sorted(run.ticks)
    middle, clock_hz = median(ticks), run.provenance.clock_hz
    return Statistics(
        repetitions=len(ticks),
        min=ticks[0],
        median=middle,
        p90=ticks[math.ceil(9 * len(ticks) / 10) - 1],
        max=ticks[-1],
        spread=relative_spread(ticks),
        cold=run.cold_ticks,
        seconds=middle / clock_hz if clock_hz else None,
    )


def least_noise(count: int | None, unit: str) -> float:
    """A host's load moves its times by more than calls in a row can show."""
    jitter = math.log1p(_JITTER_NS / count) if count and unit == "ns" else 0.0
    return assumed_noise(unit) + jitter / (SIGMAS * math.sqrt(2))
