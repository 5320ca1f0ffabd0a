"""What the report's script is told about each result: its trends, operators and commands."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from harness._metrics import METRICS
from harness._text import percent, size
from harness.record._gate import Comparison, Entry
from harness.record._history import HistoryPoint
from harness.record._reference import BaselineEntry
from harness.record._result import BAD_STATUSES, BENCHMARKS, Result, RunRecord
from harness.record._trends import Trend, comparable, last_conditions

_EXECUTORCH_COMMIT = "executorch_commit"
_METRIC_DIGITS = 7


def result_data(
    entry: Entry, points: Sequence[HistoryPoint], trends: Sequence[Trend], runs: Sequence[RunRecord]
) -> dict[str, Any]:
    """`runs` end with the one that is reported. A night is a place among them."""
    result, comparison = entry
    conditions = last_conditions(points)
    reference = comparison.reference if comparison else None
    if reference and reference.source.conditions != conditions:
        reference = None
    places = {run.number: place for place, run in enumerate(runs)}
    points = [point for point in comparable(points) if point.status != "skipped"]
    nights = [places[point.run] for point in points]
    seen = set(nights)
    return {
        "name": result.name,
        "unit": conditions.unit,
        "errorUnit": result.error_unit,
        "nights": nights,
        "measures": list(_measures(points, reference, conditions.unit)),
        "bad": {
            index: point.status
            for index, point in enumerate(points)
            if point.status in (*BAD_STATUSES, "unsupported")
        },
        "unfinished": [
            night
            for night in range(nights[0] if nights else len(runs), len(runs))
            if not runs[night].finished and night not in seen
        ],
        "marks": [[places[each.first.number], each.kind, each.change] for each in trends],
        "limit": _plottable(comparison.limit) if comparison else None,
        "first": _measure_of(comparison, result),
        **_operators(result, reference, comparison),
        "named": sorted({*result.delegated, *result.fallback}),
        "profile": list(map(_plottable, result.error_profile)),
        "commands": list(commands(entry, runs[-1])),
        "facts": list(_facts(entry, trends)),
        "message": result.message,
        "log": result.log if result.status in BAD_STATUSES else "",
    }


def commands(entry: Entry, run: RunRecord) -> Iterator[tuple[str, str]]:
    """What takes an engineer further from a bad result, each with a title."""
    result, comparison = entry
    if result.replay:
        yield "Replay", result.replay
    reference = comparison.reference if comparison else None
    worse = comparison and (comparison.outcome == "regressed" or result.status == "failed")
    if not reference or not worse or result.test.startswith(BENCHMARKS):
        return
    test = f"{run.project}/{result.test}" if run.project else result.test
    tests = ["--", *(run.repeat_arguments or [f"--board={run.board}"]), test]
    source, versions = reference.source, result.origin.versions
    for title, where, ends in (
        ("Find the commit", ["--repo", run.project or "."], (source.commit, run.commit)),
        (
            "Find ExecuTorch's commit, with your checkout and build command",
            ["--repo", "EXECUTORCH_CHECKOUT", "--build", "BUILD_COMMAND"],
            (source.versions.get(_EXECUTORCH_COMMIT, ""), versions.get(_EXECUTORCH_COMMIT, "")),
        ),
    ):
        good, bad = (commit.partition("-")[0][:12] for commit in ends)
        if good and bad and good != bad:
            yield (
                title,
                shlex.join(["et-hil", "bisect", *where, "--good", good, "--bad", bad, *tests]),
            )


def _plottable(value: float | None, digits: int = 3) -> float | None:
    return float(f"{value:.{digits}g}") if value is not None and math.isfinite(value) else None


def _all_plottable(values: Sequence[float | None], digits: int = 3) -> list[float | None]:
    rounded = {value: _plottable(value, digits) for value in set(values)}
    return [rounded[value] for value in values]


def _measures(
    points: Sequence[HistoryPoint], reference: BaselineEntry | None, unit: str
) -> Iterator[dict[str, Any]]:
    """One for each figure that any night had. Each has an axis of its own."""

    def measure(name: str, unit: str, values: list[Any], before: object) -> dict[str, Any]:
        return {"name": name, "unit": unit, "values": values, "before": before}

    old = reference.memory if reference else {}
    if any(counts := [point.count for point in points]):
        yield measure("count", unit, counts, reference and reference.count)
    units = dict.fromkeys(p.error_unit for p in reversed(points) if p.error is not None)
    for own in units:
        errors = [point.error if point.error_unit == own else None for point in points]
        before = reference.error if reference and reference.error_unit == own else None
        name = "error" if own == next(iter(units)) else f"error in {own}"
        yield measure(name, own, _all_plottable(errors), _plottable(before)) | {
            "infinite": [index for index, error in enumerate(errors) if error == math.inf]
        }
    if any(totals := [point.memory for point in points]):
        yield measure("memory", "bytes", totals, sum(old.values()) or None)
    peaks = [point.pools or {} for point in points]
    for pool in {pool: None for each in peaks for pool in each}:
        if any(values := [each.get(pool) for each in peaks]):
            yield measure(f"{pool} pool", "bytes", values, old.get(pool))
    columns = zip(*(point.metrics for point in points), strict=True)
    for metric, column in zip(METRICS.values(), columns, strict=False):
        if column.count(None) < len(column):
            before = reference.metrics.get(metric.name) if reference else None
            figures = _all_plottable(column, _METRIC_DIGITS)
            yield measure(
                metric.title, metric.unit_on(unit), figures, _plottable(before, _METRIC_DIGITS)
            )


def _measure_of(comparison: Comparison | None, result: Result) -> str:
    """The one to draw first: that in which it changed."""
    if not comparison or not comparison.findings:
        return "error" if result.matched is False else "count"
    finding = comparison.findings[0]
    if finding.pool:
        return f"{finding.pool} pool"
    return METRICS[finding.measure].title if finding.measure in METRICS else finding.measure


def _operators(
    result: Result, reference: BaselineEntry | None, comparison: Comparison | None
) -> dict[str, object]:
    now, before = result.counts_by_operator(), reference.operators if reference else {}
    moved = bool(comparison and comparison.moved and now and before)

    def weight(label: str) -> tuple[int, int]:
        old, new = before.get(label, 0), now.get(label, 0)
        return abs(new - old) * moved, max(old, new)

    labels = sorted({**now, **before}, key=weight, reverse=True)
    return {
        "operators": [[each, before.get(each), now.get(each)] for each in labels],
        "moved": moved,
    }


def _facts(entry: Entry, trends: Sequence[Trend]) -> Iterator[tuple[str, str]]:
    result, comparison = entry
    if comparison:
        yield from (("Comparison", line) for line in comparison.explanation())
        yield from (("Not compared", reason) for reason in comparison.unchecked)
    yield from (("History", str(trend)) for trend in trends)
    unit = result.conditions.unit if result.conditions else ""
    for name, metric in METRICS.items():
        if name in result.metrics:
            yield (
                metric.title[0].upper() + metric.title[1:],
                metric.text(result.metrics[name], unit),
            )
    spread = f"{result.repetitions}, spread {percent(result.spread).lstrip('+')}"
    facts = {
        "Cause": result.cause_text,
        "Culprit": result.cause.culprit if result.cause else "",
        "First wrong pass": result.cause.wrong_pass if result.cause else "",
        "Not checked": ", ".join(result.unchecked),
        "Weak reference": " ".join(result.warnings),
        "Memory": ", ".join(f"{pool} {size(used)}" for pool, used in result.memory.items()),
        "Repetitions": spread * (result.repetitions > 1),
        "Delegated": ", ".join(dict.fromkeys(result.delegated)),
        "Not delegated": ", ".join(dict.fromkeys(result.fallback)) * bool(result.delegated),
        "Bench": result.origin.bench,
        "Stand-in": result.origin.stand_in,
        "Program": result.program_hash[:12],
        "Image": result.origin.image_hash[:12],
        "Failure folder": result.folder,
    }
    yield from ((name, value) for name, value in facts.items() if value)
