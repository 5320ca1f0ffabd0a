"""`et-hil baseline`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli._results import RUN_NAMES, add_history_arguments
from harness.errors import BenchFault

if TYPE_CHECKING:
    from harness.record import RunRecord

HELP = "accept a run's figures: write or update the file that `pytest --baseline` gates on"

_LAPSED = ("unsupported", "skipped", "expected to fail")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_history_arguments(parser)
    parser.add_argument("--run", help=f"{RUN_NAMES} (default: the latest of pytest's)")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("baseline.toml"),
        metavar="FILE",
        help="the baseline file; its other tests, thresholds and comments are kept (default: "
        "baseline.toml)",
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--test",
        action="append",
        default=[],
        metavar="PATTERN",
        help="take only the tests with this in their name; * is a wildcard; may be repeated",
    )
    choice.add_argument(
        "--prune",
        action="store_true",
        help="drop the tests that have vanished, or are now unsupported, skipped or xfail; "
        "nights without a baseline then stop missing them too",
    )


def execute(args: argparse.Namespace) -> int:
    from harness._text import counted, one_line
    from harness.record import (
        BENCHMARKS,
        Baseline,
        History,
        baseline_of,
        read_baseline,
        vanished,
        write_baseline,
    )

    old = read_baseline(args.out) if args.out.expanduser().exists() else Baseline()
    with History(args.results) as history:
        of_pytest = [run for run in history.runs(args.board) if not run.is_benchmark]
        run = history.find(args.run or (of_pytest[-1].uid if of_pytest else "latest"), args.board)
        fresh = baseline_of(history, run, args.test)
        results = [entry.result for entry in history.entries(run)]
    if not fresh.tests:
        raise BenchFault(
            f"No test passed on a board in {run.label}, so it cannot be a baseline.",
            hint="Choose another with --run; `et-hil history` lists them.",
        )
    boards = {reference.source.board for reference in fresh.tests.values()}
    if others := {reference.source.board for reference in old.tests.values()} - boards:
        raise BenchFault(
            f"The baseline {args.out} is for {min(others)}, but {run.label} is on {min(boards)}.",
            hint="It was left as it is. Keep one file for each board, and choose with --board.",
        )
    merged = old.updated(fresh)
    # Tests that the command line left out are not gone.
    gone = old.unmatched(results) if run.is_benchmark else vanished(old, run, results)
    absent = set(gone) & merged.tests.keys() - fresh.tests.keys()
    # Left in the file, these would keep every night red. A test that fails is expected back.
    lapsed = {result.test for result in results if result.status in _LAPSED}
    absent |= {name for name in merged.tests if merged.test_of(name) in lapsed}
    # A benchmark says nothing of which tests are gone, nor a run of tests of benchmarks.
    absent = {name for name in absent if name.startswith(BENCHMARKS) == run.is_benchmark}
    if args.prune and (not run.finished or run.cut_short or run.exit_status not in (0, 1)):
        raise BenchFault(
            f"{run.label.capitalize()} did not finish, so it cannot tell which tests are gone.",
            hint="Leave out --prune, or choose another run.",
        )
    if args.prune:
        merged = replace(merged, tests={n: e for n, e in merged.tests.items() if n not in absent})
    write_baseline(args.out, merged)
    print(one_line(f"Wrote {counted(len(fresh.tests), 'result')} of {run.label} to {args.out}."))
    if not (run.is_plain or run.is_benchmark):
        _accept(history.path, run, {*fresh.tests, *(lapsed if args.prune else ())}, args.prune)
    if unprofiled := sum(not reference.operators for reference in fresh.tests.values()):
        print(
            f"Without per-operator counts, so that a regression cannot name operators: "
            f"{unprofiled:,}. Record the run with --hil-profile (board.run: profile=True)."
        )
    if not args.test:
        if left_out := sum(result.name not in fresh.tests for result in results):
            print(f"Not taken, for want of a pass with a valid count: {left_out:,}.")
        if absent:
            fate = "dropped" if args.prune else "kept (--prune drops them)"
            print(f"Not in this run, and {fate}: {len(absent):,}.")
    return 0


def _accept(database: Path, run: RunRecord, names: Collection[str], prune: bool) -> None:
    """Tells the later runs that have no baseline."""
    from harness.record import History, accept_figures, accept_losses

    if not os.access(database, os.W_OK):
        print(f"{database} is read-only, so runs without --baseline keep their references.")
        return
    with History(database, write=True) as history:
        accept_figures(history, run, names)
        later = "Nights" if run.is_night else "Gated runs other than nights"
        print(f"{later} that have no --baseline now compare with these results too.")
        if prune and run.is_night and (given_up := accept_losses(history, run)):
            print(f"Results of earlier nights that later ones will not miss: {len(given_up):,}.")
