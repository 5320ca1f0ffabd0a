"""The HTML report of a run, and the data that its page draws."""

from __future__ import annotations

import math
import re
import shlex
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import _text
from harness._metrics import METRICS, TICKS
from harness._page import render_page
from harness._system import collecting_later
from harness._text import percent, size
from harness.record._describe import advice, first_line, headline
from harness.record._gate import Comparison, Entry, figures_of
from harness.record._history import History, HistoryPoint
from harness.record._reference import BaselineEntry
from harness.record._result import (
    BAD_STATUSES,
    BENCHMARKS,
    SOUND_STATUSES,
    Result,
    RunRecord,
    short_commit,
    shown_status,
)
from harness.record._review import Review
from harness.record._trends import Trend, comparable, last_conditions, trends_of

NIGHTS = 365
_NIGHTS_IN_STRIP = 30
_MOST_TRENDS = 200
_MOST_CARDS = 100
_EXECUTORCH_COMMIT = "executorch_commit"
_METRIC_DIGITS = 7


def report_page(history: History, found: Review, nights: int = NIGHTS) -> bytes:
    with collecting_later():
        return _page(history, found, history.runs_up_to(found.run, nights)).encode()


def _page(history: History, found: Review, runs: list[RunRecord]) -> str:
    series = history.series(runs, detailed=True)
    by_number = {run.number: run for run in runs}
    places = {run.number: place for place, run in enumerate(runs)}
    rows = {id(entry.result): row for row, entry in enumerate(found.entries)}
    trends: list[tuple[int, Trend]] = []
    tests: list[dict[str, Any]] = []
    tonight = {entry.result.name for entry in found.entries}
    absent = [Entry(Result(name, "skipped")) for name in sorted(series.keys() - tonight)]
    for entry in (*found.entries, *absent):
        points = series.get(entry.result.name, [])
        own = trends_of(entry.result.name, points, by_number)
        if own or entry.result.name in tonight:
            trends += [(len(tests), trend) for trend in own]
            tests.append(result_data(entry, points, own, runs))
    trends.sort(key=lambda each: (-places[each[1].first.number], -abs(each[1].change)))
    results = [entry.result for entry in found.entries]
    flows = _flows(results)
    models = _models(results)
    data = {
        "runs": [[run.number, run.started[:16], short_commit(run.commit)] for run in runs],
        "against": "baseline" if found.is_against_baseline else "earlier run",
        "tests": tests,
    }
    filters: dict[str, Any] = {
        "commit": short_commit,
        "first_line": first_line,
        "figures": figures_of,
        "shown_status": shown_status,
        "commands": lambda entry: list(commands(Entry(*entry), found.run)),
        "row": lambda result: rows[id(result)],
    }
    return render_page(
        Path(__file__).with_name("page") / "report.html.j2",
        ("plots.js", "report.js"),
        data,
        filters,
        review=found,
        run=found.run,
        headline=headline(found),
        troubles=found.troubles(),
        statuses=found.tally,
        duration=_duration(found.run),
        strip=runs[-_NIGHTS_IN_STRIP:],
        other_boards=_other_boards(history, found.run),
        faults=_grouped_faults(found),
        recoveries=Counter(step for result in results for step in result.recoveries).most_common(),
        resends=sum(result.resends for result in results),
        invalid=[result for result in results if result.count_is_invalid],
        trends=trends,
        most_trends=_MOST_TRENDS,
        most_cards=_MOST_CARDS,
        nights=len(runs),
        advice=advice(found),
        flows=[flow for flow in flows if any(flow in group["results"] for group in models)],
        models=models,
        accelerating=[
            flow for flow in flows if any(r.flow == flow and r.delegated for r in results)
        ],
        acceleration=_acceleration(results),
        metrics=[
            metric
            for name, metric in METRICS.items()
            if metric.unit != TICKS and any(name in result.metrics for result in results)
        ],
        facts=_facts_of_run(found),
    )


