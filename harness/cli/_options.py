"""The options that commands share, and the board and the request that they make."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Container
from typing import TYPE_CHECKING, Any

from harness._options import add_flags, from_flags
from harness.errors import BenchFault, ModelFailure
from harness.flows import find_flow

if TYPE_CHECKING:
    from harness.lab import BoardType
    from harness.program import Request
    from harness.run import Board

MODEL_HELP = "FILE.py:NAME, MODULE:NAME, a .pt2, a .pte, or a case of the zoo or the catalogue"


def add_board_arguments(parser: argparse.ArgumentParser, *, embed: bool = True) -> None:
    parser.add_argument(
        "--board",
        default="native",
        help="native (default), qemu-m33, rt700, a name from the lab file, or a board's folder",
    )
    parser.add_argument("--lab", metavar="FILE", help="the lab file")
    parser.add_argument(
        "--cache",
        action="store_true",
        help="keep programs and references for later runs. Use it only if nothing patches the "
        "compiler in memory",
    )
    if embed:
        parser.add_argument("--embed", action="store_true", help="build the program into the image")
        parser.add_argument(
            "--sanitize",
            action="store_true",
            help="check on every sample, and not only on a few, that each instruction keeps to "
            "its memory",
        )
        add_weights_argument(parser)
        parser.add_argument(
            "--cached-pools", action="store_true", help="let the core cache the pools"
        )


def add_weights_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        choices=("sram", "flash"),
        type=str.casefold,
        help="run the program from the program pool, or in place from flash",
    )


def board_from(args: argparse.Namespace) -> Board:
    from harness.lab import load_lab
    from harness.run import Board

    board = Board(
        load_lab(args.lab).benches(args.board),
        embed=args.embed,
        sanitize=args.sanitize,
        weights=args.weights or "sram",
        cached_pools=args.cached_pools,
    )
    board.get_ready()
    return board


def add_request_arguments(
    parser: argparse.ArgumentParser, *, but: Container[str] = (), nargs: str | int = 1
) -> None:
    from harness.program import ModelAndInputs

    parser.add_argument(
        "--input",
        action="extend",
        nargs=nargs,
        metavar="FILE",
        help="inputs by name or in order: .npy, .npz or .pt, or raw .bin for a .pte",
    )
    add_flags(parser, ModelAndInputs, but)


def request_from(args: argparse.Namespace, model: Any, board: BoardType) -> Request:
    from harness.program import ModelAndInputs, Request

    if args.input and getattr(args, "shape", None):
        raise ModelFailure(
            "--shape makes random inputs, so those of --input would not be used.",
            hint="Give one of the two.",
        )
    return Request(
        model,
        args.input,
        board=board,
        weights=getattr(args, "weights", None) or "sram",
        default_flow=default_flow(args, model, board),
        **from_flags(args, ModelAndInputs),
    )


def default_flow(args: argparse.Namespace, model: Any, board: BoardType) -> str:
    """A board lists its flows from the plainest to the one that a product would ship."""
    from harness.program import is_compiled

    needed = not args.flow and not is_compiled(model)
    for flow in map(find_flow, reversed(board.flows[1:])) if needed else ():
        try:
            flow.backend.compiler(flow.options)
        except BenchFault as error:
            print(f"Not in the {flow} flow: {error.message}", file=sys.stderr)
        else:
            return flow.name
    return board.flows[0]
