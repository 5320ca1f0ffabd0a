"""`et-hil run`."""

from __future__ import annotations

import argparse
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

from harness._system import OutFolder
from harness._text import counted
from harness.cli._options import (
    MODEL_HELP,
    add_board_arguments,
    add_request_arguments,
    board_from,
    request_from,
)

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
    from harness.program import TensorSpec, adapted_by, is_compiled, load_sample
    from harness.verdict import caveats, check_bundled

    with board_from(args) as board:
        request = request_from(args, args.program, board.benches[0].type)
        program, has_inputs = request.program, bool(args.input or args.shape)
        if program.bundled_cases and not has_inputs:
            verdicts = check_bundled(board, program, failures=args.out)
            for verdict in verdicts:
                verdict.raise_on_mismatch()
            print(f"All {len(program.bundled_cases)} bundled cases pass on {board.name}.")
            for line in (line for verdict in verdicts for line in caveats(verdict)):
                print(line)
            return 0
        method = program.method(args.method)
        takes_tensors = any(isinstance(method.values[i], TensorSpec) for i in method.inputs)
        takes_none = is_compiled(args.program) and not (has_inputs or takes_tensors)
        sample = load_sample([], program, args.method) if takes_none else request.samples[0]
        if args.out:
            OutFolder(args.out).require_free(map(_file_name, range(len(method.outputs))))
        run = board.run(
            program, sample, repeat=args.repeat, profile=args.profile, method=args.method
        )
    _print(run)
    if program.fallback_operators and (share := run.accelerated_time) is not None:
        print(f"{share:.0%} of the time is accelerated.")
    if program.adaptations:
        print(adapted_by(program.adaptations))
    if args.out:
        _save(run.outputs, OutFolder(args.out))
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


def _file_name(output: int) -> str:
    return f"output{output}.npy"


def _save(outputs: tuple[Array, ...], folder: OutFolder) -> None:
    import numpy as np

    files = {}
    for number, output in enumerate(outputs):
        # .npy cannot name bfloat16 or float8, and float32 holds each of their values.
        known, content = hasattr(np, output.dtype.name), io.BytesIO()
        np.save(content, output if known else output.astype(np.float32))
        files[_file_name(number)] = content.getvalue()
    earlier = [name for name in folder.own() if re.fullmatch(r"output\d+\.npy", name)]
    folder.write(files, remove=earlier)
    print(f"Wrote {counted(len(outputs), 'output')} to {folder.path}.")
