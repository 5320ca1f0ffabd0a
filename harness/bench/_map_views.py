"""A grid's map as text and as Markdown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness._text import counted, format_table, markdown_cell, one_line, percent
from harness.bench._axes import point_text
from harness.bench._cliffs import Point
from harness.bench._map import Map, figure
from harness.bench._measurement import NO_COUNT

_MOST_COLUMNS = 8
_MOST_ROWS = 100
_MOST_CLIFFS = 12
_MOST_REASONS = 6


def map_text(found: Map) -> str:
    header, rows = _table(found)
    grid = format_table(header, rows, right=range(len(header)), rule=True)
    lines = [one_line(_title(found)), _legend(found), grid]
    for heading, items in _lists(found):
        lines += [one_line(heading), *(f"  {one_line(item)}" for item in items)]
    return "\n".join(lines)


def map_markdown(found: Map) -> str:
    def row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_cell, cells))} |"

    header, rows = _table(found)
    rule = "|" + "--:|" * len(header)
    blocks = [f"### {markdown_cell(_title(found))}", markdown_cell(_legend(found))]
    blocks.append("\n".join([row(header), rule, *map(row, rows)]))
    for heading, items in _lists(found):
        blocks += [markdown_cell(heading), "\n".join(f"- {markdown_cell(x)}" for x in items)]
    return "\n\n".join(filter(None, blocks))


def _title(found: Map) -> str:
    fixed = point_text({name: values[0] for name, values in found.axes.items() if not values[1:]})
    return f"{found.name}{f' with {fixed}' if fixed else ''}: {found.meaning}"


def _legend(found: Map) -> str:
    if found.is_comparison:
        legend = "New against old; = is no change beyond noise, ! a cliff and !! a new one."
        if any(point.changes for point in found.points):
            legend += " In brackets, the point's verdict where more than its operator changed."
        return legend
    units = " or ".join(sorted({point.work_unit for point in found.points if point.unit_cost}))
    return f"In brackets, for each {units}; ! is a cliff." if units else "! is a cliff."


def _table(found: Map) -> tuple[list[str], list[list[str]]]:
    """The flows side by side. With only one, an axis that has few values takes their place."""
    axes = {name: values for name, values in found.axes.items() if values[1:]}
    narrow = [name for name, values in axes.items() if len(values) <= _MOST_COLUMNS]
    across = narrow[-1] if narrow and len(axes) > 1 and len(found.series) == 1 else ""
    down = [name for name in axes if name != across]
    cells: dict[tuple[object, ...], dict[str, str]] = defaultdict(dict)
    for series in found.series:
        # New cliffs come first, so in reverse theirs is the mark that stays.
        marks = {id(x.point): "!! " if x.is_new else "! " for x in reversed(series.cliffs)}
        for point in series.points:
            column = f"{across}={point.values.get(across)}" if across else series.label
            place = tuple(point.values.get(name) for name in down)
            cells[place][column] = marks.get(id(point), "") + _cell(point)
    columns = [f"{across}={x}" for x in axes[across]] if across else [s.label for s in found.series]
    places = sorted(cells, key=lambda at: [axes[n].index(x) for n, x in zip(down, at, strict=True)])  # type: ignore[arg-type]
    rows = [
        [*map(str, place), *(cells[place].get(column, "-") for column in columns)]
        for place in places[:_MOST_ROWS]
    ]
    if places[_MOST_ROWS:]:
        more = f"{len(places) - _MOST_ROWS:,} more in bench.csv"
        rows.append([*["..."] * (len(down) + len(columns) - 1), more])
    return [*down, *columns], rows


def _cell(point: Point) -> str:
    if point.count is None:
        if point.engines:
            return "+".join(point.engines)
        return NO_COUNT.get(point.status, point.status)
    if point.ratio:
        text = percent(point.ratio - 1) if point.has_moved else "="
    else:
        text = f"{point.count:,}" + (f" ({figure(point.unit_cost)})" if point.unit_cost else "")
    if point.changes:
        text += " (worse)" if point.is_worse else " (better)"
    if point.is_checked_less:
        text = f"checked less: {text}"
    return f"fell back: {text}" if point.status == "fallback" else text


def _lists(found: Map) -> Iterator[tuple[str, list[str]]]:
    for series in found.series:
        cliffs = [f"{'New: ' if each.is_new else ''}{each}" for each in series.cliffs]
        if cliffs[_MOST_CLIFFS:]:
            cliffs[_MOST_CLIFFS:] = [f"And {len(cliffs) - _MOST_CLIFFS:,} more in cliffs.csv."]
        yield f"{series.label}: {series.summary(found.unit)}", cliffs
    if notes := [line for kind in _reasons(found) for line in _first(kind)]:
        yield "Notes:", notes


def _reasons(found: Map) -> list[list[str]]:
    """What changed beside the operator's count, and then why points are not `ok`."""
    changed = [(x, series.label) for series in found.series for x in series.points if x.changes]
    changes = [
        f"{point_text(point.values)} in {label}: {'; '.join(point.changes)}."
        for point, label in sorted(changed, key=lambda each: not each[0].is_worse)
    ]
    return [changes, _statuses(found)]


def _first(notes: list[str]) -> list[str]:
    more = len(notes) - _MOST_REASONS
    return notes if more <= 0 else [*notes[:_MOST_REASONS], f"And {more:,} more in bench.csv."]


def _statuses(found: Map) -> list[str]:
    alike = defaultdict(list)
    for series in found.series:
        for point in series.points:
            if point.status != "ok":
                alike[series.label, point.status, point.reason.partition("\n")[0]].append(point)
    return [
        point_text(points[0].values)
        + (f" and {counted(len(points) - 1, 'other point')}" if points[1:] else "")
        + f" in {label}: {status}. {reason}"
        for (label, status, reason), points in alike.items()
    ]
