"""From measurements, and the old results that they are set against, to maps."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.bench._against import OPERATORS_ALONE, Against
from harness.bench._attribution import working_engines
from harness.bench._cliffs import Point
from harness.bench._map import Map, Series
from harness.bench._measurement import Measurement
from harness.bench._statistics import least_noise
from harness.record import Entry, Result, is_exact

# From fewer samples, the function that has the most may be any.
_FEWEST_SAMPLES = 5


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
        _dearest(functions),
        is_checked_less=bool(m.doubts),
    )


def _with_old(point: Point, old: Result | None, entry: Entry) -> Point:
    new, comparison = entry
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


def _dearest(functions: Mapping[str, int]) -> str:
    return max(functions, key=functions.__getitem__, default="")
