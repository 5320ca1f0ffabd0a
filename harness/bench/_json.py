"""Measurements as versioned JSON, and back."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from harness._text import json_text
from harness.bench._measurement import EventTiming, Measurement, OperatorTiming
from harness.bench._statistics import Statistics
from harness.errors import BenchFault
from harness.record import Entry, Result, entry_from_json, entry_to_json
from harness.run import FunctionCount, Provenance

_KIND = "et-hil bench"
# In version 1 there were no functions or metrics, and the spread was (max - min) / median.
# Version 2 had no `result`, and no grids.
# In version 3 a point's `result` had its operators alone, and it might have no `total`.
_VERSION = 4
_T = TypeVar("_T", Measurement, OperatorTiming, EventTiming, Statistics, Provenance, FunctionCount)


def to_json(measurements: Sequence[Measurement], indent: int | None = 1) -> str:
    entries = [
        asdict(replace(m, result=None))
        | {"ticks": m.ticks, "macs": m.macs, "ram_bytes": m.ram_bytes}
        | {"result": m.result and json.loads(entry_to_json(Entry(m.result)))[0]}
        for m in measurements
    ]
    document = {"format": _KIND, "version": _VERSION, "measurements": entries}
    return json_text(document, indent=indent) + "\n"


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


def from_json(text: str | bytes) -> list[Measurement]:
    document = json.loads(text)
    if not isinstance(document, dict) or document.get("format") != _KIND:
        raise ValueError("it holds no benchmark results")
    if document["version"] not in range(1, _VERSION + 1):
        raise ValueError(f"it has version {document['version']!r}, and this release {_VERSION}")
    return [
        _build(
            Measurement,
            entry,
            total=entry["total"] and _build(Statistics, entry["total"]),
            operators=tuple(map(_operator, entry["operators"])),
            fused_with=tuple(entry["fused_with"]),
            working_engines=tuple(entry.get("working_engines", ())),
            doubts=tuple(entry.get("doubts", ())),
            provenance=_build(Provenance, entry["provenance"]),
            result=_result(entry.get("result")),
        )
        for entry in document["measurements"]
    ]


def _result(entry: dict[str, Any] | None) -> Result | None:
    # It gets its test's name only in the history, and empty fields are not stored.
    return entry_from_json(json_text([{"test": "", **entry}, None])).result if entry else None


def _operator(entry: dict[str, Any]) -> OperatorTiming:
    return _build(
        OperatorTiming,
        entry,
        inputs=tuple(entry["inputs"]),
        outputs=tuple(entry["outputs"]),
        events=tuple(_build(EventTiming, event) for event in entry["events"]),
        functions=tuple(_build(FunctionCount, line) for line in entry.get("functions", ())),
    )


def _build(kind: type[_T], entry: dict[str, Any], **nested: Any) -> _T:
    known = {field.name: entry[field.name] for field in fields(kind) if field.name in entry}
    return kind(**{**known, **nested})
