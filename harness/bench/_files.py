"""Measurements written to a folder."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from harness._system import OutFolder
from harness.bench import _csv
from harness.bench._against import Against
from harness.bench._etdump import to_etdump
from harness.bench._json import to_json
from harness.bench._map_page import map_page
from harness.bench._maps_of import maps_of
from harness.bench._measurement import Measurement
from harness.bench._perfetto import to_trace
from harness.errors import ModelFailure
from harness.program import Program

_LONGEST_STEM = 100
_NAMES = (
    *("bench.json", "bench.csv", "operators.csv", "trace.json"),
    *("functions.csv", "cliffs.csv", "bench.html"),
)


def write_results(
    measurements: Sequence[Measurement], folder: Path | str, against: Against | None = None
) -> None:
    """Write bench.json, bench.csv, operators.csv and trace.json (for Perfetto).

    Samples add functions.csv, and grids cliffs.csv and bench.html. If a file of the user's has one
    of those names, nothing is written.
    """
    files = {
        "bench.json": to_json(measurements),
        "bench.csv": _csv.measurements_csv(measurements, against),
        "operators.csv": _csv.operators_csv(measurements),
        "trace.json": to_trace(measurements),
    }
    if any(op.functions for m in measurements for op in m.operators):
        files["functions.csv"] = _csv.functions_csv(measurements)
    if maps := maps_of(measurements, against):
        files |= {"cliffs.csv": _csv.cliffs_csv(maps), "bench.html": map_page(maps, against)}
    OutFolder(folder).write({name: text.encode() for name, text in files.items()}, remove=_NAMES)


def claim_folder(folder: Path) -> None:
    """Before a sweep: refuses a folder that cannot take the results."""
    out = OutFolder(folder)
    out.require_free(_NAMES)
    out.write({})


def clear_for_inspector(folder: Path) -> None:
    """Else an earlier sweep's files would keep the plain names."""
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
