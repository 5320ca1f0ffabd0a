"""`et-hil compare`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from harness.cli._results import RUN_NAMES, add_history_arguments, review_against
from harness.errors import BenchFault

HELP = "give the latest verdict, or say what moved between two runs; exit with 1 if it is bad"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "before",
        nargs="?",
        help=f"{RUN_NAMES} (default: what the run was gated on, or else each test's last result)",
    )
    parser.add_argument(
        "after", nargs="?", help="the later run, by its number, date or commit (default: latest)"
    )
    add_history_arguments(parser)
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="compare one run with this file instead"
    )
    parser.add_argument(
        "--format", choices=("text", "markdown"), default="text", help="default: text"
    )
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
    from harness import record
    from harness._text import one_line

    if args.baseline and args.after:
        raise BenchFault("--baseline takes the place of one run.", hint="Name one run at most.")
    native = args.gate_native
    with record.History(args.results) as history:
        if args.baseline:
            run = history.find(args.before or "latest", args.board)
            reviews = [review_against(history, run, args.baseline, gate_native=native)]
        elif args.before:
            run = history.find(args.after or "latest", args.board)
            before = history.find(args.before, args.board)
            reviews = [record.compare_runs(history, before, run, gate_native=native)]
        else:
            run = history.find("latest", args.board)
            runs = [run] if args.board else history.runs_of_night(run)
            reviews = [record.review_of(history, each, gate_native=native) for each in runs]
    reviews = [replace(each, is_alone=bool(args.board)) for each in reviews]
    reviews.sort(key=lambda each: each.is_good)
    if args.format == "markdown":
        print(record.night_as_markdown(reviews))
    else:
        for found in reviews:
            print(one_line(f"This is {found.run.label} on {found.run.board}."))
            print(
                record.as_text(found),
                *map(one_line, record.edits_in(found)),
                *record.advice(found),
                sep="\n",
            )
        print(f"{reviews[0].verdict}.")
    return 0 if reviews[0].is_good else 1
