"""Checks sound kernels: the zoo on many seeds, and the catalogue at other scales and in halves.

Run from the checkout: python -m benchmarks.false_alarms --board qemu-m33
"""

from __future__ import annotations

import argparse
import warnings
from collections import Counter

import torch

from harness import ModelFailure
from harness.models import catalogue, zoo
from harness.models._case import Case
from harness.program import compile_model
from harness.run import Board, open_board
from harness.verdict import WeakReferenceWarning, check
from tests.support import known_bugs


def _has_known_bug(case: Case, flow: str, board: Board) -> bool:
    return bool(known_bugs.mark_for(f"test_operator[{flow}-{case.name}]", board))


def networks(board: Board, flow: str, args: argparse.Namespace) -> None:
    for case in zoo.cases():
        model, example = case.build()
        calibration = [example, *case.samples(7)]
        program = compile_model(model, example, flow=flow, calibration=calibration)
        seeds = range(1, args.seeds + 1)
        verdicts = [check(board, program, case.samples(1, seed)) for seed in seeds]
        failed = [verdict for verdict in verdicts if not verdict.passed]
        print(
            f"{flow} {case.name}: {len(failed)} of {len(verdicts)} failed, "
            f"{sum(verdict.drifted for verdict in verdicts)} drifted; largest error "
            f"{max(v.largest_error for v in verdicts):.3g} {verdicts[0].error_unit}, "
            f"lowering {max(v.metrics.get('lowering_steps', 0) for v in verdicts):g} steps",
            *(verdict.explanation for verdict in failed[:1]),
            sep="\n",
            flush=True,
        )


def scaled(board: Board, flow: str, args: argparse.Namespace) -> None:
    """The catalogue, less its known bugs, with inputs far smaller and far larger than usual."""
    board.expect_sweep()
    for factor in args.factor or (1e-3, 3e4):
        outcomes: Counter[str] = Counter()
        for case in catalogue.cases():
            if _has_known_bug(case, flow, board):
                continue
            model, example = case.build()
            samples = [
                tuple(x * factor if x.is_floating_point() else x for x in sample)
                for sample in (example, *case.samples(1))
            ]
            try:
                verdict = check(board, compile_model(model, samples, flow=flow), samples)
                verdict.raise_on_mismatch()
                outcomes["drifted" if verdict.drifted else "passed"] += 1
            except ModelFailure as error:
                outcomes[error.cause.kind] += 1
                print(f"{flow} {case.name} times {factor:g}: {error}\n", flush=True)
        print(f"{flow} times {factor:g}: {dict(outcomes)}", flush=True)


def halves(board: Board, flow: str, args: argparse.Namespace) -> None:
    """The catalogue in float16 and bfloat16. Failures are counted by their cause."""
    board.expect_sweep()
    for dtype in (torch.float16, torch.bfloat16) if flow == "float" else ():
        outcomes: Counter[str] = Counter()
        for case in catalogue.cases():
            # The portable convolution sums in half precision, and would hide what follows it.
            is_known = case.name.endswith("after-conv")
            if is_known or _has_known_bug(case, flow, board):
                continue
            model, example = case.build()
            samples = [
                tuple(x.to(dtype) if x.is_floating_point() else x for x in sample)
                for sample in (example, *case.samples(1))
            ]
            try:
                check(board, compile_model(model.to(dtype), samples), samples).raise_on_mismatch()
                outcomes["passed"] += 1
            except ModelFailure as error:
                outcomes[error.cause.summary] += 1
                if not error.cause.known_bug:
                    print(f"{dtype} {case.name}: {error}\n", flush=True)
        print(f"{dtype}: {dict(outcomes)}", flush=True)


def main() -> None:
    parts = {"networks": networks, "scaled": scaled, "halves": halves}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", default="native")
    parser.add_argument("--flow", action="append", help="default: each flow of the board")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--factor", type=float, action="append", help="default: 1e-3 and 3e4")
    args = parser.parse_args()
    warnings.simplefilter("ignore", WeakReferenceWarning)
    with open_board(args.board) as board:
        for name in [args.only] if args.only else parts:
            for flow in args.flow or board.flows:
                parts[name](board, flow, args)


if __name__ == "__main__":
    main()
