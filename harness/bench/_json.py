"""The format of bench.json, and the journal that saves measurements as they come."""

from __future__ import annotations

import re
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from harness._system import Document, JsonFormat, structure, unchanged
from harness._text import json_text, printable
from harness.bench._measurement import Measurement
from harness.errors import BenchFault
from harness.record import (
    Result,
    Status,
    kept_operators,
    kept_text,
    provenance_fields,
    result_from_plain,
    result_to_plain,
    tensors_in,
)
from harness.run import OpCount

_REPLAY_COMMAND = re.compile(r"et-hil replay [^`\n]+")
_RESULT_STATUSES: dict[str, Status] = {
    "mismatch": "failed",
    "failed": "failed",
    "unsupported": "unsupported",
    "profiled": "skipped",
}
_NAME = "unfinished-{}.jsonl"


def _add_results(document: Document) -> Document:
    """Versions 1 and 2 have no `result`, so it is made from the rest of each measurement."""
    for entry in document["measurements"]:
        entry["result"] = result_to_plain(_result_of(_measurement_from_plain(entry)))
    return document


def _result_of(m: Measurement) -> Result:
    commands = _REPLAY_COMMAND.findall(m.reason)
    result = Result(
        "",
        _RESULT_STATUSES.get(m.status, "passed"),
        message=kept_text(m.reason),
        replay=printable(commands[-1].rstrip()) if commands else "",
        model=printable(m.name),
        flow=m.flow,
    )
    if m.status in ("failed", "unsupported", "profiled"):
        return result
    functions: Counter[str] = Counter()
    for op in m.operators:
        for line in op.functions:
            functions[printable(line.function)] += line.ticks
    return replace(
        result,
        **provenance_fields(m.board, m.unit, m.provenance, stood_in=m.status == "stand-in"),
        program_hash=m.provenance.program_hash,
        count=round(m.total.median) if m.total else None,
        repetitions=m.total.repetitions if m.total else 0,
        spread=m.total.spread if m.total else 0.0,
        operators=kept_operators(m.operators),
        memory=m.memory,
        matched=m.status != "mismatch",
        error=m.largest_error,
        error_unit=m.error_unit,
        metrics=m.metrics,
        functions=dict(functions),
    )


_FORMAT = JsonFormat(
    "et-hil bench",
    (
        # Version 1 has no functions or metrics, and its spread is (max - min) / median.
        unchanged,
        _add_results,
        # In version 3 a point may have no `total`, and its `count_of` is "warm operator".
        unchanged,
    ),
)


def to_json(measurements: Sequence[Measurement], indent: int | None = 1) -> str:
    entries = [_measurement_to_plain(m) for m in measurements]
    return json_text(_FORMAT.stamped({"measurements": entries}), indent=indent) + "\n"


def from_json(text: str | bytes) -> list[Measurement]:
    return [_measurement_from_plain(entry) for entry in _FORMAT.read(text)["measurements"]]


def read_json(path: Path | str) -> list[Measurement]:
    """Read a `bench.json` back, or the `.jsonl` of a benchmark that was killed."""
    try:
        content = Path(path).read_bytes()
        # A kill may have cut the last line short.
        texts = content.split(b"\n")[:-1] if Path(path).suffix == ".jsonl" else [content]
        return [m for text in texts for m in from_json(text)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BenchFault(
            f"{path} cannot be read: {cause}.",
            hint="Give a bench.json written by this release of et-hil, or by an earlier one.",
        ) from error


def _measurement_to_plain(m: Measurement) -> Document:
    return asdict(replace(m, operators=(), result=None)) | {
        "operators": [_operator_to_plain(op) for op in m.operators],
        "result": m.result and result_to_plain(m.result),
        "ticks": m.ticks,
        "macs": m.macs,
        "ram_bytes": m.ram_bytes,
    }


def _measurement_from_plain(plain: Document) -> Measurement:
    # A result gets its test's name only in the history, and empty fields are not stored.
    result = plain.get("result")
    return replace(
        structure(plain | {"operators": (), "result": None}, Measurement),
        operators=tuple(map(_operator_from_plain, plain["operators"])),
        result=result_from_plain({"test": "", **result}) if result else None,
    )


def _operator_to_plain(op: OpCount) -> Document:
    return vars(op) | {
        "inputs": [str(spec) for spec in op.inputs],
        "outputs": [str(spec) for spec in op.outputs],
        "events": [vars(event) | {"metadata": event.metadata.hex()} for event in op.events],
        "functions": [vars(line) for line in op.functions],
    }


def _operator_from_plain(plain: Document) -> OpCount:
    events = [each | {"metadata": bytes.fromhex(each["metadata"])} for each in plain["events"]]
    return replace(
        structure(plain | {"inputs": (), "outputs": (), "events": events}, OpCount),
        inputs=tensors_in(" ".join(plain["inputs"])),
        outputs=tensors_in(" ".join(plain["outputs"])),
    )


class Journal:
    """A new file in that folder, with a `bench.json` of one measurement on each line."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _NAME.format(uuid.uuid4().hex[:12])

    def add(self, measurement: Measurement) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(to_json([measurement], indent=None))
        except OSError as error:
            raise BenchFault(
                f"{self._path.parent} cannot be written: {error.strerror}.",
                hint="Free some disk space, or choose a folder that you can write to.",
            ) from error

    def discard(self) -> None:
        """Call it once the measurements are in their lasting files."""
        self._path.unlink(missing_ok=True)


def results_file(folder: Path) -> Path | None:
    """The folder's `bench.json`, or else what the last benchmark that was killed has left there."""
    if (whole := folder / "bench.json").exists():
        return whole
    return max(folder.glob(_NAME.format("*")), key=lambda path: path.stat().st_mtime, default=None)
