"""From measurements, and the old results that they are set against, to maps."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.bench._against import Against
from harness.bench._attribution import working_engines
from harness.bench._cliffs import Point
from harness.bench._map import Map, Series
from harness.bench._measurement import Measurement
from harness.bench._statistics import least_noise
from harness.record import Comparison, Result, is_exact

# From fewer samples, the function that has the most may be any.
_FEWEST_SAMPLES = 5


def points_of(measurements: Sequence[Measurement], against: Against | None = None) -> list[Point]:
    """One for each. `against` has its entries in the same order."""
    points = list(map(_point, measurements))
    if against is None:
        return points
    return [
        _with_old(point, against.earlier.get(result.name), comparison) if point.values else point
        for point, (result, comparison) in zip(points, against.entries, strict=True)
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
        _dearest(functions),
    )


def _with_old(point: Point, old: Result | None, comparison: Comparison | None) -> Point:
    if not (old and old.conditions and comparison and comparison.change is not None):
        return point
    earlier = replace(point, count=old.count, engines=working_engines(old.operators))
    is_beyond_noise = any(finding.measure == "latency" for finding in comparison.findings)
    has_moved = old.count != point.count if is_exact(old.conditions.unit) else is_beyond_noise
    return replace(point, old=earlier, has_moved=has_moved)


def _dearest(functions: Mapping[str, int]) -> str:
    return max(functions, key=functions.__getitem__, default="")
