"""Measurements written to a folder."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from datetime import datetime
from itertools import count
from pathlib import Path

from harness._system import write_atomically
from harness.bench._etdump import to_etdump
from harness.bench._json import to_json
from harness.bench._measurement import Measurement
from harness.bench._perfetto import to_trace
from harness.bench._statistics import Statistics
from harness.errors import BenchFault, ModelFailure
from harness.program import Program
from harness.record import csv_cell

_KEY = ("name", "inputs", "flow", "board", "unit", "status")
_FIGURES = ("ticks", "macs", "macs_per_tick", "largest_error", "error_unit")
_SIZES = ("program_bytes", "ram_bytes")
_ORIGIN = ("clock_hz", "placement", "image_flash_bytes", "image_ram_bytes", "image_hash")
_OPERATOR = ("index", "name", "engine", "ticks", "counted", "macs", "module", "source")
_FUNCTION = ("function", "source", "samples", "ticks")
_LONGEST_STEM = 100


def write_results(measurements: Sequence[Measurement], folder: Path | str) -> None:
    """Write bench.json, bench.csv, operators.csv, trace.json (for Perfetto) and functions.csv."""
    files = {
        "bench.json": to_json(measurements),
        "bench.csv": _csv(_measurement_rows(measurements)),
        "operators.csv": _csv(_operator_rows(measurements)),
        "trace.json": to_trace(measurements),
    }
    if any(op.functions for m in measurements for op in m.operators):
        files["functions.csv"] = _csv(_function_rows(measurements))
    with writing_in(Path(folder)) as target:
        (target / "functions.csv").unlink(missing_ok=True)
        for name, text in files.items():
            write_atomically(target / name, text.encode())


def write_for_inspector(measurement: Measurement, program: Program, folder: Path) -> None:
    label = f"{measurement.name} {measurement.inputs}"
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", label)[:_LONGEST_STEM].strip("-")
    content = to_etdump(measurement)
    with writing_in(folder):
        for attempt in count(1):
            number = f"-{attempt}" if attempt > 1 else ""
            path = folder / f"{stem or 'model'}-{measurement.flow}{number}.etdump"
            try:
                with path.open("xb") as file:
                    file.write(content)
            except FileExistsError:
                continue
            break
        with suppress(ModelFailure):  # A program that was lowered elsewhere has none.
            path.with_suffix(".etrecord").write_bytes(program.etrecord())


def dated_folder(results: Path) -> Path:
    return results / "bench" / datetime.now().strftime("%Y-%m-%d-%H%M%S-%f")[:-3]


@contextmanager
def writing_in(folder: Path) -> Iterator[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise BenchFault(
            f"Results cannot be written in {folder}: {error.strerror}.",
            hint="Choose a folder that you can write to.",
        ) from error


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([csv_cell(cell) for cell in row] for row in rows)
    return text.getvalue()


def _pick(source: object, names: Sequence[str]) -> list[object]:
    return [getattr(source, name) for name in names]


def _measurement_rows(measurements: Sequence[Measurement]) -> Iterator[list[object]]:
    totals = [field.name for field in fields(Statistics)]
    yield [
        *(*_KEY, "engines", "fused_with", *_FIGURES, *_SIZES),
        *(f"total_{name}" for name in totals),
        *(*_ORIGIN, "reason"),
    ]
    for m in measurements:
        yield [
            *_pick(m, _KEY),
            " ".join(m.engines),
            " ".join(m.fused_with),
            *_pick(m, _FIGURES + _SIZES),
            *(asdict(m.total).values() if m.total else [None] * len(totals)),
            *_pick(m.provenance, _ORIGIN),
            m.reason,
        ]


def _operator_rows(measurements: Sequence[Measurement]) -> Iterator[list[object]]:
    yield [*_KEY, *(f"operator_{name}" for name in (*_OPERATOR, "inputs", "outputs")), "placement"]
    for m in measurements:
        for op in m.operators:
            shapes = map(" ".join, (op.inputs, op.outputs))
            yield [*_pick(m, _KEY), *_pick(op, _OPERATOR), *shapes, m.provenance.placement]


def _function_rows(measurements: Sequence[Measurement]) -> Iterator[list[object]]:
    yield [*_KEY, "placement", "operator_index", "operator_name", *_FUNCTION]
    for m in measurements:
        where = [*_pick(m, _KEY), m.provenance.placement]
        for op in m.operators:
            for line in op.functions:
                yield [*where, op.index, op.name, *_pick(line, _FUNCTION)]
