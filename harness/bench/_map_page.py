"""bench.html: the verdict, the points worth a look, and the data for the page's scripts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness._page import render_page
from harness._text import counted, one_line, percent, printable, shorten
from harness.bench._against import Against, verdict_against
from harness.bench._axes import is_number, point_text
from harness.bench._cliffs import Cliff, Point
from harness.bench._map import Map, Series, figure
from harness.bench._measurement import NO_COUNT, Measurement
from harness.record import OPPOSITES

_SCRIPTS = ("view.js", "heat.js", "curves.js", "lists.js", "bench.js")
_STATUSES = NO_COUNT | {"ok": "", "fallback": "fell back"}
_LONGEST_TEXT = 300


@dataclass(frozen=True)
class _Link:
    """A line of the page that leads to a point."""

    map: Map
    series: Series
    point: Point
    text: str
    badge: str = ""
    tone: str = "plain"
    along: str = ""
    """The axis to look along, for a cliff."""


def map_page(
    maps: Sequence[Map], measurements: Sequence[Measurement], against: Against | None
) -> str:
    review = against.review if against else None
    if review:
        is_better = any(review.categories[each] for each in OPPOSITES.values())
        tone = "bad" if review.troubles() else "good" if is_better else "plain"
    else:
        tone = "bad" if any(x.is_wrong for each in maps for x in each.points) else "plain"
    options = (m.provenance.versions.get("runtime_options") for m in measurements)
    headlines = _headlines(maps)
    numbers = {id(each): number for number, each in enumerate(maps)}
    names = _distinct(each.name for each in maps)
    data = {
        "maps": [_map_data(each) | {"name": name} for each, name in zip(maps, names, strict=True)],
        "headlines": [
            _link_data(each, _where(each, len(maps) > 1)) | {"map": numbers[id(each.map)]}
            for each in headlines
        ],
        "first": numbers[id(headlines[0].map)] if headlines else 0,
    }
    return render_page(
        Path(__file__).with_name("page") / "bench.html.j2",
        _SCRIPTS,
        data,
        {},
        title=f"{_short(', '.join(names))} on {maps[0].board}",
        verdict=verdict_against(review, measurements).splitlines() if review else [],
        tone=tone,
        against=one_line(against.label) if against else "",
        warnings=list(map(one_line, against.warnings if against else ())),
        tally=_tally(maps),
        meaning=maps[0].meaning,
        options=one_line(next(filter(None, options), "")),
    )


def _tally(maps: Sequence[Map]) -> str:
    places = sum(len({frozenset(x.values.items()) for x in each.points}) for each in maps)
    flows = len({series.label for each in maps for series in each.series})
    cliffs = [cliff for each in maps for series in each.series for cliff in series.cliffs]
    statuses = Counter(_status(point) for each in maps for point in each.points)
    parts = [
        f"{counted(places, 'point')} in {counted(flows, 'flow')}",
        counted(len(cliffs), "cliff"),
    ]
    if any(each.is_comparison for each in maps):
        parts[-1] += f", {sum(cliff.is_new for cliff in cliffs):,} of them new"
    return "; ".join([*parts, *(f"{n:,} {status}" for status, n in statuses.items() if status)])


def _headlines(maps: Sequence[Map]) -> list[_Link]:
    """Returns the points to look at first. The page opens on the first of them."""
    found = _failures(maps)[:1]
    changes = _changes(maps)
    worse = [each for each in changes if each.tone == "bad"]
    better = [each for each in changes if each.tone == "good"]
    found += [replace(each, badge="worst") for each in worse[:1]]
    found += [replace(each, badge="best") for each in better[-1:]]
    cliffs = _cliffs(maps)
    if any(each.is_comparison for each in maps):
        return found + [each for each in cliffs[:1] if each.tone == "bad"]
    costs = [each for each in _links(maps) if each.point.unit_cost]
    if costs:
        worst = max(costs, key=lambda each: each.point.unit_cost or 0)
        cost = f"{figure(worst.point.unit_cost or 0)} {worst.map.unit}"
        cost += f" for each {worst.point.work_unit}"
        found.append(replace(worst, text=f"{worst.text}: {cost}", badge="worst"))
    return found + [replace(each, badge="largest cliff") for each in cliffs[:1]]


def _links(maps: Sequence[Map]) -> Iterator[_Link]:
    for each in maps:
        for series in each.series:
            yield from (_Link(each, series, x, point_text(x.values)) for x in series.points)


def _failures(maps: Sequence[Map]) -> list[_Link]:
    """Returns the points that are wrong, or that ran before and no longer do. Those come first."""
    failed = (
        x for x in _links(maps) if x.point.is_wrong or (x.point.is_worse and not x.point.count)
    )
    return [
        _with_status(each, "bad") for each in sorted(failed, key=lambda x: not x.point.is_worse)
    ]


def _with_status(link: _Link, tone: str) -> _Link:
    point = link.point
    why = "; ".join(filter(None, [*point.changes, point.reason.partition("\n")[0]]))
    text = f"{link.text}: {why}" if why else link.text
    return replace(link, text=text, badge=_status(point), tone=tone)


def _changes(maps: Sequence[Map]) -> list[_Link]:
    """Returns the points that have a count and changed, from the worst to the best."""
    found = []
    for link in _links(maps):
        point, ratio = link.point, link.point.ratio or 1
        if not (point.count and (point.has_moved or point.changes)):
            continue
        move = []
        if point.old and point.has_moved:
            move = [f"{percent(ratio - 1)}, from {point.old.count:,} to {point.count:,}"]
        is_worse = point.is_worse or (point.has_moved and ratio > 1)
        found.append(
            replace(
                link,
                text=f"{link.text}: {'; '.join([*move, *point.changes])}",
                badge="regressed" if point.is_worse else "",
                tone="bad" if is_worse else "good",
            )
        )
    return sorted(found, key=lambda x: (not x.point.is_worse, x.tone, -(x.point.ratio or 1)))


def _cliffs(maps: Sequence[Map]) -> list[_Link]:
    found = [(x, each, series) for each in maps for series in each.series for x in series.cliffs]
    return [
        _Link(each, series, x.point, str(x), *_cliff_badge(x), along=x.axis)
        for x, each, series in sorted(found, key=lambda found: found[0].rank)
    ]


def _cliff_badge(cliff: Cliff) -> tuple[str, str]:
    return ("new cliff", "bad") if cliff.is_new else ("", "warn")


def _status(point: Point) -> str:
    return _STATUSES.get(point.status, point.status)


def _where(link: _Link, with_grid: bool) -> str:
    flow = link.series.label if len(link.map.series) > 1 else ""
    return " in ".join(filter(None, [link.map.name if with_grid else "", flow]))


def _link_data(link: _Link, where: str) -> dict[str, Any]:
    found = link.map
    return {
        "series": next(n for n, each in enumerate(found.series) if each is link.series),
        "at": found.place_of(link.point),
        "along": list(found.axes).index(link.along) if link.along else None,
        "text": _short(f"{where}: {link.text}" if where else link.text),
        "badge": link.badge,
        "tone": link.tone,
    }


def _map_data(found: Map) -> dict[str, Any]:
    failures = _failures([found])
    failed = {id(each.point) for each in failures}
    others = (x for x in _links([found]) if _status(x.point) and id(x.point) not in failed)
    lists = {
        "Failures": failures,
        "Changes, from worst to best": _changes([found]),
        "Cliffs, the largest first": _cliffs([found]),
        "Points with a note": [_with_status(each, "warn") for each in others],
    }
    return {
        "unit": found.unit,
        "axes": [
            {
                "name": one_line(name),
                "labels": _distinct(map(str, values)),
                "numbers": values if all(map(is_number, values)) else None,
            }
            for name, values in found.axes.items()
        ],
        "series": [_series_data(found, series) for series in found.series],
        "start": _link_data((_headlines([found]) or [next(_links([found]))])[0], ""),
        "lists": [
            {"title": title, "entries": [_link_data(x, _where(x, False)) for x in links]}
            for title, links in lists.items()
            if links
        ],
    }


def _series_data(found: Map, series: Series) -> dict[str, Any]:
    cliffs = defaultdict(list)
    for cliff in series.cliffs:
        axis = list(found.axes).index(cliff.axis)
        cliffs[id(cliff.point)].append(
            {
                "text": _short(cliff.comparison),
                "isNew": cliff.is_new,
                "axis": axis,
                "neighbour": found.place_of(cliff.neighbour)[axis],
            }
        )
    points = [
        {
            "at": found.place_of(point),
            "status": _status(point),
            "reason": printable(shorten(point.reason, _LONGEST_TEXT)),
            "isWrong": point.is_wrong,
            "isWorse": point.is_worse,
            "count": point.count,
            "cost": point.unit_cost,
            "workUnit": point.work_unit,
            "engine": "+".join(point.engines),
            "function": _short(point.function),
            "old": point.old and point.old.count,
            "ratio": point.ratio,
            "hasMoved": point.has_moved,
            "changes": list(map(_short, point.changes)),
            "cliffs": cliffs[id(point)],
        }
        for point in series.points
    ]
    summary = one_line(series.summary(found.unit))
    return {"label": one_line(series.label), "summary": summary, "points": points}


def _short(text: str) -> str:
    return one_line(f"{text[:_LONGEST_TEXT]}..." if text[_LONGEST_TEXT:] else text)


def _distinct(texts: Iterable[str]) -> list[str]:
    """Numbers the texts that look alike, since the page's address names things by their text."""
    seen = Counter[str]()
    result = []
    for text in map(one_line, texts):
        seen[text] += 1
        result.append(f"{text} ({seen[text]})" if seen[text] > 1 else text)
    return result
