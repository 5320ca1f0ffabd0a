"""The measurements of a grid as a map: its points in each flow, and what they come to."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness._text import counted, percent
from harness.bench._axes import Value, is_number, point_text
from harness.bench._cliffs import Cliff, Point, find_cliffs


@dataclass(frozen=True)
class Series:
    """A grid's points in one flow and placement."""

    flow: str
    placement: str
    label: str
    points: Sequence[Point]

    @cached_property
    def cliffs(self) -> list[Cliff]:
        return find_cliffs(self.points)

    def summary(self, unit: str) -> str:
        """The geometric mean and the worst point: of the ratios, or else of a unit's cost."""
        cliffs = counted(len(self.cliffs), "cliff")
        if ratios := [(point.ratio, point) for point in self.points if point.ratio]:
            mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
            worst, where = max(ratios, key=lambda each: each[0])
            moved = [ratio for ratio, point in ratios if point.has_moved]
            slower = sum(ratio > 1 for ratio in moved)
            return (
                f"{len(moved) - slower:,} faster, {slower:,} slower, "
                f"{len(ratios) - len(moved):,} unchanged; geometric mean {percent(mean - 1)}; "
                f"worst {percent(worst - 1)} at {point_text(where.values)}; "
                f"{cliffs}, {sum(cliff.is_new for cliff in self.cliffs):,} new."
            )
        if costs := [(point.unit_cost, point) for point in self.points if point.unit_cost]:
            work_unit = statistics.mode(point.work_unit for _, point in costs)
            costs = [each for each in costs if each[1].work_unit == work_unit]
            mean = statistics.geometric_mean(cost for cost, _ in costs)
            worst, where = max(costs, key=lambda each: each[0])
            return (
                f"geometric mean {figure(mean)} {unit} for each {work_unit}; "
                f"worst {figure(worst)} at {point_text(where.values)}; {cliffs}."
            )
        return f"no counts; {cliffs}."


@dataclass(frozen=True)
class Map:
    name: str
    board: str
    unit: str
    series: Sequence[Series]

    @property
    def points(self) -> list[Point]:
        return [point for series in self.series for point in series.points]

    @cached_property
    def axes(self) -> dict[str, list[Value]]:
        """Numbers in order, and other values as they came."""
        axes: dict[str, list[Value]] = {}
        points = self.points
        for name in dict.fromkeys(name for point in points for name in point.values):
            values = list(dict.fromkeys(point.values.get(name) for point in points))
            axes[name] = sorted(values) if all(map(is_number, values)) else values  # type: ignore[type-var]
        return axes

    @property
    def is_comparison(self) -> bool:
        return any(point.ratio for point in self.points)

    @property
    def meaning(self) -> str:
        return f"the operator alone, warm, in {self.unit} on {self.board}"


def figure(cost: float) -> str:
    return f"{cost:.3g}" if cost < 100 else f"{cost:,.0f}"
