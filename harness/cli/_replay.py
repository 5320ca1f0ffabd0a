"""`et-hil replay`."""

from __future__ import annotations

import argparse
from pathlib import Path

from harness.cli._options import add_board_arguments, board_from

HELP = "run a failure folder's check again, without the model's source"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="the folder that a failing test named")
    parser.add_argument("--out", type=Path, help="keep a new failure folder under this one")
    add_board_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from harness.verdict import replay

    with board_from(args) as board:
        verdict = replay(board, args.folder, failures=args.out)
    verdict.raise_on_mismatch()
    print(
        f"Passed on {board.name}: largest error {verdict.largest_error:.3g} {verdict.error_unit}."
    )
    return 0
