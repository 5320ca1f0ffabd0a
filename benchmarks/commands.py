"""Times each command and fixture beside the least that it could take. Needs an idle machine.

The least is a sum of parts that are timed without the command: imports, lowerings, builds, and
the board's own work. Everything runs in `cmsis-nn` on `qemu-m33`, with the images already built.
"""

from __future__ import annotations

import argparse
import json
import math
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks._running import Finished, run
from benchmarks.suite_speed import PLAIN_RECIPE

_SAMPLES = 100
_GRAPHS = 20
_FILES = {
    "small_models.py": f"""
import os, torch
from torch import nn

BLOCKS, NUMBERS = int(os.environ["BLOCKS"]), range(int(os.environ.get("CASES", 1)))

def network(convolution, pool):
    torch.manual_seed(0)
    layers = []
    for _ in range(BLOCKS):
        layers += [convolution(12, 12, 3, padding=1, groups=12), convolution(12, 12, 1), nn.ReLU()]
        for layer in layers[-3:-1]:
            nn.init.kaiming_normal_(layer.weight)
    layers.insert(len(layers) // 6 * 3, pool(2))
    return nn.Sequential(*layers).eval()

def make(number=0):
    image = torch.randn(1, 12, 20, 20, generator=torch.Generator().manual_seed(0))
    return network(nn.Conv2d, nn.MaxPool2d), (image.to(memory_format=torch.channels_last),)

def in_one_dimension():
    return network(nn.Conv1d, nn.MaxPool1d), (torch.randn(1, 12, 400),)

def data():
    return torch.utils.data.DataLoader(torch.randn({_SAMPLES}, 12, 20, 20), batch_size=20)
""",
    "test_it.py": """
import small_models, torch
from harness.flows import Flow

def test_check(check_model):
    check_model(*small_models.make(), flow="cmsis-nn")

def test_adapt(check_model):
    check_model(*small_models.in_one_dimension(), flow="cmsis-nn", adapt=True)

def test_wrong_pass(check_model):
    from executorch.exir.pass_base import ExportPass

    class ShiftZeroPoint(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if "dequantize" in str(op):
                args = (*args[:2], args[2] + 9, *args[3:])
            return super().call_operator(op, args, kwargs, meta)

    check_model(*small_models.make(), flow=Flow("mine", base="cmsis-nn", passes=[ShiftZeroPoint()]))
""",
    "pool.c": """
#include <string.h>
#include "arm_nnfunctions.h"

arm_cmsis_nn_status arm_max_pool_s8(const cmsis_nn_context* context, const cmsis_nn_pool_params* p,
    const cmsis_nn_dims* in, const int8_t* from, const cmsis_nn_dims* filter,
    const cmsis_nn_dims* out, int8_t* to) {
  memcpy(to, from, in->n * out->h * out->w * out->c);
  return ARM_CMSIS_NN_SUCCESS;
}
""",
    "wrong.toml": 'version = 1\n[boards.qemu-m33]\nextra_sources = ["pool.c"]\n',
    "old.toml": "version = 1\n[boards.qemu-m33]\n",
    "plain.py": PLAIN_RECIPE,
    "board.py": """
import json, time, small_models
from harness.program import compile_model
from harness.run import open_board

def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started

model, inputs = small_models.make()
program = compile_model(model, inputs, flow="cmsis-nn")
with open_board("qemu-m33") as board:
    start = timed(lambda: board.run(program, inputs))
    many = timed(lambda: board.run_sequence(program, [inputs] * 50))
print(json.dumps({"start": start, "sample": many / 50}))
""",
}


