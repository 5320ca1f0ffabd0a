"""`et-hil report`."""

from __future__ import annotations

import argparse
from pathlib import Path

from harness.cli._results import RUN_NAMES, add_history_arguments, add_nights_argument

HELP = "write a run and its history as one HTML file that works offline"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_history_arguments(parser)
    parser.add_argument("--run", default="latest", help=f"{RUN_NAMES} (default: latest)")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: report.html in the results folder"
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="default: the baseline the run was gated on, or else the run before it",
    )
    add_nights_argument(parser)


def execute(args: argparse.Namespace) -> int:
    from harness.record import History, read_baseline, write_report

    baseline = read_baseline(args.baseline) if args.baseline else None
    with History(args.results) as history:
        run = history.find(args.run, args.board)
        out = args.out or history.path.with_name("report.html")
        found = write_report(
            out,
            history,
            run,
            baseline=baseline,
            nights=args.nights,
            baseline_file=str(args.baseline or ""),
        )
    print(f"Wrote {out} for {run.label}. {found.verdict}.")
    return 0