def _flows(results: Sequence[Result]) -> list[str]:
    """The slowest first."""
    counts: dict[str, list[int]] = {}
    for result in results:
        counts.setdefault(result.flow, []).append(result.count or 0)
    return sorted(counts, key=lambda flow: (-statistics.median(counts[flow]), flow))


def _models(results: Sequence[Result]) -> list[dict[str, Any]]:
    """The rows that set side by side each model that one test ran in several flows."""
    groups: dict[tuple[object, ...], dict[str, Any]] = {}
    for result in results:
        if result.count and result.status in SOUND_STATUSES:
            function, _bracket, parameters = result.test.partition("[")
            flow = rf"(?<![^-]){re.escape(result.flow)}(?![^-])"
            others = re.sub(flow, "", parameters.removesuffix("]"), count=1)
            others = others.replace("--", "-").strip("-")
            label = function.rpartition("::")[2] + f"[{others}]" * bool(others)
            model = result.model.removesuffix(f"-{result.flow}")
            group = groups.setdefault(
                (function, others, model, result.conditions),
                {"test": label, "model": model, "results": {}},
            )
            group["results"].setdefault(result.flow, result)
    models = [group for group in groups.values() if len(group["results"]) > 1]
    for group in models:
        group["slowest"] = max(result.count for result in group["results"].values())
    return sorted(models, key=lambda group: -group["slowest"])


def _acceleration(results: Sequence[Result]) -> list[tuple[str, dict[str, list[int]]]]:
    """How many results accelerated each operator in each flow, and how many had it."""
    accelerating = {result.flow for result in results if result.delegated}
    found: dict[str, dict[str, list[int]]] = {}
    for result in results:
        for operator in (
            {*result.delegated, *result.fallback} if result.flow in accelerating else ()
        ):
            tally = found.setdefault(operator, {}).setdefault(result.flow, [0, 0])
            tally[0] += operator not in result.fallback
            tally[1] += 1
    return sorted(found.items())


def _grouped_faults(found: Review) -> list[tuple[str, list[str]]]:
    """A dead board fails a thousand tests in one way."""
    faults: dict[str, tuple[str, list[str]]] = {}
    for result, _ in found.tests("bench fault"):
        faults.setdefault(first_line(result.message), (result.message, []))[1].append(result.test)
    return list(faults.values())


def _other_boards(history: History, run: RunRecord) -> list[RunRecord]:
    latest = {other.board: other for other in history.runs() if other.board != run.board}
    return [latest[board] for board in sorted(latest)]


def _duration(run: RunRecord) -> str:
    if not run.finished:
        return ""
    elapsed = datetime.fromisoformat(run.finished) - datetime.fromisoformat(run.started)
    seconds = elapsed.total_seconds()
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _facts_of_run(found: Review) -> list[tuple[str, str]]:
    run = found.run
    facts: dict[str, dict[str, None]] = {}

    def note(name: str, value: str) -> None:
        if value:
            facts.setdefault(name, {})[value] = None

    note("Commit", run.commit)
    note("Host", run.host)
    note("Arguments", run.arguments)
    note("Steps", ", ".join(f"{step} {number:,}" for step, number in sorted(run.steps.items())))
    for result, _ in found.entries:
        if result.conditions:
            origin = result.origin
            note("Bench", f"{origin.bench} {origin.probe}".strip())
            note("Counts", result.conditions.unit)
            if result.conditions.clock_hz and result.conditions.unit != "ns":
                note("Clock", f"{result.conditions.clock_hz / 1e6:g} MHz")
            note("Placement", result.conditions.placement)
            sizes = f"{_text.size(origin.image_flash_bytes)} flash, "
            sizes += f"{_text.size(origin.image_ram_bytes)} RAM"
            note("Image", f"{origin.image_hash[:12]} ({sizes})" * bool(origin.image_hash))
            for name, version in origin.versions.items():
                note(name, version)
    return [
        (name, "; ".join([*list(values)[:5], *[f"and {len(values) - 5} more"] * (len(values) > 5)]))
        for name, values in facts.items()
    ]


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
        "Adapted by": ", ".join(result.adaptations),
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
