"""The options of the commands that read the history."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.record import History, Review, RunRecord

RUN_NAMES = "a number from `et-hil history`, a date, a commit, `latest` or `previous`"


def add_results_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results",
        type=Path,
        default=Path("hil-results"),
        metavar="DIR",
        help="the folder that holds the history (default: hil-results)",
    )


def add_history_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_argument(parser)
    parser.add_argument("--board", help="look only at the runs on this board")


def add_nights_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nights",
        type=_positive,
        default=365,
        metavar="N",
        help="how many runs to look back over (default: 365)",
    )


def review_against(
    history: History, run: RunRecord, baseline: Path, *, gate_native: bool = False
) -> Review:
    """What `--baseline` asks for."""
    from harness.record import read_baseline, review

    return review(
        history,
        run,
        read_baseline(baseline),
        against=f"the baseline {baseline}",
        gate_native=gate_native,
        baseline_file=str(baseline),
    )


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
