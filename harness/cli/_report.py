"""`et-hil report`."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from harness._system import OutFolder
from harness.cli._night_files import REPORT, write_files
from harness.cli._results import (
    RUN_NAMES,
    add_history_arguments,
    add_nights_argument,
    review_against,
)

HELP = "write a run and its history as one HTML file that works offline"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_history_arguments(parser)
    parser.add_argument("--run", help=f"{RUN_NAMES} (default: latest, or its night's bad one)")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the file to write (default: report.html in the results folder)",
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="the baseline to compare with (default: what the run was gated on, or else each "
        "test's last result)",
    )
    add_nights_argument(parser)


def execute(args: argparse.Namespace) -> int:
    from harness.record import History, report_page, review_of

    with History(args.results) as history:
        out = args.out.expanduser() if args.out else history.path.with_name(REPORT)
        folder = OutFolder(out.parent, set_aside=args.out is None)
        folder.require_free([out.name])
        run = history.find(args.run or "latest", args.board)
        if args.baseline:
            found = review_against(history, run, args.baseline)
        elif args.run or args.board:
            found = review_of(history, run)
        else:
            found = review_of(history, history.runs_of_night(run)[0])
        found = replace(found, is_alone=bool(args.board))
        write_files(folder, {out.name: report_page(history, found, args.nights)})
    print(f"Wrote {out} for {found.run.label}. {found.verdict}.")
    return 0
