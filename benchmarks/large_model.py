"""MobileNetV2 1.0 at 224x224, checked and timed with its weights in flash.

python -m benchmarks.large_model qemu-m33 cmsis-nn
"""

from __future__ import annotations

import argparse

import torch

from harness.flows import find_flow
from harness.models.mobilenet_v2 import MobileNetV2
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board")
    parser.add_argument("flow")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = MobileNetV2(1000, width=1.0)
    images = torch.rand(4, 3, 224, 224) * 2 - 1
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(images)  # Without statistics of its own, an untrained network's signal dies out.
    samples = [(image[None],) for image in images]
    flow = find_flow(args.flow).for_weights("flash").with_options(quantized_io=True)
    program = compile_model(model.eval(), samples[0], flow=flow, calibration=samples)
    print(f"{len(program.pte):,} bytes, of which unaccelerated: {program.fallback_operators}")

    with open_board(args.board) as board, board.placing(**board.product_placement(program)):
        verdict = check(board, program, samples[:1])
    verdict.raise_on_mismatch()
    (run,) = verdict.runs
    print(f"Passed with {run.provenance.placement}. Peaks: {dict(run.memory)}")
    if run.ticks_valid:
        print(f"{run.ticks[0]:,} {run.unit}, and {run.load_ticks:,} to load")


if __name__ == "__main__":
    main()
