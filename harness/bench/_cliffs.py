"""The points of a grid that cost too much, beside their neighbours."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias, get_args

from harness.bench._axes import Value, is_number, point_text
from harness.record import SIGMAS

# The gravest first.
CliffKind: TypeAlias = Literal["engine", "costs more", "unit cost"]
# A smaller rise in the cost of a unit is a slope, even where counts are exact.
_JUMP = 0.1


@dataclass(frozen=True)
class Point:
    """What the map knows of one place of a grid, in one flow."""

    values: Mapping[str, Value]
    status: str = "ok"
    reason: str = ""
    count: int | None = None
    noise: float = 0.0
    """The standard deviation of `count`, as a fraction of it."""
    work: int = 0
    work_unit: str = ""
    engines: tuple[str, ...] = ()
    function: str = ""
    """The one that most of its time was spent in, where that was sampled."""
    old: Point | None = None
    has_moved: bool = False
    """Whether `count` differs from the old one by more than noise."""
    changes: tuple[str, ...] = ()
    """What else the gate found beside the old one: in its whole call, memory or error."""
    is_worse: bool = False
    """Whether the gate calls it a regression, for any reason."""
    is_checked_less: bool = False

    @property
    def is_wrong(self) -> bool:
        return self.status in ("mismatch", "failed")

    @property
    def unit_cost(self) -> float | None:
        return self.count / self.work if self.count and self.work else None

    @property
    def ratio(self) -> float | None:
        """Of the new count to the old."""
        return self.count / self.old.count if self.count and self.old and self.old.count else None


@dataclass(frozen=True)
class Cliff:
    point: Point
    neighbour: Point
    axis: str
    kind: CliffKind
    excess: float | None
    """By what fraction the point costs more: for each unit of work, if that is its kind."""

    @property
    def is_new(self) -> bool:
        """Whether a change made it. Noise alone may carry a pair of points across a limit."""
        point, neighbour = self.point, self.neighbour
        if not (point.old and neighbour.old) or _between(point.old, neighbour.old, self.axis):
            return False
        return self.kind == "engine" or point.has_moved or neighbour.has_moved

    @property
    def rank(self) -> tuple[bool, float]:
        """Sorts new cliffs first, and then large ones. One without counts may be of any size."""
        return not self.is_new, -math.inf if self.excess is None else -self.excess

    @property
    def comparison(self) -> str:
        """Says how the point compares with its neighbour."""
        point, neighbour, axis = self.point, self.neighbour, self.axis
        here, there = f"{axis}={point.values[axis]}", neighbour.values[axis]
        excess = _share(self.excess or 0.0)
        if self.kind == "engine":
            text = f"{here} runs on {_engines(point)}, and {there} on {_engines(neighbour)}"
            if point.count and neighbour.count:
                text += f": {point.count / neighbour.count:,.1f} times the count"
        elif self.kind == "costs more":
            text = f"{here} takes {excess} longer than {there}, which does more work"
        else:
            text = f"{here} costs {excess} more for each {point.work_unit} than {there}"
        if point.function and point.function == neighbour.function:
            text += f" (both in {point.function})"
        elif point.function and neighbour.function:
            text += f" ({point.function} against {neighbour.function})"
        return f"{text}."

    def __str__(self) -> str:
        others = {name: x for name, x in self.point.values.items() if name != self.axis}
        return f"With {point_text(others)}, {self.comparison}" if others else self.comparison


def find_cliffs(points: Sequence[Point]) -> list[Cliff]:
    """Finds each point's cliff along each axis, against the neighbour that shows it best."""
    found = [
        cliff
        for axis, one, other in _neighbours(points)
        for cliff in (_between(one, other, axis), _between(other, one, axis))
        if cliff
    ]
    found.sort(key=lambda c: (not c.is_new, get_args(CliffKind).index(c.kind), -(c.excess or 0)))
    gravest: dict[tuple[int, str], Cliff] = {}
    for cliff in found:
        gravest.setdefault((id(cliff.point), cliff.axis), cliff)
    return sorted(gravest.values(), key=lambda cliff: cliff.rank)


def _neighbours(points: Sequence[Point]) -> Iterator[tuple[str, Point, Point]]:
    """Next to each other along one numeric axis, among the points that ran and were right."""
    lines = defaultdict(list)
    for point in points:
        for axis, value in point.values.items():
            if is_number(value) and (point.count or point.engines):
                others = tuple(item for item in point.values.items() if item[0] != axis)
                lines[axis, others].append((value, point))
    for (axis, _), line in lines.items():
        line.sort(key=lambda each: each[0])  # type: ignore[arg-type, return-value]
        yield from ((axis, one, other) for (_, one), (_, other) in pairwise(line))


def _between(point: Point, neighbour: Point, axis: str) -> Cliff | None:
    excess = point.count / neighbour.count - 1 if point.count and neighbour.count else None
    if neighbour.engines and _portability(point) > _portability(neighbour):
        return Cliff(point, neighbour, axis, "engine", excess)
    if excess is None or not (point.work and neighbour.work):
        return None
    if point.work_unit != neighbour.work_unit:
        return None
    noise = math.expm1(SIGMAS * math.hypot(point.noise, neighbour.noise))
    if point.work < neighbour.work and excess > noise:
        return Cliff(point, neighbour, axis, "costs more", excess)
    # That a unit costs more in a smaller point is no news: it bears more of the fixed cost.
    for_each_unit = (1 + excess) * neighbour.work / point.work - 1
    if point.work > neighbour.work and for_each_unit > max(noise, _JUMP):
        return Cliff(point, neighbour, axis, "unit cost", for_each_unit)
    return None


def _portability(point: Point) -> float:
    """The share of its engines that portable kernels are."""
    return point.engines.count("portable") / max(len(point.engines), 1)


def _engines(point: Point) -> str:
    return " and ".join(point.engines).replace("portable", "portable kernels")


def _share(fraction: float) -> str:
    return f"{fraction:,.0%}" if fraction >= 0.095 else f"{100 * fraction:.2g}%"
