"""Measurements as text for a terminal or a pull request."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from harness._text import format_table, markdown_cell, one_line
from harness.bench._against import Against, changes_table, kernels_table
from harness.bench._map import maps_of
from harness.bench._map_views import map_markdown, map_text
from harness.bench._measurement import NO_COUNT, Measurement
from harness.flows import built_in_flows
from harness.run import OpCount

_MOST_FUNCTIONS = 8
_WIDEST_FUNCTION = 70
_MOST_LINES = 3
# Below this share of its operator, a function or a line is a handful of samples.
_SMALLEST_SHARE = 0.01


def table(measurements: Sequence[Measurement], *, details: bool = True) -> str:
    """The flows side by side, for each board; then whole calls, memory and notes."""
    sections = []
    for board, unit in dict.fromkeys((m.board, m.unit) for m in measurements):
        own = [m for m in measurements if (m.board, m.unit) == (board, unit)]
        title = f"Operators alone, in {unit} on {board}: warm, without quantizing and dequantizing"
        sections += [f"{title}\n{_side_by_side(own)}"]
        if details and (timed := [m for m in own if m.total]):
            title = (
                f"Whole calls, in {unit}: with all of that, and warm but for `cold`; sizes in bytes"
            )
            sections += [f"{title}\n{_whole_calls(timed)}"]
        sections += ["\n".join([*_placements(own), *_images(own), *_notes(own)])]
    return "\n\n".join(filter(None, sections))


def operator_table(measurement: Measurement) -> str:
    """Every instruction of one measurement, with a delegate's events or its functions under it."""
    everything = sum(operator.ticks for operator in measurement.operators) or 1
    rows = []
    for op in measurement.operators:
        name = op.name if op.counted else f"({op.name})"
        shapes = f"{' '.join(map(str, op.inputs))} -> {' '.join(map(str, op.outputs))}"
        share = f"{op.ticks / everything:.1%}"
        rows.append([str(op.index), name, op.engine, op.module, shapes, f"{op.ticks:,}", share])
        rows += [["", f"- {e.name}", "own clock", "", "", f"{e.ticks:,}", ""] for e in op.events]
        rows += _function_rows(op, everything)
    headers = ["#", "operator", "engine", "module", "shapes", measurement.unit, "share"]
    return f"{_label(measurement)} on {measurement.board}\n{_grid(headers, rows, left=5)}"


def layer_table(measurement: Measurement) -> str:
    """The layers of an NPU's calls, and after each call's layers its count as a whole."""
    whole = {op.index: op.ticks for op in measurement.operators}

    def count(ticks: int | None) -> str:
        return "no count" if ticks is None else f"{ticks:,}"

    rows = []
    for index, layers in groupby(measurement.layers, lambda layer: layer.instruction):
        rows += [[str(index), x.operators, x.module, x.shapes, count(x.ticks)] for x in layers]
        rows.append([str(index), "the whole call, as it ships", "", "", count(whole.get(index))])
    headers = ["#", "layer", "module", "shapes", measurement.unit]
    title = f"{_label(measurement)} on {measurement.board}: the NPU's layers, each measured alone"
    return f"{title}\n{_grid(headers, rows, left=4)}"


def _function_rows(op: OpCount, everything: int) -> Iterator[list[str]]:
    def row(name: str, ticks: int) -> list[str]:
        return ["", name, "sampled", "", "", f"{ticks:,}", f"{ticks / everything:.1%}"]

    for name, ticks, lines in op.by_function()[:_MOST_FUNCTIONS]:
        if ticks >= _SMALLEST_SHARE * op.ticks:
            yield row(f"- {name[:_WIDEST_FUNCTION]}", ticks)
        for line in lines[:_MOST_LINES]:
            if line.source and line.ticks >= _SMALLEST_SHARE * op.ticks:
                yield row(f"    {line.source.rpartition('/')[2]}", line.ticks)


def _side_by_side(measurements: Sequence[Measurement]) -> str:
    """A column for each flow and placement. Ratios are to the first."""
    order = [flow.name for flow in built_in_flows()]
    columns: dict[tuple[str, str], list[Measurement]] = {}
    for m in sorted(measurements, key=lambda m: (*order, m.flow).index(m.flow)):
        columns.setdefault((m.flow, m.placement), []).append(m)
    rows: dict[tuple[str, str], list[dict[tuple[str, str], Measurement]]] = {}
    for m in measurements:
        lines = rows.setdefault((m.name, m.case), [{}])
        if (m.flow, m.placement) in lines[-1]:
            lines.append({})
        lines[-1][m.flow, m.placement] = m
    several = len({placement for _, placement in columns}) > 1
    first = next(iter(columns))
    return _grid(
        ["name", "inputs", *(_heading(own, several) for own in columns.values())],
        [
            [*key, *(_cell(line.get(column), line.get(first)) for column in columns)]
            for key, lines in rows.items()
            for line in lines
        ],
        left=2,
    )


