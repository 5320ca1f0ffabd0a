"""A parametrized test as a grid."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.bench._axes import Value
from harness.bench._measurement import Measurement

_LONGEST_VALUE = 60


def as_point(
    m: Measurement, grid: str, own: Mapping[str, Any], others: Sequence[Mapping[str, Any]]
) -> Measurement:
    """`own` are its test's parameters, and `others` those of every test of that function."""
    point = {name: _value(name, given, others) for name, given in own.items()}
    return replace(m, grid=grid, point=point)


def _value(name: str, given: Any, others: Sequence[Mapping[str, Any]]) -> Value:
    if given is None or type(given) in (bool, str):
        return given  # type: ignore[no-any-return]
    if isinstance(given, numbers.Integral):
        return int(given)
    if isinstance(given, numbers.Real) and math.isfinite(given):
        return float(given)
    text = _text(given)
    if isinstance(given, tuple | list | float) and len(text) <= _LONGEST_VALUE:
        return text
    objects = {id(each[name]): each[name] for each in (*others, {name: given}) if name in each}
    if len(text) <= _LONGEST_VALUE and list(map(_text, objects.values())).count(text) == 1:
        return text
    return f"{name}{list(objects).index(id(given))}"  # As pytest numbers them.


def _text(given: Any) -> str:
    """Without an address, which changes from run to run."""
    return re.sub(r" at 0x\w+", "", str(getattr(given, "__name__", given)))
