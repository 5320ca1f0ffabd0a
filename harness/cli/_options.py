"""The options of every command that uses a board."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.run import Board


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
    from harness.run import open_board

    return open_board(
        args.board,
        lab=args.lab,
        embed=args.embed,
        sanitize=args.sanitize,
        weights=args.weights or "sram",
        cached_pools=args.cached_pools,
    )
