"""Maps as one HTML file that needs no network."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness._page import render_page
from harness._text import one_line, printable
from harness.bench._against import Against
from harness.bench._axes import is_number
from harness.bench._map import Map, Series
from harness.bench._map_text import reasons
from harness.bench._measurement import NO_COUNT


def map_page(maps: Sequence[Map], against: Against | None) -> str:
    points = [point for each in maps for point in each.points]
    cliffs = [cliff for each in maps for series in each.series for cliff in series.cliffs]
    moved = [point.ratio for point in points if point.ratio and point.has_moved]
    return render_page(
        Path(__file__).with_name("page") / "bench.html.j2",
        ["bench.js"],
        list(map(_map_data, maps)),
        {"reasons": reasons, "one_line": lambda text: one_line(str(text))},
        maps=maps,
        against=against.label if against else "",
        warnings=against.warnings if against else (),
        points=len(points),
        cliffs=len(cliffs),
        new_cliffs=sum(cliff.is_new for cliff in cliffs),
        faster=sum(ratio < 1 for ratio in moved),
        slower=sum(ratio > 1 for ratio in moved),
        worse=sum(point.is_worse for point in points if point.changes),
        wrong=sum(point.status in ("mismatch", "failed") for point in points),
        uncounted=sum(point.count is None for point in points),
    )


def _map_data(found: Map) -> dict[str, Any]:
    return {
        "unit": found.unit,
        "axes": [
            {
                "name": printable(name),
                "labels": [printable(str(value)) for value in values],
                "numbers": values if all(map(is_number, values)) else None,
            }
            for name, values in found.axes.items()
        ],
        "series": [_series_data(found, series) for series in found.series],
    }


def _series_data(found: Map, series: Series) -> dict[str, Any]:
    cliffs = {id(cliff.point): cliff for cliff in series.cliffs}
    points = []
    for point in series.points:
        cliff = cliffs.get(id(point))
        points.append(
            {
                "at": [values.index(point.values.get(name)) for name, values in found.axes.items()],
                "status": NO_COUNT.get(point.status, point.status),
                "isWrong": point.status in ("mismatch", "failed"),
                "count": point.count,
                "cost": point.unit_cost,
                "workUnit": point.work_unit,
                "engine": "+".join(point.engines),
                "function": printable(point.function),
                "old": point.old and point.old.count,
                "ratio": point.ratio,
                "hasMoved": point.has_moved,
                "changes": list(map(printable, point.changes)),
                "cliff": printable(str(cliff)) if cliff else "",
                "cliffAlong": list(found.axes).index(cliff.axis) if cliff else None,
            }
        )
    return {"label": printable(series.label), "points": points}
