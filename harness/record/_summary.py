"""The table that closes a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, TypeAlias, get_args

from harness._text import counted, error_text, format_table, one_line, size
from harness.record._describe import advice, as_text, cause_lines, edits_in, first_line
from harness.record._gate import INVALID_COUNT
from harness.record._result import (
    BAD_STATUSES,
    CHECKED_LESS,
    Result,
    RunRecord,
    Status,
    shown_status,
)
from harness.record._review import Review

Tone: TypeAlias = Literal["", "bold", "red", "yellow", "green"]

_HEADER = (
    "test",
    "model",
    "flow",
    "verdict",
    "largest error",
    "count",
    "memory",
    "timed",
    "accelerated",
    "cause",
    "adapted by",
)
_RIGHT_ALIGNED = (4, 5, 6, 8)
# From here on, a column that is empty in every row is left out.
_OPTIONAL = 8
_WIDEST_NAME = 48
_LONGEST_LIST = 10
_MOST_CAUSES = 30
# With -q, a longer table shows only what went wrong.
_LONGEST_QUIET_TABLE = 60
_STEPS = {"compile": "compiles", "build": "builds", "flash": "flashes"}


def summary_lines(review: Review, verbosity: int = 0) -> Iterator[tuple[str, Tone]]:
    results, statuses = [entry.result for entry in review.entries], review.statuses
    most = None if verbosity > 0 else _LONGEST_LIST
    groups = [list(group) for _, group in groupby(sorted(results, key=_file), key=_row_key)]
    groups = [group for group in groups if group[0].conditions or group[0].status != "skipped"]
    if verbosity < 0 and len(groups) > _LONGEST_QUIET_TABLE:
        groups = [group for group in groups if statuses[group[0].test] in BAD_STATUSES]
    if groups:
        rows = [_row(group, statuses[group[0].test]) for group in groups]
        shown = [n for n in range(len(_HEADER)) if n < _OPTIONAL or any(row[n] for row in rows)]
        titles, *cells = ([row[n] for n in shown] for row in (_HEADER, *rows))
        right = [shown.index(n) for n in _RIGHT_ALIGNED if n in shown]
        header, *lines = format_table(titles, cells, right=right).split("\n")
        yield header, "bold"
        for line, group in zip(lines, groups, strict=True):
            yield line, "red" if statuses[group[0].test] in BAD_STATUSES else ""
        yield "", ""
    for line in cause_lines(review, most and _MOST_CAUSES):
        yield line, "red"
    for line in _bench_lines(review, results, most):
        yield one_line(line), "yellow"
    if review.against or review.undefined():
        yield as_text(review, most=most, failures=False), "red" if review.troubles() else ""
    for line in edits_in(review):
        yield one_line(line), "yellow"
    yield _tally(review), ""
    yield _work(review.run, results), ""
    for line in advice(review):
        yield line, "yellow"
    yield f"{review.verdict}.", "red" if review.troubles() else "green"


def _file(result: Result) -> str:
    return result.test.partition("::")[0]


def _row_key(result: Result) -> tuple[str, str]:
    """Calls of one program in one test share a row."""
    return result.test, result.program_hash


def _row(group: Sequence[Result], status: Status) -> tuple[str, ...]:
    last = group[-1]
    name = last.test.partition("::")[2] or last.test
    if len(name) > _WIDEST_NAME:
        name = f"...{name[3 - _WIDEST_NAME :]}"
    worst = max(group, key=lambda result: -1 if result.error is None else result.error)
    count = ""
    if last.conditions:
        invalid = any(result.count_is_invalid for result in group)
        count = "invalid" if invalid else f"stand-in {last.origin.stand_in}"
        if not invalid and last.count is not None:
            count = f"{last.count:,} {last.conditions.unit}"
    unchecked = " or ".join(dict.fromkeys(link for result in group for link in result.unchecked))
    causes = [*(result.cause_text for result in group), unchecked and f"not checked: {unchecked}"]
    causes += ["weak reference" for result in group if result.warnings]
    share = last.metrics.get("accelerated_time", last.metrics.get("accelerated"))
    of_what = " of time" if "accelerated_time" in last.metrics else ""
    unjudged = last.status == "passed" and last.conditions and worst.error is None
    return (
        name,
        last.model[:_WIDEST_NAME] + (f" (x{len(group)})" if len(group) > 1 else ""),
        last.flow,
        shown_status(status, group),
        "not compared" if unjudged else error_text(worst.error, worst.error_unit),
        count,
        size(max(sum(result.memory.values()) for result in group)) if last.memory else "",
        last.count_of if last.count is not None else "",
        "" if share is None else _share_text(share) + of_what,
        next(filter(None, causes), ""),
        ", ".join(last.adaptations),
    )


def _share_text(share: float) -> str:
    """A share in percent. Only the whole reads 100%, and only nothing 0%."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def _bench_lines(review: Review, results: Sequence[Result], most: int | None) -> Iterator[str]:
    faults = Counter(first_line(result.message) for result, _ in review.tests("bench fault"))
    for message, number in faults.most_common(most):
        yield f"Bench fault in {counted(number, 'test')}: {message}"
    recoveries = Counter(first_line(step) for result in results for step in result.recoveries)
    for message, number in recoveries.most_common(most):
        yield f"Recovered {counted(number, 'time')}: {message}"
    if invalid := sum(result.count_is_invalid for result in results):
        yield f"In {counted(invalid, 'result')}, {INVALID_COUNT}."


def _tally(review: Review) -> str:
    statuses = review.tally
    faults = statuses.pop("bench fault", 0)
    always = ("passed", "failed")
    parts = {s: f"{statuses[s]:,} {s}" for s in get_args(Status) if statuses[s] or s in always}
    kinds = Counter(result.cause.kind for result, _ in review.tests("failed") if result.cause)
    if "regressed" in parts and review.outcomes["regressed"] != statuses["regressed"]:
        parts["regressed"] += f" (in {counted(review.outcomes['regressed'], 'result')})"
    if weak := {result.test for result in review.checked_less()}:
        parts["passed"] += f" ({len(weak):,} {CHECKED_LESS})"
    if kinds:
        parts["failed"] += f" ({', '.join(f'{n:,} {kind}' for kind, n in kinds.most_common())})"
    return f"Verdicts: {', '.join(parts.values())}, {counted(faults, 'bench fault')}"


def _work(run: RunRecord, results: Sequence[Result]) -> str:
    steps = [counted(run.steps.get(step, 0), step, plural) for step, plural in _STEPS.items()]
    resends = counted(sum(result.resends for result in results), "resend")
    recoveries = sum(len(result.recoveries) for result in results)
    return f"Steps: {', '.join(steps)}; {resends}, {counted(recoveries, 'recovery', 'recoveries')}"
