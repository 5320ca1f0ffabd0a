"""`et-hil compare`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from harness.cli._results import RUN_NAMES, add_history_arguments
from harness.errors import BenchFault

HELP = "say what moved between two runs, and why; exit with 1 if anything got worse"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "before",
        nargs="?",
        help=f"{RUN_NAMES} (default: the run before the other, on the same board)",
    )
    parser.add_argument("after", nargs="?", help="likewise (default: latest)")
    add_history_arguments(parser)
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="compare one run with this file instead"
    )
    parser.add_argument("--format", choices=("text", "markdown"), default="text")
    parser.add_argument(
        "--markdown",
        dest="format",
        action="store_const",
        const="markdown",
        help="short for --format markdown",
    )
    parser.add_argument(
        "--gate-native", action="store_true", help="compare the native board's noisy times too"
    )


def execute(args: argparse.Namespace) -> int:
    from harness._text import one_line
    from harness.record import History, as_markdown, as_text, compare_runs, read_baseline, review

    if args.baseline and args.after:
        raise BenchFault("--baseline takes the place of one run.", hint="Name one run at most.")
    with History(args.results) as history:
        if args.baseline:
            run = history.find(args.before or "latest", args.board)
            found = review(history, run, read_baseline(args.baseline), gate_native=args.gate_native)
            found = replace(found, against=f"the baseline {args.baseline}")
        else:
            run = history.find(args.after or "latest", args.board)
            before = history.find(args.before or "previous", args.board)
            found = compare_runs(history, before, run, gate_native=args.gate_native)
    if args.format == "markdown":
        print(as_markdown(found))
    else:
        print(one_line(f"This is {run.label} on {run.board}."), as_text(found), sep="\n")
    broken = any(how and how.reference for _, how in found.tests("failed"))
    return int(bool(found.outcomes["regressed"]) or broken)
