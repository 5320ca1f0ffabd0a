"""Checks on what people write: names of keys, and thresholds."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from harness._metrics import METRICS
from harness._text import did_you_mean, find_name

DEFAULT_THRESHOLDS = {"latency": 0.01, "kernel": 0.01, "memory": 0.01, "error": 0.25} | {
    name: metric.threshold for name, metric in METRICS.items()
}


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
