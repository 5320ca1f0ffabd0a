"""A grid's axes, as `--grid NAME=VALUES` gives them, and its points."""

from __future__ import annotations

import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from harness._text import did_you_mean
from harness.errors import ModelFailure

Value: TypeAlias = bool | int | float | str | None
Axes: TypeAlias = Mapping[str, Sequence[Value]]

MOST_POINTS = 10_000
_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None}
_RANGE = re.compile(r"(-?\d{1,18}) *\.\. *(-?\d{1,18})(?: *: *(\d{1,18}))?")
_LIKE_A_RANGE = re.compile(r".*\.\..*|\d+ *[-:;\s\u2013\u2026] *\d+.*")
_HINT = "Write channels=4..32, channels=4..32:4 for every fourth, or kernel=1,3,5."


def parse_axes(texts: Iterable[str]) -> dict[str, list[Value]]:
    axes: dict[str, list[Value]] = {}
    for text in texts:
        name, _, listed = (part.strip() for part in text.partition("="))
        items = [item.strip() for item in listed.split(",") if item.strip()]
        if not name.isidentifier() or not items:
            raise ModelFailure(f"--grid {text} is not NAME=VALUES.", hint=_HINT)
        if name in axes:
            raise ModelFailure(f"--grid gives {name} twice.", hint="List its values in one.")
        values = [value for item in items for value in _values(name, item)]
        axes[name] = list(dict.fromkeys(values))
        if len(axes[name]) != len({(type(value), value) for value in values}):
            raise ModelFailure(
                f"--grid {text} has values that are equal in Python, as 1, 1.0 and true are.",
                hint="Give them as words, and let the function turn those into values.",
            )
    return axes


def _values(name: str, item: str) -> Sequence[Value]:
    if found := _RANGE.fullmatch(item):
        first, last, step = (int(each or 1) for each in found.groups())
        if first <= last and step:
            values = range(first, last + 1, step)
            _require_few(len(values))
            return values
    if _LIKE_A_RANGE.fullmatch(item) or "=" in item:
        raise ModelFailure(f"--grid {name} has {item}, which is no value or range.", hint=_HINT)
    for number in (int, float):
        try:
            if math.isfinite(value := number(item)):
                return [value]
        except (ValueError, OverflowError):
            continue
    return [_WORDS.get(item.lower(), item)]


def points_of(axes: Axes) -> list[dict[str, Value]]:
    _require_few(math.prod(map(len, axes.values())))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _require_few(points: int) -> None:
    if points > MOST_POINTS:
        raise ModelFailure(
            f"The grid has {points:,} points, and the limit is {MOST_POINTS:,}.",
            hint="Take larger steps, as in channels=8..512:8.",
        )


def require_keywords(name: str, function: Callable[..., Any], axes: Axes) -> None:
    """Refuses an axis that the function does not take. It would make every point invalid."""
    signature = inspect.signature(function)
    try:
        signature.bind_partial(**axes)
        signature.bind(**axes)
    except TypeError as error:
        unknown = [each for each in axes if each not in signature.parameters]
        guess = did_you_mean(unknown[0], signature.parameters) if unknown else ""
        raise ModelFailure(
            f"{name} cannot be called with this grid: {error}.",
            hint=f"{guess} Its keywords are: {', '.join(signature.parameters) or 'none'}.".strip(),
        ) from None


def is_number(value: Value) -> bool:
    return type(value) in (int, float)


def point_text(point: Mapping[str, Value]) -> str:
    return ", ".join(f"{name}={value}" for name, value in point.items())
