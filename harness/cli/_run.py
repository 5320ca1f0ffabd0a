"""`et-hil run`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli._options import add_board_arguments, board_from
from harness.errors import BenchFault

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Run

HELP = "run a .pte made elsewhere and write its outputs, or check a bundled program"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, metavar="MODEL.pte")
    parser.add_argument(
        "--input",
        type=Path,
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help=".npy, .npz, .pt or raw .bin, in the order of the method's tensor inputs",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="write output0.npy, and so on")
    parser.add_argument("--method", help="default: forward")
    parser.add_argument("--repeat", type=int, default=1, help="timed repetitions (default: 1)")
    parser.add_argument("--profile", action="store_true", help="also count each operator")
    add_board_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from harness.program import load_sample, read_program
    from harness.verdict import check_bundled

    program = read_program(args.program)
    sample = load_sample(args.input, program, args.method) if args.input else None
    with board_from(args) as board:
        if program.bundled_cases and not args.input:
            for verdict in check_bundled(board, program, failures=args.out):
                verdict.raise_on_mismatch()
            print(f"All {len(program.bundled_cases)} bundled cases pass on {board.name}.")
            return 0
        sample = sample or load_sample([], program, args.method)
        run = board.run(
            program, sample, repeat=args.repeat, profile=args.profile, method=args.method
        )
    _print(run)
    if args.out:
        _save(run.outputs, args.out.expanduser())
    return 0


def _print(run: Run) -> None:
    import statistics

    from harness._text import format_table

    for number, (name, output) in enumerate(run.named_outputs.items()):
        own = "" if name == f"output{number}" else f" ({name})"
        print(f"output{number}{own}: {output.dtype}{list(output.shape)}")
    of_many = f" (median of {len(run.ticks)})" if len(run.ticks) > 1 else ""
    invalid = "" if run.ticks_valid else " INVALID: the board's two clocks disagree"
    print(f"{run.board}: {statistics.median_low(run.ticks):,} {run.unit}{of_many}{invalid}")
    print("memory: " + ", ".join(f"{pool} {size:,} B" for pool, size in run.memory.items()))
    if run.ops:
        rows = [(op.index, op.name, op.engine, f"{op.ticks:,}") for op in run.ops]
        print(format_table(["#", "operator", "engine", run.unit], rows, right=(0, 3), rule=True))


def _save(outputs: tuple[Array, ...], folder: Path) -> None:
    import numpy as np

    try:
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.glob("output*.npy"):
            if earlier.stem.removeprefix("output").isdecimal():
                earlier.unlink()
        for number, output in enumerate(outputs):
            # .npy cannot name bfloat16 or float8, and float32 holds each of their values.
            known = hasattr(np, output.dtype.name)
            np.save(folder / f"output{number}.npy", output if known else output.astype(np.float32))
    except OSError as error:
        raise BenchFault(
            f"The outputs cannot be written to {folder}: {error.strerror}.",
            hint="Give --out a folder that you can write to.",
        ) from error
    print(f"Wrote {len(outputs)} output{'s' * (len(outputs) != 1)} to {folder}.")
