"""How near `et-hil size` comes to a run and to the linker, and the memory that a data set takes."""

from __future__ import annotations

import re
from pathlib import Path

from benchmarks import _running
from harness._text import format_table
from harness.image import ImageSupplier
from harness.models import zoo
from harness.program import compile_model
from harness.run import open_board
from harness.size import measure_size

_STREAMING = """
import os, torch
from torch.utils.data import DataLoader, Dataset

class Pictures(Dataset):
    def __len__(self):
        return int(os.environ["SAMPLES"])

    def __getitem__(self, number):
        return torch.rand(3, 64, 64, generator=torch.Generator().manual_seed(number)), number % 10

def model():
    torch.seed()  # New weights, so that both runs compile.
    return torch.nn.Sequential(torch.nn.AvgPool2d(8), torch.nn.Flatten(), torch.nn.Linear(192, 10))

def teardown_module():
    print(open("/proc/self/status").read())

def test_evaluate(evaluate):
    evaluate(model(), DataLoader(Pictures(), batch_size=32), flow="int8")

def test_check_model(check_model):
    check_model(model(), DataLoader(Pictures(), batch_size=32), flow="int8")
"""


def pools(_: Path) -> None:
    rows = []
    with open_board("qemu-m33") as board:
        cases = [(case, "cmsis-nn") for case in zoo.cases()]
        for case, flow in cases + [(case, "float") for case in zoo.cases() if case.quick]:
            model, inputs = case.build()
            program = compile_model(model, inputs, flow=flow, name=case.name)
            size = measure_size(program, board.benches[0], code=False)
            used = board.run(program, inputs).memory
            errors = [f"{pool.nbytes - used[pool.name]:+,}" for pool in size.pools]
            rows.append((case.name, flow, *errors, f"{used['method']:,}", f"{size.memory_bytes:,}"))
    names = [pool.name for pool in size.pools]
    print(format_table(["predicted - measured", "", *names, "method pool", "memory"], rows))


def flash(_: Path) -> None:
    """The linker's figure is for an image with the program built in."""
    for name in ("qemu-m33", "rt700"):
        bench = open_board(name).benches[0]
        for case in map(zoo.case, ("ds-cnn", "mobilenet-v1")):
            program = compile_model(*case.build(), flow="cmsis-nn", name=case.name)
            predicted, images = measure_size(program, bench).flash_bytes, ImageSupplier(bench)
            image = images.embedding(images.table_entries(program), program.pte)
            ends = [
                int(re.search(rf"0x(\w+) +{symbol} =", _link_map(image.elf))[1], 16)
                for symbol in ("__image_start", "__image_end")
            ]
            linked = ends[1] - ends[0]
            error = predicted / linked - 1
            print(f"  {case.name} on {name}: {predicted:,} against {linked:,}, {error:+.2%}")


def _link_map(elf: Path) -> str:
    return elf.with_name("hil.map").read_text()


def streaming(folder: Path) -> None:
    def peak_megabytes(test: str, samples: int) -> float:
        # The peak that the system reports for a child is never below this process's own.
        output = _running.pytest(folder, "-s", "-k", test, SAMPLES=str(samples)).output
        return int(re.findall(r"VmHWM:\s+(\d+)", output)[0]) / 1024

    (folder / "test_data.py").write_text(_STREAMING)
    for test in ("evaluate", "check_model"):
        few, many = peak_megabytes(test, 1_000), peak_megabytes(test, 10_000)
        print(
            f"  {test}: {many:.0f} MB for 10,000 against {few:.0f} MB, {many / few - 1:+.1%}",
            flush=True,
        )


if __name__ == "__main__":
    _running.measure(__doc__, pools, flash, streaming)
