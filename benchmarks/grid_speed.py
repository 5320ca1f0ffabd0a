"""The speed of a grid. Needs EXECUTORCH_M33_PREFIX, and an idle machine."""

from __future__ import annotations

import resource
import shutil
import sys
from pathlib import Path

from benchmarks._running import measure, run
from benchmarks.suite_speed import PLAIN_RECIPE

_POINTS = """
import torch

NUMBERS = [(channels, filters) for channels in range(2, 22) for filters in range(4, 14)]

def conv(channels, filters):
    image = torch.randn(1, channels, 8, 8).to(memory_format=torch.channels_last)
    return torch.nn.Conv2d(channels, filters, 3).eval(), (image,)

def make(numbers):
    return conv(*numbers)
"""


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cold_grid(folder: Path) -> None:
    (folder / "small_models.py").write_text(_POINTS)
    cache = folder / "cache"

    def timed(*command: object) -> tuple[float, float]:
        before = _cpu_seconds()
        return run(command, folder, ET_HIL_CACHE_DIR=str(cache)).seconds, _cpu_seconds() - before

    bench = [Path(sys.executable).with_name("et-hil"), "bench", "small_models.py:conv"]
    bench += ["--board", "qemu-m33", "--flow", "cmsis-nn", "--workers", "2"]
    timed(*bench, "--grid", "channels=1", "--grid", "filters=1")  # Builds the image.
    shutil.rmtree(cache / "programs")
    ours = timed(*bench, "--grid", "channels=2..21", "--grid", "filters=4..13")
    plain = timed(sys.executable, "-c", PLAIN_RECIPE)
    for what, grid, alone in zip(("wall", "CPU"), ours, plain, strict=True):
        print(f"  200 points, {what} time: {grid:.1f} s against {alone:.1f} s, {grid / alone:.2f}")


if __name__ == "__main__":
    measure(__doc__, cold_grid)
