"""`et-hil size`."""

from __future__ import annotations

import argparse
import sys
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace

from harness._options import add_flags, from_flags
from harness.cli._options import (
    MODEL_HELP,
    add_board_arguments,
    add_request_arguments,
    add_weights_argument,
    request_from,
)
from harness.cli._results import add_results_argument

HELP = "tell whether a model fits a board: its memory, flash and operators; needs no board"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from harness.size import Budgets

    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add_request_arguments(parser)
    add_flags(parser, Budgets)
    add_weights_argument(parser)
    add("--no-code", action="store_true", help="do not link the application to count its code")
    add(
        "--run",
        action="store_true",
        help="check it on the board, and measure pools, stack and time",
    )
    add("--json", action="store_true", help="print JSON instead of tables")
    add_results_argument(parser)
    add_board_arguments(parser, embed=False)


def execute(args: argparse.Namespace) -> int:
    from harness.lab import load_lab
    from harness.program import is_compiled
    from harness.run import Board
    from harness.size import Budgets, CodeNotCounted, measure_size

    bench, weights = load_lab(args.lab).benches(args.board)[0], args.weights or "sram"
    budgets, unbuilt = Budgets(**from_flags(args, Budgets)), None
    with (
        redirect_stdout(sys.stderr),  # What the user's code prints is no part of the result.
        Board([bench], weights=weights) if args.run else nullcontext() as board,
    ):
        request = request_from(args, args.model, bench.type)
        is_file = is_compiled(args.model)
        if not is_file:
            # A model of which nothing is delegated has a size too, and its reasons are wanted most.
            request = replace(request, accelerated=request.accelerated or False)
        try:
            size = measure_size(
                request.program,
                bench,
                method=args.method,
                weights=weights,
                code=not args.no_code,
                run_on=board,
                inputs=None if is_file and not (args.input or args.shape) else request.samples,
                budgets=budgets,
                stream=request,
                failures=args.results / "failures",
            )
        except CodeNotCounted as error:
            size, unbuilt = error.size, error
    print(size.to_json() if args.json else size)
    if unbuilt:
        raise unbuilt
    return int(not size.fits or any(each.status == "missed" for each in size.budgets))
