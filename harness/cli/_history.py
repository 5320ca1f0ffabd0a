"""`et-hil history`."""

from __future__ import annotations

import argparse
import csv
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from harness.cli._results import RUN_NAMES, add_history_arguments, add_nights_argument
from harness.errors import BenchFault

if TYPE_CHECKING:
    from harness.record import History, RunRecord

HELP = "list the runs, or some tests' results, with the steps and drifts in their counts"

_RESULT_HEADER = (
    *("run", "started", "commit", "board", "test", "flow", "verdict"),
    *("error", "error_unit", "count", "unit", "memory_bytes", "model", "cause", "operator"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_history_arguments(parser)
    parser.add_argument(
        "--test",
        action="append",
        default=[],
        metavar="PATTERN",
        help="list the results of the tests with this in their name; * is a wildcard",
    )
    parser.add_argument("--run", help=f"list the results of one run: {RUN_NAMES}")
    parser.add_argument("--csv", action="store_true", help="print the list alone, as CSV")
    add_nights_argument(parser)


def execute(args: argparse.Namespace) -> int:
    from harness._text import csv_cell, format_table, one_line
    from harness.record import History

    with History(args.results) as history:
        latest = history.find(args.run or "latest", args.board)
        runs = [latest] if args.run else history.runs(args.board)[-args.nights :]
        by_test = args.run or args.test
        rows = _results(history, runs, args.test) if by_test else _runs(history, runs)
        if args.csv:
            csv.writer(sys.stdout).writerows(map(csv_cell, row) for row in rows)
            return 0
        header, *cells = (list(map(_cell, row)) for row in rows)
        print(format_table(header, cells))
        if trends := list(_trends(history, runs, args.test)):
            print("\nSteps and drifts:", *map(one_line, trends), sep="\n")
    return 0


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return "" if value is None else str(value)


def _runs(history: History, runs: Sequence[RunRecord]) -> Iterator[Sequence[object]]:
    from harness.record import CHECKED_LESS, short_commit

    yield "run", "started", "commit", "board", "host", "ending", "tests", "why"
    for run in runs:
        ending = "unfinished" if not run.finished else "red" if run.exit_status else "green"
        tests = {status: f"{number} {status}" for status, number in history.statuses(run).items()}
        if "passed" in tests and (weak := history.checked_less(run)):
            tests["passed"] += f" ({weak} {CHECKED_LESS})"
        bad = [each.name for each in run.night if each.troubles and each.run != run.uid]
        elsewhere = [f"its night was bad on {' and '.join(bad)}"] if bad else []
        commit = short_commit(run.commit)
        yield (
            run.number,
            run.started[:19],
            commit,
            run.board,
            run.host,
            ending,
            ", ".join(tests.values()),
            ", ".join([*run.troubles, *elsewhere]),
        )


def _results(
    history: History, runs: Sequence[RunRecord], patterns: Sequence[str]
) -> Iterator[Sequence[object]]:
    from harness.record import is_chosen, short_commit, shown_status

    names = {run.number: history.names(run) for run in runs}
    chosen = {name for name in set().union(*names.values()) if is_chosen(name, patterns)}
    if patterns and not chosen:
        raise BenchFault(
            f"No recorded test matches {' or '.join(map(repr, patterns))}.",
            hint="`et-hil history --run latest` lists the names.",
        )
    yield _RESULT_HEADER
    for run in runs:
        where = (run.number, run.started[:19], short_commit(run.commit), run.board)
        for name in sorted(chosen & names[run.number]):
            for result, _ in history.entries(run, name):
                count = "invalid" if result.count_is_invalid else result.count
                status = shown_status(result.status, [result])
                yield (
                    *(*where, name, result.flow, status, result.error, result.error_unit),
                    *(count, result.conditions and result.conditions.unit),
                    sum(result.memory.values()) if result.memory else None,
                    result.model,
                    *((result.cause.kind, result.cause.operator) if result.cause else ("", "")),
                )


def _trends(history: History, runs: Sequence[RunRecord], patterns: Sequence[str]) -> Iterator[str]:
    from harness.record import is_chosen, trends_of

    for board in sorted({run.board for run in runs}):
        on_board = {run.number: run for run in runs if run.board == board}
        for name, points in sorted(history.series(list(on_board.values())).items()):
            if is_chosen(name, patterns):
                for trend in trends_of(name, points, on_board):
                    yield f"  {name} on {board}: {trend}"
