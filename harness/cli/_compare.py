"""`et-hil compare`."""

from __future__ import annotations

import argparse
from pathlib import Path

from harness.cli._results import RUN_NAMES, add_history_arguments
from harness.errors import BenchFault

HELP = "give the verdict on the latest run, or say what moved between two; exit with 1 if it is bad"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "before",
        nargs="?",
        help=f"{RUN_NAMES} (default: what the run was gated on, or else each test's last result)",
    )
    parser.add_argument("after", nargs="?", help="likewise (default: latest)")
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
    with record.History(args.results) as history:
        if args.baseline:
            run = history.find(args.before or "latest", args.board)
            baseline, against = record.read_baseline(args.baseline), f"the baseline {args.baseline}"
            found = record.review(
                history,
                run,
                baseline,
                against=against,
                gate_native=args.gate_native,
                baseline_file=str(args.baseline),
            )
        elif args.before:
            run = history.find(args.after or "latest", args.board)
            before = history.find(args.before, args.board)
            found = record.compare_runs(history, before, run, gate_native=args.gate_native)
        else:
            run = history.find("latest", args.board)
            found = record.review_of(history, run, gate_native=args.gate_native)
    if args.format == "markdown":
        print(record.as_markdown(found))
    else:
        print(one_line(f"This is {run.label} on {run.board}."), record.as_text(found), sep="\n")
        print(*record.advice(found), f"{found.verdict}.", sep="\n")
    return int(bool(found.troubles()))
