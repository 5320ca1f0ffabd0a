"""The request that a command line makes."""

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

MODEL_HELP = "FILE.py:NAME, MODULE:NAME, a .pt2, a .pte, or a case of the zoo or the catalogue"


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
