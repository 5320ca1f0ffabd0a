"""`et-hil export`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness._options import add_flags, from_flags
from harness._text import counted, error_text, one_line
from harness.cli._options import (
    MODEL_HELP,
    add_board_arguments,
    add_request_arguments,
    add_weights_argument,
    request_from,
)
from harness.cli._results import add_results_argument
from harness.errors import BenchFault

if TYPE_CHECKING:
    from harness.lab import Lab
    from harness.program import Program
    from harness.run import Board
    from harness.size import Budgets
    from harness.verdict import Verdict

HELP = (
    "check a model on a board, and write it as a C++ library, with test vectors and an application"
)

_OWN_CODE = ("extra_sources", "include_dirs", "definitions", "compile_options", "libraries")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from harness.size import Budgets
    from harness.verdict import ElementBounds

    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--run", action="store_true", help="build and flash the application, and read its verdict")
    add(
        "--overwrite",
        action="store_true",
        help="rename your files that are in the way to NAME.orig",
    )
    add("--data", help="the samples to check, and to calibrate on, as for evaluate")
    add(
        "--vectors",
        type=int,
        metavar="N",
        help="how many samples become test vectors (default: what fits 16 KiB)",
    )
    add_request_arguments(parser)
    for options in (Budgets, ElementBounds):
        add_flags(parser, options)
    add_weights_argument(parser)
    add_results_argument(parser)
    add_board_arguments(parser, embed=False)


def execute(args: argparse.Namespace) -> int:
    from harness.export import ExportFolder, export, run_exported
    from harness.lab import load_lab
    from harness.program import adapted_by
    from harness.size import Budgets
    from harness.verdict import Adviser, ElementBounds, Tolerance

    lab, budgets = load_lab(args.lab), Budgets(**from_flags(args, Budgets))
    target = lab.benches(args.board)[0]
    ExportFolder(args.out, overwrite=args.overwrite).require_room()
    with redirect_stdout(sys.stderr):  # What the user's code prints is no part of the result.
        request = request_from(args, args.model, target.type)
        if args.data:
            request = request.with_data(args.data)
        program = request.program
    tolerance = Tolerance(**from_flags(args, ElementBounds))
    with (
        _measuring_board(args, lab, program, budgets) as board,
        (adviser := Adviser(board, request, tolerance)).advising(),
    ):
        done = export(
            board,
            program,
            request.samples,
            args.out,
            name=args.name,
            method=args.method,
            stream=request,
            tolerance=tolerance,
            budgets=budgets,
            vectors=args.vectors,
            target=target,
            overwrite=args.overwrite,
            failures=args.results / "failures",
        )
        error = error_text(done.verdict.largest_error, done.verdict.error_unit)
        passed = "passed weakly" if done.verdict.warnings or done.verdict.unchecked else "passed"
        print(
            f"{one_line(program.name)} ({program.flow}) {passed} on {board.name} with "
            f"{counted(len(request.samples), 'sample')}: largest error {error}.",
            *_cost_of_quantization(args, done.verdict),
            *done.budgets,
            *done.notes,
            *filter(None, [adapted_by(program.adaptations), adviser.on_slowness(done.verdict)]),
            f"Wrote the library {done.library} and its application for {target.type.name}, with "
            f"{counted(done.vectors, 'test vector')}, to {args.out}.",
            sep="\n",
        )
        if args.run:
            print(run_exported(board, args.out))
    return 0


def _cost_of_quantization(args: argparse.Namespace, verdict: Verdict) -> Iterator[str]:
    if (snr := verdict.metrics.get("float_snr_db")) is not None:
        yield f"Its SNR against the float model is {snr:.1f} dB on those samples."
        if args.shape and not (args.data or args.calibration):
            yield "It was calibrated on the random inputs of --shape. For a product, give --data."


def _measuring_board(
    args: argparse.Namespace, lab: Lab, program: Program, budgets: Budgets
) -> Board:
    """Picks the board that checks and measures.

    Without the real board, an emulator of its CPU runs the same libraries in the same memory.
    """
    from harness.lab import board_types
    from harness.run import Board, product_placement

    benches, weights, cached_pools = lab.benches(args.board), args.weights or "sram", False
    if (budgets.max_count or budgets.max_ms) and benches[0].type.unit == "cycles":
        # Cycles depend on where things lie, and the budget is the application's.
        placement = product_placement(benches[0].type, program)
        weights, cached_pools = placement.weights, placement.cached_pools
    try:
        board = Board(benches, weights=weights, cached_pools=cached_pools)
        board.require_attached()
    except BenchFault as error:
        others = (lab.default_bench(folder) for folder in board_types().values())
        alike = [each for each in others if each.type.cpu == benches[0].type.cpu]
        emulators = [each for each in alike if each.emulated_here]
        if args.run or program.delegates or benches[0].emulated_here or not emulators:
            raise
        emulator = replace(emulators[0], **{key: getattr(benches[0], key) for key in _OWN_CODE})
        reason = error.message.splitlines()[0]
        print(f"{reason}\nIt is checked and measured on {emulator.name} instead.", file=sys.stderr)
        return Board([emulator], weights=args.weights or "sram")
    return board
