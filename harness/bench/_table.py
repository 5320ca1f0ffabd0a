"""Measurements as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from harness._table import format_table
from harness.bench._measurement import Measurement

_ENGINE_OF_FLOW = {
    "float": "portable",
    "int8": "portable",
    "cmsis-nn": "CMSIS-NN",
    "neutron": "NPU",
}
_NO_COUNT = {"invalid": "invalid count", "mismatch": "WRONG OUTPUT", "failed": "FAILED"}


def table(measurements: Sequence[Measurement], *, details: bool = True) -> str:
    """The flows side by side, for each board; then whole calls, memory and notes."""
    sections = []
    for board, unit in dict.fromkeys((m.board, m.unit) for m in measurements):
        own = [m for m in measurements if (m.board, m.unit) == (board, unit)]
        sections += [f"Operators alone, in {unit} on {board}\n{_side_by_side(own)}"]
        if details and (timed := [m for m in own if m.total]):
            sections += [f"Whole calls, in {unit}; sizes in bytes\n{_whole_calls(timed)}"]
        sections += ["\n".join([*_images(own), *_notes(own)])]
    return "\n\n".join(filter(None, sections))


def operator_table(measurement: Measurement) -> str:
    """Every instruction of one measurement, with a delegate's own events under it."""
    everything = sum(operator.ticks for operator in measurement.operators) or 1
    rows = []
    for op in measurement.operators:
        name = op.name if op.counted else f"({op.name})"
        shapes = f"{' '.join(op.inputs)} -> {' '.join(op.outputs)}"
        share = f"{op.ticks / everything:.1%}"
        rows.append([str(op.index), name, op.engine, op.module, shapes, f"{op.ticks:,}", share])
        rows += [["", f"- {e.name}", "own clock", "", "", f"{e.ticks:,}", ""] for e in op.events]
    headers = ["#", "operator", "engine", "module", "shapes", measurement.unit, "share"]
    return f"{_label(measurement)} on {measurement.board}\n{_grid(headers, rows, left=5)}"


def _side_by_side(measurements: Sequence[Measurement]) -> str:
    present = dict.fromkeys(m.flow for m in measurements)
    flows = [flow for flow in {**_ENGINE_OF_FLOW, **present} if flow in present]
    rows: dict[tuple[str, str], list[dict[str, Measurement]]] = {}
    for measurement in measurements:
        lines = rows.setdefault((measurement.name, measurement.inputs), [{}])
        if measurement.flow in lines[-1]:
            lines.append({})
        lines[-1][measurement.flow] = measurement
    return _grid(
        ["name", "inputs", *(f"{flow} ({_ENGINE_OF_FLOW.get(flow, '?')})" for flow in flows)],
        [
            [*key, *(_cell(line.get(flow), line.get("float")) for flow in flows)]
            for key, lines in rows.items()
            for line in lines
        ],
        left=2,
    )


def _cell(measurement: Measurement | None, baseline: Measurement | None) -> str:
    if measurement is None:
        return "-"
    if measurement.ticks is None:
        return _NO_COUNT.get(measurement.status, measurement.status)
    text = f"{measurement.ticks:,}"
    if measurement.fused_with:
        text = f"with `{'`, `'.join(measurement.fused_with)}`: {text}"
    if measurement.status == "fallback":
        return f"fell back: {text}"
    if not baseline or baseline is measurement or measurement.fused_with:
        return text
    if baseline.ticks and measurement.ticks:
        return f"{text} ({baseline.ticks / measurement.ticks:.2f}x)"
    return text


def _whole_calls(measurements: Sequence[Measurement]) -> str:
    rows = [
        [
            m.name,
            m.inputs,
            m.flow + (" (fell back)" if m.status == "fallback" else ""),
            *(f"{ticks:,.0f}" for ticks in (total.min, total.median, total.p90, total.cold)),
            f"{total.spread:.1%}",
            "-" if total.seconds is None else f"{total.seconds * 1e3:,.4f}",
            "-" if m.macs_per_tick is None else f"{m.macs_per_tick:.3g}",
            f"{m.program_bytes:,}",
            f"{m.ram_bytes:,}",
        ]
        for m in measurements
        if (total := m.total)
    ]
    figures = ["min", "median", "p90", "cold", "spread", "ms", "MACs/count", ".pte", "RAM"]
    return _grid(["name", "inputs", "flow", *figures], rows, left=3)


def _images(measurements: Sequence[Measurement]) -> list[str]:
    images = {m.provenance.image_hash: m.provenance for m in measurements}
    return [
        f"Image {name[:12]}: {image.image_flash_bytes:,} bytes of flash, "
        f"{image.image_ram_bytes:,} of RAM."
        for name, image in images.items()
        if name
    ]


def _notes(measurements: Sequence[Measurement]) -> list[str]:
    return [f"{_label(m)}: {m.status}. {m.reason}" for m in measurements if m.status != "ok"]


def _label(measurement: Measurement) -> str:
    return " ".join(filter(None, (measurement.name, measurement.inputs, f"in {measurement.flow}")))


def _grid(headers: Sequence[str], rows: Sequence[Sequence[str]], *, left: int) -> str:
    return format_table(headers, rows, right=range(left, len(headers)), rule=True)
