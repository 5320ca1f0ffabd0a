"""How far a figure may move: the thresholds that users set, and the noise of counts."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Mapping, Sequence

from harness._metrics import METRICS
from harness._text import did_you_mean, find_name

DEFAULT_THRESHOLDS = {"latency": 0.01, "kernel": 0.01, "memory": 0.01, "error": 0.25} | {
    name: metric.threshold for name, metric in METRICS.items()
}
# A change counts from this many standard deviations: of 1,000 unchanged tests, normal noise
# takes one that far in about one night of 300.
SIGMAS = 4.5
# Fewer values than this say too little about their spread.
ENOUGH_VALUES = 5

_EXACT_UNIT = "instructions"
_ASSUMED = {_EXACT_UNIT: 0.0, "ns": 0.1}
_ASSUMED_ON_SILICON = 0.005
_MEDIAN_DEVIATION_TO_SIGMA = 1.4826


def _known_key(key: str, known: Collection[str]) -> str:
    """`key` in its usual letter case. Raises ValueError if it is none of `known`."""
    if found := find_name(key, known):
        return found
    raise ValueError(f"{key!r} is not a known key. {did_you_mean(key, known).removesuffix('.')}")


def parse_thresholds(values: Mapping[str, object]) -> dict[str, float]:
    """Raises ValueError, with a clause that says what is wrong."""
    return {
        _known_key(key, DEFAULT_THRESHOLDS): _fraction(key, value) for key, value in values.items()
    }


def _fraction(key: str, value: object) -> float:
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not number >= 0:
        raise ValueError(f"{key} is {value!r}, not a fraction of zero or more such as 0.05 for 5%")
    return number


def resolve_thresholds(*layers: Mapping[str, float]) -> dict[str, float]:
    """The defaults, overridden by each layer in turn."""
    chosen = {name: value for layer in layers for name, value in layer.items()}
    if "latency" in chosen:
        # Whoever allows the total some room does not expect a failure for one part of it.
        chosen.setdefault("kernel", math.inf)
    chosen.setdefault("other_calls", (DEFAULT_THRESHOLDS | chosen)["latency"])
    return DEFAULT_THRESHOLDS | chosen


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
    """The noise in the changes from run to run, so that neither a step nor a
    drift counts as noise.
    """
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
