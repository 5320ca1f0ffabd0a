"""The map of a grid: its points in each flow, made from measurements."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from harness._text import counted, percent
from harness.bench._against import Against
from harness.bench._axes import Value, is_number, point_text
from harness.bench._cliffs import Cliff, Point, find_cliffs
from harness.bench._measurement import Measurement, least_noise
from harness.bench._meter import working_engines
from harness.record import OPERATORS_ALONE, Entry, Result, is_exact

# From fewer samples, the function that has the most may be any.
_FEWEST_SAMPLES = 5
_NOT_RUN = ("mismatch", "failed", "unsupported", "does not fit", "invalid point")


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
            the_worst = (
                f"worst {percent(worst - 1)} at {point_text(where.values)}; " if moved else ""
            )
            return (
                f"{len(moved) - slower:,} faster, {slower:,} slower, "
                f"{len(ratios) - len(moved):,} unchanged; geometric mean {percent(mean - 1)}; "
                f"{the_worst}{cliffs}, {sum(cliff.is_new for cliff in self.cliffs):,} new."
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

    def place_of(self, point: Point) -> list[int]:
        """Returns the position of the point's value on each axis."""
        return [places[point.values.get(name)] for name, places in self._places.items()]

    @cached_property
    def _places(self) -> dict[str, dict[Value, int]]:
        return {name: {x: n for n, x in enumerate(values)} for name, values in self.axes.items()}

    @property
    def is_comparison(self) -> bool:
        return any(point.ratio for point in self.points)

    @property
    def meaning(self) -> str:
        return f"the operator alone, warm, in {self.unit} on {self.board}"


def figure(cost: float) -> str:
    return f"{cost:.3g}" if cost < 100 else f"{cost:,.0f}"


def points_of(measurements: Sequence[Measurement], against: Against | None = None) -> list[Point]:
    """One for each. `against` has its entries in the same order."""
    points = list(map(_point, measurements))
    if against is None:
        return points
    return [
        _with_old(point, against.earlier.get(entry.result.name), entry) if point.values else point
        for point, entry in zip(points, against.entries, strict=True)
    ]


def maps_of(measurements: Sequence[Measurement], against: Against | None = None) -> list[Map]:
    """One for each grid among them."""
    grids: dict[tuple[str, str, str], dict[tuple[str, str], list[Point]]] = defaultdict(dict)
    for m, point in zip(measurements, points_of(measurements, against), strict=True):
        if m.point:
            grids[m.grid, m.board, m.unit].setdefault((m.flow, m.placement), []).append(point)
    maps = []
    for key, columns in grids.items():
        several = len({placement for _, placement in columns}) > 1
        series = [
            Series(flow, placement, f"{flow}, {placement}" if several else flow, points)
            for (flow, placement), points in columns.items()
        ]
        maps.append(Map(*key, series))
    return maps


def _point(m: Measurement) -> Point:
    lines = [line for op in m.operators if op.counted for line in op.functions]
    functions: Counter[str] = Counter()
    if sum(line.samples for line in lines) >= _FEWEST_SAMPLES:
        for line in lines:
            functions[line.function] += line.ticks
    return Point(
        m.point,
        m.status,
        m.reason,
        m.ticks,
        max(least_noise(m.ticks, m.unit), m.total.spread if m.total else 0.0),
        m.work,
        m.work_unit,
        m.working_engines,
        _most_expensive(functions),
        is_checked_less=bool(m.doubts),
    )


def _with_old(point: Point, old: Result | None, entry: Entry) -> Point:
    new, comparison = entry
    if old and old.status == "failed" and point.count:
        return replace(point, changes=("newly passes",))
    if old and old.count and point.status in _NOT_RUN:
        change = "newly fails" if point.is_wrong else "no longer runs"
        return replace(point, changes=(change,), is_worse=True)
    if not (old and old.conditions and comparison and comparison.change is not None):
        return point
    count, findings = old.operators_alone().count, comparison.findings
    earlier = replace(point, count=count, engines=working_engines(old.operators))
    is_beyond_noise = any(each.measure == OPERATORS_ALONE for each in findings)
    has_moved = count != point.count if is_exact(old.conditions.unit) else is_beyond_noise
    own_move = (point.count or 0) - (count or 0)
    call_move = own_move if old.is_partial else (new.count or 0) - (old.count or 0)
    # The map shows the operator's move. The whole call's is no news if it is mostly that.
    follows = has_moved and abs(call_move - own_move) < abs(own_move) / 2
    changes = tuple(
        f"whole call's {each.text}" if each.measure == "latency" else each.text
        for each in findings
        if each.measure != OPERATORS_ALONE and not (each.measure == "latency" and follows)
    )
    is_worse = comparison.outcome == "regressed"
    return replace(point, old=earlier, has_moved=has_moved, changes=changes, is_worse=is_worse)


def _most_expensive(functions: Mapping[str, int]) -> str:
    return max(functions, key=functions.__getitem__, default="")