def _heading(column: Sequence[Measurement], with_placement: bool) -> str:
    used = sorted({engine for m in column for engine in m.engines})
    engine = column[0].accelerator or ", ".join(used)
    return (
        column[0].flow + f" ({engine})" * bool(engine) + f", {column[0].placement}" * with_placement
    )


def _cell(measurement: Measurement | None, baseline: Measurement | None) -> str:
    if measurement is None:
        return "-"
    if measurement.ticks is None:
        return NO_COUNT.get(measurement.status, measurement.status)
    text = f"{measurement.ticks:,}"
    if measurement.doubts:
        text = f"checked less: {text}"
    if measurement.fused_with:
        text = f"with `{'`, `'.join(measurement.fused_with)}`: {text}"
    if measurement.status == "fallback":
        return f"{_fell_back(measurement.portable_share)}: {text}"
    if not baseline or baseline is measurement or measurement.fused_with:
        return text
    if baseline.ticks and measurement.ticks:
        return f"{text} ({baseline.ticks / measurement.ticks:.2f}x)"
    return text


def _fell_back(share: float) -> str:
    return "fell back" if share == 1 else f"fell back for {share:.1%} of it"


def _whole_calls(measurements: Sequence[Measurement]) -> str:
    several = len({m.placement for m in measurements}) > 1
    rows = [
        [
            m.name,
            m.case,
            f"{m.flow}, {m.placement}" if several else m.flow,
            *(f"{ticks:,.0f}" for ticks in (total.min, total.median, total.p90, total.cold)),
            f"{m.metrics['load']:,.0f}" if "load" in m.metrics else "-",
            f"{total.spread:.1%}",
            "-" if total.seconds is None else f"{total.seconds * 1e3:,.4f}",
            "-" if m.macs_per_tick is None else f"{m.macs_per_tick:.3g}",
            f"{m.program_bytes:,}",
            f"{sum(m.memory.values()):,}",
        ]
        for m in measurements
        if (total := m.total)
    ]
    figures = ["min", "median", "p90", "cold", "load", "spread", "ms", "MACs/count"]
    return _grid(["name", "inputs", "flow", *figures, ".pte", "memory"], rows, left=3)


def _placements(measurements: Sequence[Measurement]) -> list[str]:
    flows: dict[str, dict[str, None]] = {}
    for m in measurements:
        if m.provenance.placement:
            flows.setdefault(m.provenance.placement, {})[m.flow] = None
    return [f"Placement of {', '.join(own)}: {placement}." for placement, own in flows.items()]


def _images(measurements: Sequence[Measurement]) -> list[str]:
    images = {m.provenance.image_hash: m.provenance for m in measurements}
    return [
        f"The runner's image {name[:12]} has {image.image_flash_bytes:,} bytes of flash and "
        f"{image.image_ram_bytes:,} of RAM, for all programs. `et-hil size` gives one model's."
        for name, image in images.items()
        if name
    ]


def _notes(measurements: Sequence[Measurement]) -> list[str]:
    noted = (m for m in measurements if m.status != "ok" or m.reason)
    return [f"{_label(m)}: {m.status}. {m.reason}" for m in noted]


def _label(measurement: Measurement) -> str:
    placement = measurement.placement if measurement.placement != "product" else ""
    words = (measurement.name, measurement.case, f"in {measurement.flow}", placement)
    return " ".join(filter(None, words))


def _grid(headers: Sequence[str], rows: Sequence[Sequence[str]], *, left: int) -> str:
    return format_table(headers, rows, right=range(left, len(headers)), rule=True)


def shown(
    measurements: Sequence[Measurement],
    against: Against | None = None,
    *,
    operators: bool = False,
    markdown: bool = False,
) -> str:
    """The points of grids as maps, and other subjects as tables."""

    def plain(text: str) -> str:
        # Indented, it is a block of code that nothing in it can end.
        return textwrap.indent(text, "    ") if markdown else text

    sentence = markdown_cell if markdown else one_line
    others = [m for m in measurements if not m.point]
    parts = [plain(operator_table(m)) for m in measurements if m.operators and operators]
    parts += [plain(layer_table(m)) for m in measurements if m.layers]
    parts.append(plain(table(others)))
    if against:
        parts.append(sentence(f"Against {against.label}"))
        pairs = zip(measurements, against.entries, strict=True)
        entries = [entry for m, entry in pairs if not m.point]
        parts.append(plain(changes_table(against.old, entries)))
    parts += map(map_markdown if markdown else map_text, maps_of(measurements, against))
    if against:
        pairs = zip(measurements, against.entries, strict=True)
        parts.append(plain(kernels_table(against, [entry for m, entry in pairs if m.point])))
    parts += [sentence(f"Warning: {each}") for each in (against.warnings if against else ())]
    return "\n\n".join(filter(None, parts))
