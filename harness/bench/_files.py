"""Measurements written to a folder."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from harness._system import write_atomically
from harness.bench import _csv
from harness.bench._against import Against
from harness.bench._etdump import to_etdump
from harness.bench._json import to_json
from harness.bench._map_page import map_page
from harness.bench._maps_of import maps_of
from harness.bench._measurement import Measurement
from harness.bench._perfetto import to_trace
from harness.errors import BenchFault, ModelFailure
from harness.program import Program

_LONGEST_STEM = 100


def write_results(
    measurements: Sequence[Measurement], folder: Path | str, against: Against | None = None
) -> None:
    """Write bench.json, bench.csv, operators.csv and trace.json (for Perfetto).

    Samples add functions.csv, and grids cliffs.csv and bench.html.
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
    with writing_in(Path(folder)) as target:
        for name in ("functions.csv", "cliffs.csv", "bench.html"):
            (target / name).unlink(missing_ok=True)
        for name, text in files.items():
            write_atomically(target / name, text.encode())


def write_for_inspector(measurement: Measurement, program: Program, folder: Path) -> None:
    label = f"{measurement.name} {measurement.case}"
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
