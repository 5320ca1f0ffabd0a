"""The night as one HTML file that needs no network."""

from __future__ import annotations

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import _text
from harness._metrics import METRICS, TICKS
from harness._page import render_page
from harness._system import collecting_later
from harness.record._describe import advice, first_line, headline
from harness.record._gate import Entry
from harness.record._growth import figures_of
from harness.record._history import History
from harness.record._report_data import commands, result_data
from harness.record._result import SOUND_STATUSES, Result, RunRecord, short_commit, shown_status
from harness.record._review import Review
from harness.record._trends import Trend, trends_of

NIGHTS = 365
_NIGHTS_IN_STRIP = 30
_MOST_TRENDS = 200
_MOST_CARDS = 100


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
        facts=_facts(found),
    )


def _flows(results: Sequence[Result]) -> list[str]:
    """The slowest first."""
    counts: dict[str, list[int]] = {}
    for result in results:
        counts.setdefault(result.flow, []).append(result.count or 0)
    return sorted(counts, key=lambda flow: (-statistics.median(counts[flow]), flow))


def _models(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Each model that one test ran in several flows."""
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
    """For each operator and flow: in how many results it was accelerated, and how many had it."""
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


def _facts(found: Review) -> list[tuple[str, str]]:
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
