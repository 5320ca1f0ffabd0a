"""Grids. cold_grid needs EXECUTORCH_M33_PREFIX and an idle machine; native_noise, a busy one."""

from __future__ import annotations

import contextlib
import csv
import io
import resource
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
_SIGMOID = "import torch\ndef make(n):\n    return torch.nn.Sigmoid(), (torch.randn(n),)\n"
_COMPARISONS = 15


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
    timed(*bench, "--grid", "channels=2", "--grid", "filters=4")  # Builds the image.
    ours = timed(*bench, "--grid", "channels=2..21", "--grid", "filters=4..13")
    plain = timed(sys.executable, "-c", PLAIN_RECIPE)
    for what, grid, alone in zip(("wall", "CPU"), ours, plain, strict=True):
        print(f"  200 points, {what} time: {grid:.1f} s against {alone:.1f} s, {grid / alone:.2f}")


def native_noise(folder: Path) -> None:
    """A kernel that is 10 times faster at one size, slower at another, and else the same."""
    from harness.cli import main
    from tests.support.labs import firmware, write_lab

    (folder / "mine.py").write_text(_SIGMOID)
    labs = {}
    for side, turns in (("old", (1, 10, 10, 10, 100, 100)), ("new", (1, 1, 10, 100, 100, 100))):
        (folder / side).mkdir()
        keys = {"type": "native", "extra_sources": firmware("uneven_sigmoid.cpp")}
        definition = f"TURNS={','.join(str(each * 20_000) for each in turns)}"
        labs[side] = write_lab(folder / side, bench=keys | {"definitions": [definition]})

    def moved(against: object) -> set[str]:
        command = ["bench", f"{folder}/mine.py:make", "--grid", "n=1..6", "--flow", "float"]
        command += ["--board", "bench", "--lab", str(labs["new"]), "--against", str(against)]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            main([*command, "--out", f"{folder}/out", "--results", str(folder), "--workers", "1"])
        with (folder / "out/bench.csv").open() as file:
            return {row["n"] for row in csv.DictReader(file) if row["has_moved"] == "True"}

    for what, against, planted in (("lab", labs["old"], {"2", "4"}), ("run", "previous", set())):
        found = [moved(against) for _ in range(_COMPARISONS)]
        print(
            f"  against another {what}: {sum(len(each - planted) for each in found)} of "
            f"{(6 - len(planted)) * len(found)} unchanged points moved, and "
            f"{sum(len(each & planted) for each in found)} of {len(planted) * len(found)} changed"
        )


if __name__ == "__main__":
    measure(__doc__, cold_grid, native_noise)
