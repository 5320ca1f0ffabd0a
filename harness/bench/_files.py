"""The folder of a benchmark's results, and the CSV files in it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TypeAlias

from harness._system import OutFolder
from harness._text import csv_cell
from harness.bench._against import Against
from harness.bench._axes import Value
from harness.bench._json import to_json
from harness.bench._map import Map, maps_of, points_of
from harness.bench._map_page import map_page
from harness.bench._measurement import Measurement, Statistics
from harness.bench._traces import to_etdump, to_trace
from harness.errors import ModelFailure
from harness.program import Program

_LONGEST_STEM = 100
_NAMES = (
    *("bench.json", "bench.csv", "operators.csv", "trace.json"),
    *("functions.csv", "cliffs.csv", "bench.html"),
)
_Row: TypeAlias = tuple[Sequence[object], Mapping[str, Value]]

_KEY = ("name", "inputs", "flow", "board", "unit", "status")
_FIGURES = ("ticks", "macs", "macs_per_tick", "largest_error", "error_unit")
_SIZES = ("program_bytes", "ram_bytes")
_ORIGIN = ("clock_hz", "placement", "image_flash_bytes", "image_ram_bytes", "image_hash")
_OPERATOR = ("index", "name", "engine", "ticks", "counted", "macs", "module", "source")
_FUNCTION = ("function", "source", "samples", "ticks")


def write_results(
    measurements: Sequence[Measurement], folder: Path | str, against: Against | None = None
) -> None:
    """Write bench.json, bench.csv, operators.csv and trace.json (for Perfetto).

    Samples add functions.csv, and grids cliffs.csv and bench.html. If a file of the user's has one
    of those names, nothing is written.
    """
    files = {
        "bench.json": to_json(measurements),
        "bench.csv": measurements_csv(measurements, against),
        "operators.csv": operators_csv(measurements),
        "trace.json": to_trace(measurements),
    }
    if any(op.functions for m in measurements for op in m.operators):
        files["functions.csv"] = functions_csv(measurements)
    if maps := maps_of(measurements, against):
        files |= {
            "cliffs.csv": cliffs_csv(maps),
            "bench.html": map_page(maps, measurements, against),
        }
    OutFolder(folder).write({name: text.encode() for name, text in files.items()}, remove=_NAMES)


def claim_folder(folder: Path) -> None:
    """Refuses a folder that cannot take the results, before a sweep starts."""
    out = OutFolder(folder)
    out.require_free(_NAMES)
    out.write({})


def clear_for_inspector(folder: Path) -> None:
    """Removes an earlier sweep's files for the Inspector, which would keep the plain names."""
    out = OutFolder(folder)
    out.write({}, remove=out.own())


def write_for_inspector(measurement: Measurement, program: Program, folder: Path) -> None:
    label = f"{measurement.name} {measurement.case}"
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", label)[:_LONGEST_STEM].strip("-")
    files = {".etdump": to_etdump(measurement)}
    with suppress(ModelFailure):  # A program that was lowered elsewhere has none.
        files[".etrecord"] = program.etrecord()
    flow = re.sub(r"[^A-Za-z0-9_]+", "-", measurement.flow)
    for attempt in count(1):
        name = f"{stem or 'model'}-{flow}{f'-{attempt}' if attempt > 1 else ''}"
        if not any((folder / f"{name}{end}").exists() for end in (".etdump", ".etrecord")):
            break
    OutFolder(folder).write({f"{name}{end}": content for end, content in files.items()})


def dated_folder(results: Path) -> Path:
    return results / "bench" / datetime.now().strftime("%Y-%m-%d-%H%M%S-%f")[:-3]


def measurements_csv(measurements: Sequence[Measurement], against: Against | None) -> str:
    totals = [field.name for field in fields(Statistics)]
    header = [
        *(*_KEY, "engines", "fused_with", *_FIGURES, *_SIZES),
        *(f"total_{name}" for name in totals),
        *(*_ORIGIN, "reason", "grid", "work", "work_unit", "ticks_per_work", "dearest_function"),
        *("old_ticks", "ratio", "has_moved", "other_changes"),
    ]
    rows = [
        [
            *_pick(m, _KEY),
            " ".join(m.engines or m.working_engines),
            " ".join(m.fused_with),
            *_pick(m, _FIGURES),
            *(size or None for size in _pick(m, _SIZES)),
            *(asdict(m.total).values() if m.total else [None] * len(totals)),
            *_pick(m.provenance, _ORIGIN),
            *(m.reason, m.grid, m.work or None, m.work_unit, point.unit_cost, point.function),
            *((point.old.count, point.ratio, point.has_moved) if point.old else [None] * 3),
            "; ".join(point.changes),
        ]
        for m, point in zip(measurements, points_of(measurements, against), strict=True)
    ]
    return _text(header, zip(rows, (m.point for m in measurements), strict=True))


def operators_csv(measurements: Sequence[Measurement]) -> str:
    names = (f"operator_{name}" for name in (*_OPERATOR, "inputs", "outputs"))
    rows = (
        (
            [
                *_pick(m, _KEY),
                *_pick(op, _OPERATOR),
                *(" ".join(map(str, specs)) for specs in (op.inputs, op.outputs)),
                m.provenance.placement,
            ],
            m.point,
        )
        for m in measurements
        for op in m.operators
    )
    return _text([*_KEY, *names, "placement"], rows)


def functions_csv(measurements: Sequence[Measurement]) -> str:
    rows = (
        (
            [*_pick(m, _KEY), m.provenance.placement, op.index, op.name, *_pick(line, _FUNCTION)],
            m.point,
        )
        for m in measurements
        for op in m.operators
        for line in op.functions
    )
    return _text([*_KEY, "placement", "operator_index", "operator_name", *_FUNCTION], rows)


def cliffs_csv(maps: Sequence[Map]) -> str:
    header = [
        *("grid", "flow", "placement", "board", "unit", "cliff", "along", "neighbour", "excess"),
        *("ticks", "neighbour_ticks", "dearest_function", "neighbour_function", "is_new", "reason"),
    ]
    rows = (
        (
            [
                *(found.name, series.flow, series.placement, found.board, found.unit),
                *(cliff.kind, cliff.axis, cliff.neighbour.values[cliff.axis], cliff.excess),
                *(cliff.point.count, cliff.neighbour.count),
                *(cliff.point.function, cliff.neighbour.function, cliff.is_new, str(cliff)),
            ],
            cliff.point.values,
        )
        for found in maps
        for series in found.series
        for cliff in series.cliffs
    )
    return _text(header, rows, [name for found in maps for name in found.axes])


def _text(header: Sequence[str], rows: Iterable[_Row], known_axes: Sequence[str] = ()) -> str:
    rows = list(rows)
    axes = dict.fromkeys([*known_axes, *(name for _, point in rows for name in point)])
    lines: list[list[object]] = [
        [*header, *(f"grid_{name}" if name in header else name for name in axes)],
        *([*cells, *map(point.get, axes)] for cells, point in rows),
    ]
    text = io.StringIO()
    csv.writer(text).writerows(map(csv_cell, line) for line in lines)
    return text.getvalue()


def _pick(source: object, names: Sequence[str]) -> list[object]:
    return [getattr(source, name) for name in names]
