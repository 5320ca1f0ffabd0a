"""Checks the sound zoo on the samples of many seeds, and counts failures and drift.

Run from the checkout: python -m benchmarks.false_alarms --board qemu-m33
"""

from __future__ import annotations

import argparse

from harness.models import zoo
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", default="native")
    parser.add_argument("--flow", action="append", help="default: each flow of the board")
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    with open_board(args.board) as board:
        for flow in args.flow or board.flows:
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


if __name__ == "__main__":
    main()
