"""Results, comparisons and runs as JSON, in the database and in the files that hold results.

A row of the database has no version of its own, because merging copies rows as they are. So the
upgrades here recognize old data by what it lacks, and nothing behind them knows of versions.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass, replace
from functools import lru_cache
from typing import Any

from harness._system import Document, structure
from harness._text import json_text
from harness.program import TensorSpec
from harness.record._gate import Comparison, Entry
from harness.record._reference import BaselineEntry
from harness.record._result import BENCHMARKS, Result, RunRecord
from harness.run import OpCount

_TENSOR = re.compile(r"(\w+)\[([\d,]*)\]")


def to_plain(record: Any) -> Document:
    """Returns a dataclass's fields for JSON, without the empty ones."""
    return {
        name: to_plain(value) if is_dataclass(value) else value
        for name, value in vars(record).items()
        if value not in (None, "", (), {})
    }


def tensors_text(specs: Iterable[TensorSpec]) -> str:
    return ", ".join(map(str, specs))


@lru_cache(maxsize=4096)
def tensors_in(text: str) -> tuple[TensorSpec, ...]:
    """Reads tensors such as `int8[1,8], float32[2]`. Only dtypes and shapes are stored."""
    specs = []
    for dtype, sizes in _TENSOR.findall(text):
        shape = tuple(int(size) for size in sizes.split(",") if size)
        specs.append(TensorSpec(dtype, shape, tuple(range(len(shape)))))
    return tuple(specs)


def result_to_plain(result: Result) -> Document:
    """The operators are stored apart from their counts, so that many results can share them."""
    plain = to_plain(result)
    if ops := result.operators:
        plain["operators"] = [
            (op.name, op.module, op.engine, " -> ".join(map(tensors_text, (op.inputs, op.outputs))))
            for op in ops
        ]
        plain["operator_counts"] = [op.ticks for op in ops]
    return plain


def result_from_plain(plain: Mapping[str, Any]) -> Result:
    ops = []
    stored = zip(plain.get("operators", ()), plain.get("operator_counts", ()), strict=True)
    for position, ((name, module, engine, tensors), ticks) in enumerate(stored):
        inputs, _, outputs = map(tensors_in, tensors.partition("->"))
        ops.append(OpCount(position, name, ticks, engine, module, inputs=inputs, outputs=outputs))
    result = structure({**plain, "operators": ()}, Result)
    return replace(result, operators=tuple(ops), metrics=_with_program_size(result))


def comparison_from_plain(plain: Mapping[str, Any]) -> Comparison:
    comparison = structure(plain, Comparison)
    if reference := comparison.reference:
        return replace(
            comparison, reference=replace(reference, metrics=_with_program_size(reference))
        )
    return comparison


def run_from_plain(plain: Mapping[str, Any]) -> RunRecord:
    # Up to version 3 of the database, only the arguments tell a night from another run.
    run = structure(
        {"is_night": "--require-board" in plain.get("arguments", ""), **plain}, RunRecord
    )
    # Those versions let a green night drop results, so no later night has to answer for them.
    if run.gated_on_history and run.exit_status == 0 and not run.held_to_nights:
        return replace(run, is_complete=True)
    return run


def entry_to_json(entry: Entry) -> str:
    return json_text(
        [result_to_plain(entry.result), entry.comparison and to_plain(entry.comparison)]
    )


def entry_from_json(text: str) -> Entry:
    result, comparison = json.loads(text)
    return Entry(result_from_plain(result), comparison and comparison_from_plain(comparison))


def upgraded_entry(name: str, entry: BaselineEntry) -> BaselineEntry:
    """Returns an entry of a baseline file with what versions 1 to 3 of that file left unsaid."""
    # Only the points of a grid had no memory, and their count was of their operators alone.
    if name.startswith(f"{BENCHMARKS}::") and not (entry.count_of or entry.memory):
        return replace(entry, count_of="warm operator")
    return replace(entry, metrics=_with_program_size(entry))


def _with_program_size(figures: Result | BaselineEntry) -> Mapping[str, float]:
    """Version 1 has the size of a program only as the size of the pool that holds it."""
    if figures.memory.get("program") and "program_bytes" not in figures.metrics:
        return {**figures.metrics, "program_bytes": float(figures.memory["program"])}
    return figures.metrics
