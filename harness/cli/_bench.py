"""`et-hil bench`."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli._options import add_board_arguments, board_from
from harness.cli._results import add_results_argument
from harness.errors import ModelFailure

if TYPE_CHECKING:
    from harness.bench import Measurement, Subject

HELP = "time operators or models over shapes and flows, side by side"

# Each worker holds torch and ExecuTorch, about half a gigabyte.
_MOST_WORKERS_BY_DEFAULT = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "subjects",
        nargs="*",
        metavar="SUBJECT",
        help="a case, operator or wildcard of the catalogue or zoo; quick (the default), "
        "catalogue or zoo; a .pte or .bpte; or FILE.py:NAME or MODULE:NAME for your own model",
    )
    add("--list", action="store_true", help="print the names of the cases, and measure nothing")
    add("--flow", action="append", help="may be repeated (default: each flow of the board)")
    add(
        "--shape",
        action="append",
        type=_shapes,
        help="such as 1x8x16x16, or 1x8,8x4 for two inputs; repeat it for a sweep",
    )
    add("--input", action="append", metavar="FILE", help="inputs in order: .npy, .npz or .pt")
    add("--expected", action="append", metavar="FILE", help="the outputs for --input, in order")
    add("--repeat", type=int, default=10, metavar="N", help="timed calls (default: 10)")
    add("--warmup", type=int, default=1, metavar="N", help="calls before those (default: 1)")
    add("--atol", type=float, help="for checking float outputs (default: by dtype)")
    add("--rtol", type=float, help="likewise")
    add("--lsb", type=float, default=1, help="for checking quantized outputs (default: 1)")
    add(
        "--workers",
        type=int,
        default=min(os.cpu_count() or 1, _MOST_WORKERS_BY_DEFAULT),
        metavar="N",
        help=f"processes that compile (default: one a core, up to {_MOST_WORKERS_BY_DEFAULT})",
    )
    add("--operators", action="store_true", help="also print the count of every instruction")
    add("--etdump", action="store_true", help="also write an ETDump and ETRecord for each")
    add("--out", type=Path, metavar="DIR", help="default: a new folder in --results, under bench/")
    add_results_argument(parser)
    add_board_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from harness import bench
    from harness.bench._files import dated_folder, writing_in
    from harness.verdict import Tolerance

    if args.list:
        print(*(s.name for s in bench.subjects_named(args.subjects or ["*"])), sep="\n")
        return 0
    tolerance = Tolerance(args.atol, args.rtol, args.lsb)
    subjects = _subjects(args)
    out = args.out or dated_folder(args.results)
    done: list[Measurement] = []
    try:
        with board_from(args) as board:
            with writing_in(out):
                pass  # A folder that cannot be made is reported before the sweep, not after it.
            bench.sweep(
                board,
                subjects,
                flows=[flow for listed in args.flow or () for flow in listed.split(",")],
                repeat=args.repeat,
                warmup=args.warmup,
                workers=args.workers,
                tolerance=tolerance,
                failures=out / "failures",
                inspector=out / "inspector" if args.etdump else None,
                on_outcome=lambda outcome: done.append(outcome.measurement),
            )
    finally:
        if done:  # Also after a bench fault or an interrupt.
            timed = [m for m in done if m.total and args.operators]
            print(*map(bench.operator_table, timed), bench.table(done), sep="\n\n")
            bench.write_results(done, out)
            print(f"\nResults: {out}")
    statuses = {measurement.status for measurement in done}
    if "invalid" in statuses:
        return 2
    return 1 if statuses & {"mismatch", "failed"} or statuses == {"unsupported"} else 0


def _shapes(text: str) -> tuple[tuple[int, ...], ...]:
    shapes = [shape.strip().lower() for shape in text.split(",")]
    if not all(re.fullmatch(r"\d+(x\d+)*", shape) for shape in shapes):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1x8x16x16, or 1x8,8x4")
    if len(shapes) > 1 and all(shape.isdecimal() for shape in shapes):
        raise argparse.ArgumentTypeError(
            f"write {'x'.join(shapes)} for one input; a comma separates inputs"
        )
    return tuple(tuple(map(int, shape.split("x"))) for shape in shapes)


def _subjects(args: argparse.Namespace) -> list[Subject]:
    from harness.bench import subjects_named, subjects_of
    from harness.bench._user_model import load_model
    from harness.program import load_inputs, to_torch

    inputs, expected = (
        tuple(array for path in paths for array in load_inputs(path)) if paths else None
        for paths in (args.input, args.expected)
    )
    subjects, names = [], []
    for text in args.subjects or ["quick"]:
        if text.lower().endswith((".pte", ".bpte")):
            subjects += subjects_of(text, inputs, shapes=args.shape, expected=expected)
        elif ":" in text or text.endswith(".py"):
            model, example = load_model(text)
            given = example if inputs is None else tuple(map(to_torch, inputs))
            name = text.rpartition(":")[2]
            subjects += subjects_of(model, given, shapes=args.shape, expected=expected, name=name)
        else:
            names.append(text)
    if names and (inputs or expected):
        raise ModelFailure(
            f"--input and --expected do not apply to {names[0]}, which has inputs of its own.",
            hint="Use --shape for other sizes.",
        )
    return subjects + (subjects_named(names, shapes=args.shape) if names else [])