class Parts:
    """What no command can avoid, in seconds, for the model of one size."""

    def __init__(self, folder: Path, blocks: int) -> None:
        self._folder, self._blocks = folder, blocks
        for name, text in _FILES.items():
            (folder / name).write_text(text)

    def run(self, command: str, status: int = 0, **variables: str) -> Finished:
        failures = sorted(self._folder.glob("hil-results/failures/*test_check*"))
        program, *words = shlex.split(command.format(failure=failures[0] if failures else ""))
        whole = [Path(sys.executable).with_name(program), *words]
        return run(whole, self._folder, status=status, BLOCKS=str(self._blocks), **variables)

    def importing(self, modules: str) -> float:
        return min(self.run(f"python -c 'import {modules}'").seconds for _ in range(3))

    @cached_property
    def script(self) -> float:
        """A plain script that imports ExecuTorch and lowers the model once."""
        return min(self.run("python plain.py").seconds for _ in range(2))

    @cached_property
    def lowering(self) -> float:
        """One lowering more in that script."""
        return (self.run("python plain.py", CASES="4").seconds - self.script) / 3

    @cached_property
    def _board(self) -> dict[str, float]:
        times: dict[str, float] = json.loads(self.run("python board.py").output.splitlines()[-1])
        return times

    def board(self, samples: int) -> float:
        """Starting the emulator, uploading the program, and running so many samples."""
        return self._board["start"] + (samples - 1) * self._board["sample"]

    @cached_property
    def build(self) -> float:
        """Configuring and building the exported application with CMake."""
        self.run(f"et-hil export {_MODEL} --out by-hand")
        project = self._folder / "by-hand"
        lines = (project / "README.md").read_text().splitlines()
        command = next(line for line in lines if line.startswith("cmake -G"))
        return run(["bash", "-c", command], project).seconds

    @property
    def halvings(self) -> int:
        """How many lowerings find one operator among the model's by halving."""
        return math.ceil(math.log2(3 * self._blocks + 1))

    def timed(self, job: Job) -> float:
        shutil.rmtree(self._folder / "out", ignore_errors=True)
        return self.run(job.command, job.status).seconds


@dataclass(frozen=True)
class Job:
    name: str
    command: str
    least: Callable[[Parts], float]
    status: int = 0


_BOARD = "--board qemu-m33"
_MODEL = f"small_models.py:make {_BOARD} --flow cmsis-nn"
_TEST = f"pytest {_BOARD} test_it.py::test_"
_REPLAY = f"et-hil replay {{failure}} {_BOARD} --lab wrong.toml"
_REFERENCE_KERNELS = "executorch.backends.cortex_m.passes"
_JOBS = [
    Job("check", f"{_TEST}check", lambda p: p.script + p.board(1)),
    Job("wrong-kernel", f"{_TEST}check --lab wrong.toml", lambda p: p.script + p.board(2), 1),
    Job("wrong-pass", f"{_TEST}wrong_pass", lambda p: p.script + p.lowering, 1),
    Job("adapt", f"{_TEST}adapt", lambda p: p.script + p.board(1)),
    Job("run", f"et-hil run {_MODEL}", lambda p: p.script + p.board(1)),
    Job("size", f"et-hil size {_MODEL}", lambda p: p.script + p.build),
    Job("export", f"et-hil export {_MODEL} --out out", lambda p: p.script + p.board(1)),
    Job(
        "export-run",
        f"et-hil export {_MODEL} --out out --run",
        lambda p: p.script + p.build + 2 * p.board(1),
    ),
    Job(
        "evaluate",
        f"et-hil evaluate {_MODEL} --data small_models.py:data",
        lambda p: p.script + p.board(_SAMPLES),
    ),
    Job("bench", f"et-hil bench {_MODEL}", lambda p: p.script + p.board(11)),
    Job(
        "against",
        f"et-hil bench {_MODEL} --against old.toml",
        lambda p: p.script + 2 * p.board(11),
    ),
    Job("replay", _REPLAY, lambda p: p.importing(_REFERENCE_KERNELS) + p.board(2), 1),
    Job(
        "shrink",
        f"{_REPLAY} --shrink --out out",
        lambda p: p.script + p.halvings * p.lowering + p.board(2),
        1,
    ),
    Job("compare", "et-hil compare 1 1", lambda p: p.importing("argparse, json, sqlite3")),
    Job("report", "et-hil report", lambda p: p.importing("argparse, json, sqlite3, jinja2")),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[job.name for job in _JOBS], action="append")
    parser.add_argument("--blocks", type=int, action="append", help="default: 1 and 10")
    args = parser.parse_args()
    for blocks in args.blocks or (1, 10):
        print(f"{blocks} blocks:", flush=True)
        with tempfile.TemporaryDirectory(prefix="et-hil-benchmark-") as folder:
            parts = Parts(Path(folder), blocks)
            # These two build the images, and leave a history and a failure folder.
            for job in _JOBS[:2]:
                parts.run(job.command, job.status)
            for job in _JOBS:
                if not args.only or job.name in args.only:
                    took, least = min(parts.timed(job) for _ in range(2)), job.least(parts)
                    row = f"{job.name:<13}{took:6.2f} s against {least:5.2f} s, {took / least:.2f}"
                    print(f"  {row}", flush=True)
            print(f"  The plain script alone takes {parts.script:.2f} s.")


if __name__ == "__main__":
    main()
