"""`et-hil replay`."""

from __future__ import annotations

import argparse
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from harness._text import counted
from harness.cli._fuzz import refusing
from harness.cli._options import add_board_arguments, board_from
from harness.errors import BenchFault

if TYPE_CHECKING:
    from harness.run import GdbSession
    from harness.verdict import Verdict

_GDBS = ("gdb-multiarch", "arm-none-eabi-gdb")
HELP = "run a failure folder's check or an exported application again, without the model's source"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, help="the folder that a failing test named, or an export"
    )
    parser.add_argument("--out", type=Path, help="keep a new failure folder under this one")
    further = parser.add_mutually_exclusive_group().add_argument
    further("--gdb", action="store_true", help="stop in the kernel at fault, and wait for GDB")
    further(
        "--shrink",
        action="store_true",
        help="write the smallest part of the model that still fails as a test, in the folder "
        "or in --out",
    )
    further(
        "--dump-tensors",
        type=Path,
        metavar="OUT",
        help="write each intermediate of the board and of the reference, under its layer's name",
    )
    further(
        "--outputs",
        nargs="+",
        type=Path,
        metavar="CAPTURED",
        help="judge what other firmware returned for an export's vectors: raw, .npy or a folder",
    )
    parser.add_argument(
        "--sample",
        type=int,
        metavar="N",
        help="the sample to dump (default: the one that fails), or the only vector that was "
        "captured",
    )
    add_board_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from harness.export import is_exported
    from harness.program import has_kept_model
    from harness.verdict import dump_tensors, has_program, replay, replay_under_gdb

    args.folder = args.folder.expanduser()
    # Building an export runs its CMakeLists.txt, which a failure folder must never get to.
    is_failure = has_program(args.folder) or has_kept_model(args.folder)
    if args.outputs and is_failure:
        raise BenchFault(
            f"{args.folder} is a failure folder, and --outputs is for an export.",
            hint="Give the folder that `et-hil export` wrote.",
        )
    if args.outputs or (not is_failure and not args.shrink and is_exported(args.folder)):
        return _replay_export(args)
    if args.sample is not None and not args.dump_tensors:
        raise BenchFault("--sample says which sample to dump.", hint="Give --dump-tensors OUT too.")
    if args.shrink:
        return _shrink(args)
    how = {"failures": args.out, "weights": args.weights}
    with board_from(args) as board:
        if args.gdb:
            verdict = replay_under_gdb(board, args.folder, _say_how_to_attach, **how)
        elif out := args.dump_tensors:
            verdict = dump_tensors(board, args.folder, out, print, sample=args.sample, **how)
        else:
            verdict = replay(board, args.folder, **how)
    verdict.raise_on_mismatch()
    _print_pass(verdict, board.name)
    return 0


def _print_pass(verdict: Verdict, where: str) -> None:
    from harness.verdict import caveats

    passed = "Passed weakly" if caveats(verdict) else "Passed"
    error = f"largest error {verdict.largest_error:.3g} {verdict.error_unit}"
    print(f"{passed} on {where}: {error}.", *caveats(verdict), sep="\n")


def _shrink(args: argparse.Namespace) -> int:
    from harness.flows import load_conftest
    from harness.fuzz import shrink

    # The project's conftest.py may have the flow. One inside the folder is not the project's.
    if not (Path.cwd() / "tests").is_relative_to(args.folder.resolve()):
        load_conftest(Path.cwd())
    with refusing(), board_from(args) as board:
        finding = shrink(board, args.folder, args.out, weights=args.weights)
    if finding is None:
        raise BenchFault(
            f"The failure cannot be reproduced from the folder's model on {board.name}, so "
            "nothing was shrunk.",
            hint="Give the board that it failed on, in the project that has its flow. Without "
            "--shrink, the folder repeats the failure of its program.",
        )
    print(finding.message, file=sys.stderr)
    print(f"It fails with {counted(finding.operators, 'operator')}: {finding.test}")
    print(f"For a report upstream, with only PyTorch and ExecuTorch: {finding.script}")
    return 1


def _replay_export(args: argparse.Namespace) -> int:
    from harness.export import judge_outputs, run_exported

    if args.outputs:
        verdict = judge_outputs(args.folder, args.outputs, sample=args.sample)
        verdict.raise_on_mismatch()
        which = "every vector" if args.sample is None else f"vector {args.sample}"
        _print_pass(verdict, which)
        return 0
    if args.gdb or args.dump_tensors or args.sample is not None:
        raise BenchFault(
            f"{args.folder} is an export, and those options are for a failure folder.",
            hint="Give --board to run it, or --outputs to judge other firmware.",
        )
    with board_from(args) as board:
        print(run_exported(board, args.folder))
    return 0


def _say_how_to_attach(session: GdbSession) -> None:
    gdb = next(filter(shutil.which, _GDBS), _GDBS[0])
    attach = [gdb, str(session.elf), "-ex", f"target extended-remote localhost:{session.port}"]
    print(
        f"Stopped in {session.function}, for {session.instruction}.",
        "In another terminal, run:",
        f"  {shlex.join(attach)}",
        "This command ends, and resets the board, when GDB leaves or on Ctrl-C.",
        sep="\n",
        flush=True,
    )
