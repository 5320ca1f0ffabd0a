"""What one layer that is off the NPU costs on `qemu-m33`, in portable and in Cortex-M kernels.

    python -m benchmarks.npu_fallback

That board has no NPU, so each model is one layer, quantized for the NPU and kept off it.
"""

from __future__ import annotations

import sys

import torch
from torch import nn

from harness._text import format_table
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.rt700.installs import STAND_IN_COMPILER

IMAGE = (1, 16, 16, 16)
LAYERS = {
    "3x3 convolution and ReLU": (nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()), IMAGE),
    "Depthwise 3x3": (nn.Conv2d(16, 16, 3, padding=1, groups=16), IMAGE),
    "3x3 convolution of one channel": (nn.Conv2d(1, 16, 3), (1, 1, 16, 16)),
    "Linear, 256 to 64": (nn.Linear(256, 64), (1, 256)),
    "2x2 max pool": (nn.MaxPool2d(2), IMAGE),
}


def main() -> None:
    sys.path.insert(0, str(STAND_IN_COMPILER))
    torch.manual_seed(0)
    rows = []
    with open_board("qemu-m33") as board:
        for name, (layer, shape) in LAYERS.items():
            inputs, counts = (torch.randn(shape),), []
            for fallback in (None, "cmsis-nn"):
                program = compile_model(
                    nn.Sequential(layer),
                    inputs,
                    flow="neutron",
                    keep_on_cpu=["0"],
                    not_accelerated=False,
                    quantized_io=True,
                    fallback=fallback,
                )
                verdict = check(board, program, inputs)
                verdict.raise_on_mismatch()
                counts.append(verdict.runs[0].ticks[0])
            rows.append([name, *(f"{x:,}" for x in counts), f"{counts[0] / counts[1]:.1f}"])
    print(format_table(["layer", "portable", "cmsis-nn", "ratio"], rows))


if __name__ == "__main__":
    main()
