"""`et-hil render`."""

from __future__ import annotations

import argparse
from pathlib import Path

from harness.cli._options import (
    MODEL_HELP,
    add_board_arguments,
    add_request_arguments,
    request_from,
)

HELP = "write a board's firmware project, to read, build or debug by hand"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "programs",
        nargs="*",
        metavar="MODEL",
        help=f"link the kernels of these (default: those of common networks). Each is {MODEL_HELP}",
    )
    add_request_arguments(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder to write"
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="rename your files that are in the way to NAME.orig",
    )
    parser.add_argument("--embed", action="store_true", help="build the program into the image")
    add_board_arguments(parser, embed=False)


def execute(args: argparse.Namespace) -> int:
    from harness.errors import ModelFailure
    from harness.image import render_project
    from harness.lab import load_lab

    bench = load_lab(args.lab).benches(args.board)[0]
    programs = [request_from(args, model, bench.type).program for model in args.programs]
    if args.embed and len(programs) != 1:
        raise ModelFailure("--embed needs exactly one program.", hint="Name its .pte file.")
    set_aside = render_project(
        bench,
        args.out.expanduser(),
        operators={name for each in programs for name in each.operators} if programs else None,
        embedded=programs[0].pte if args.embed else b"",
        overwrite=args.overwrite,
    )
    print(f"Wrote the {bench.type.name} project to {args.out}.")
    for path in set_aside:
        print(f"Your version is now {path}.")
    return 0
