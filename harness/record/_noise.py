"""How much a count varies when nothing has changed."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

# A change counts from this many standard deviations: of 1,000 unchanged tests, normal noise
# takes one that far in about one night of 300.
SIGMAS = 4.5
# Fewer values than this say too little about their spread.
ENOUGH_VALUES = 5

_EXACT_UNIT = "instructions"
_ASSUMED = {_EXACT_UNIT: 0.0, "ns": 0.1}
_ASSUMED_ON_SILICON = 0.005
_MEDIAN_DEVIATION_TO_SIGMA = 1.4826


def is_exact(unit: str) -> bool:
    """Whether the same work always gives the same count, so that every change is a real one."""
    return unit == _EXACT_UNIT


def assumed_noise(unit: str) -> float:
    """Stands in until the noise has been measured."""
    return _ASSUMED.get(unit, _ASSUMED_ON_SILICON)


def relative_spread(counts: Sequence[int]) -> float:
    """The standard deviation, outliers set aside, as a fraction of the median."""
    middle = statistics.median(counts)
    if len(counts) < 2 or not middle:
        return 0.0
    return _sigma([count / middle - 1 for count in counts])


def noise_between(neighbours: Sequence[tuple[int, int]]) -> float:
    """From the changes from run to run, so that neither a step nor a drift passes for noise."""
    changes = [math.log(max(new, 1) / max(old, 1)) for old, new in neighbours]
    if 2 * changes.count(0.0) >= len(changes):
        return 0.0
    trend = statistics.median(changes)
    return _sigma([change - trend for change in changes]) / math.sqrt(2)


def _sigma(deviations: Sequence[float]) -> float:
    """The standard deviation, outliers set aside."""
    rough = _MEDIAN_DEVIATION_TO_SIGMA * statistics.median(map(abs, deviations))
    usual = [deviation for deviation in deviations if abs(deviation) <= SIGMAS * rough]
    return math.sqrt(sum(deviation**2 for deviation in usual) / max(len(usual) - 1, 1))
