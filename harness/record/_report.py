"""The night as one HTML file that needs no network."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness import _text
from harness._cache import write_atomically
from harness.errors import BenchFault
from harness.record._baseline import Baseline
from harness.record._describe import first_line, headline
from harness.record._history import Entry, History, Point
from harness.record._result import BAD_STATUSES, RunRecord, short_commit
from harness.record._review import Review, review, review_of

if TYPE_CHECKING:
    from harness.record._trends import Trend

NIGHTS = 365
_NIGHTS_IN_STRIP = 30
_MOST_TRENDS = 200
_MOST_CARDS = 100
_MOST_BARS = 12
_FLOW_ORDER = ("float", "int8", "cmsis-nn", "neutron")


def write_report(
    path: str | os.PathLike[str],
    history: History,
    run: RunRecord,
    *,
    baseline: Baseline | None = None,
    nights: int = NIGHTS,
) -> Review:
    """Sets `run` against `baseline`; or else the one it was gated on; or else the run before."""
    path = Path(path).expanduser()
    runs = history.runs_up_to(run, nights)
    series = history.series(runs)
    found = review_of(history, run) if baseline is None else review(history, run, baseline)
    page = _page(history, found, runs, series).encode()
    try:
        _refuse_other_files(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page)
    except OSError as error:
        raise BenchFault(
            f"The report {path} cannot be written: {error.strerror}.",
            hint="Name a file in a folder you can write to.",
        ) from error
    return found


def _refuse_other_files(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm") and path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if not file.read(15).startswith(b"<!doctype html>"):
                raise BenchFault(
                    f"{path} exists and is no report, so it was left as it is.",
                    hint="Give the report a name that ends in .html.",
                )


def _page(
    history: History, found: Review, runs: list[RunRecord], series: Mapping[str, list[Point]]
) -> str:
    import jinja2
    from plotly.offline import get_plotlyjs

    from harness.record._trends import comparable, trends_of

    by_number = {run.number: run for run in runs}
    places = {run.number: place for place, run in enumerate(runs)}
    rows = {id(entry.result): row for row, entry in enumerate(found.entries)}
    trends: list[tuple[int, Trend]] = []
    tests = []
    for row, entry in enumerate(found.entries):
        points = series.get(entry.result.name, [])
        own = trends_of(entry.result.name, points, by_number) if points else []
        trends += [(row, trend) for trend in own]
        marks = [[places[trend.first.number], trend.kind, trend.change] for trend in own]
        tests.append(_test_data(entry, comparable(points) if points else [], places, marks))
    trends.sort(key=lambda each: (-places[each[1].first.number], -abs(each[1].change)))
    flows, models = _flows(found.entries)
    data = {
        "runs": [[run.number, run.started[:16], short_commit(run.commit)] for run in runs],
        "against": "baseline" if found.against.startswith("the baseline") else "earlier run",
        "tests": tests,
    }
    assets = files("harness.record") / "page"
    scripts = [get_plotlyjs(), (assets / "report.js").read_text("utf-8")]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": _text.percent,
        "size": _text.size,
        "error_text": _text.error_text,
        "counted": _text.counted,
        "commit": short_commit,
        "first_line": first_line,
        "thousands": "{:,}".format,
        "row": lambda result: rows[id(result)],
    }
    results = [entry.result for entry in found.entries]
    return environment.from_string((assets / "report.html.j2").read_text("utf-8")).render(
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
        flows=flows,
        models=models,
        facts=_facts(found),
        style=(assets / "report.css").read_text("utf-8"),
        scripts=scripts,
        script_hashes=[_base64(hashlib.sha256(script.encode()).digest()) for script in scripts],
        data=_base64(gzip.compress(_json(data).encode(), compresslevel=4, mtime=0)),
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _json(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


def _plottable(value: float | None) -> float | None:
    return float(f"{value:.3g}") if value is not None and math.isfinite(value) else None


def _test_data(
    entry: Entry, points: Sequence[Point], places: Mapping[int, int], marks: list[Any]
) -> dict[str, object]:
    result, comparison = entry
    reference = comparison.reference if comparison else None
    conditions = points[-1].conditions if points else result.conditions
    if reference and reference.source.conditions != conditions:
        reference = None
    now, before = result.counts_by_operator(), reference.operators if reference else {}
    moved = bool(comparison and comparison.moved and now and before)

    def weight(label: str) -> tuple[int, int]:
        old, new = before.get(label, 0), now.get(label, 0)
        return abs(new - old) * moved, max(old, new)

    labels = sorted({**now, **before}, key=weight, reverse=True)
    errors = {value: _plottable(value) for value in {point.error for point in points}}
    return {
        "unit": conditions.unit if conditions else "",
        "errorUnit": result.error_unit,
        "nights": [places[point.run] for point in points],
        "count": [point.count for point in points],
        "error": [errors[point.error] for point in points],
        "memory": [point.memory for point in points],
        "bad": [index for index, point in enumerate(points) if point.status in BAD_STATUSES],
        "marks": marks,
        "reference": reference
        and {
            "count": reference.count,
            "error": _plottable(reference.error),
            "memory": sum(reference.memory.values()),
        },
        "limit": _plottable(comparison.limit) if comparison else None,
        "operators": [[label, before.get(label), now.get(label)] for label in labels[:_MOST_BARS]],
        "moved": moved,
        "operatorsLeftOut": len(labels[_MOST_BARS:]),
        "profile": list(map(_plottable, result.error_profile)),
        "notes": [
            *(comparison.explanation() if comparison else ()),
            *(f"not compared: {reason}" for reason in (comparison.unchecked if comparison else ())),
        ],
        "facts": _test_facts(entry),
        "message": result.message,
        "log": result.log if result.status in BAD_STATUSES else "",
    }


def _test_facts(entry: Entry) -> list[tuple[str, str]]:
    result, origin = entry.result, entry.result.origin
    facts = {
        "Memory": ", ".join(f"{pool} {_text.size(used)}" for pool, used in result.memory.items()),
        "Repetitions": f"{result.repetitions}, spread {result.spread:.2%}"
        * (result.repetitions > 1),
        "Delegated": ", ".join(dict.fromkeys(result.delegated)),
        "Not delegated": ", ".join(dict.fromkeys(result.fallback)) * bool(result.delegated),
        "Bench": origin.bench,
        "Program": result.program_hash[:12],
        "Image": origin.image_hash[:12],
        "Failure folder": result.folder,
    }
    return [(name, value) for name, value in facts.items() if value]


def _flows(entries: Sequence[Entry]) -> tuple[list[str], list[dict[str, Any]]]:
    """The flows seen, and each model that one test ran in several of them."""
    groups: dict[tuple[object, ...], dict[str, Any]] = {}
    for result, _ in entries:
        if result.count and result.status in ("passed", "regressed"):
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
    seen = {flow for group in models for flow in group["results"]}
    flows = [flow for flow in _FLOW_ORDER if flow in seen] + sorted(seen.difference(_FLOW_ORDER))
    return flows, sorted(models, key=lambda group: -group["slowest"])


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
