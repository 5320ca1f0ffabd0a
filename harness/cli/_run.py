"""`et-hil run`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli._options import add_board_arguments, board_from
from harness.cli._request import MODEL_HELP, add_request_arguments, request_from
from harness.errors import BenchFault

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Run

HELP = "run a model or a .pte and write its outputs, or check a bundled program"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", metavar="MODEL", help=MODEL_HELP)
    add_request_arguments(parser, nargs="+")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write output0.npy, and so on")
    parser.add_argument("--repeat", type=int, default=1, help="timed repetitions (default: 1)")
    parser.add_argument("--profile", action="store_true", help="also count each operator")
    add_board_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from harness.program import is_compiled, load_sample
    from harness.verdict import check_bundled

    with board_from(args) as board:
        request = request_from(args, args.program, board.benches[0].type)
        program, has_inputs = request.program, bool(args.input or args.shape)
        if program.bundled_cases and not has_inputs:
            for verdict in check_bundled(board, program, failures=args.out):
                verdict.raise_on_mismatch()
            print(f"All {len(program.bundled_cases)} bundled cases pass on {board.name}.")
            return 0
        takes_none = is_compiled(args.program) and not has_inputs
        sample = load_sample([], program, args.method) if takes_none else request.samples[0]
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
