"""The speed and memory of whole pytest runs. Needs EXECUTORCH_M33_PREFIX, and an idle machine."""

from __future__ import annotations

import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

from benchmarks._running import measure, pytest, run
from tests.support.faults import misbehaving
from tests.support.labs import write_lab

_OPERATOR_CASES = """
import os, pytest
from harness.models import catalogue

# Channels-last cases are left out: portable kernels fail on many of them.
SOUND = [c for c in catalogue.cases() if not c.name.endswith(("nhwc", "per-channel"))]
CASES = [SOUND[number * len(SOUND) // 100] for number in range(100)]

@pytest.mark.parametrize("number", range(int(os.environ.get("CASES", 100))))
def test_operator(check_model, number, flow):
    case = CASES[number % 100]
    check_model(*case.build(), name=case.name)
"""
_SMALL_MODELS = """
import os, torch
from torch import nn

NUMBERS = range(int(os.environ["CASES"]))

def make(number):
    torch.manual_seed(number)
    width = 4 + number // 3
    layers = [nn.Conv2d(3, width, 3), nn.ReLU()]
    layers += [[], [nn.MaxPool2d(2)], [nn.Conv2d(width, 4, 1)]][number % 3]
    image = torch.randn(1, 3, 8, 8).to(memory_format=torch.channels_last)
    return nn.Sequential(*layers).eval(), (image,)
"""
_SMALL_MODEL_TESTS = """
import pytest, small_models

@pytest.mark.parametrize("number", small_models.NUMBERS)
def test_model(check_model, number):
    check_model(*small_models.make(number), flow="cmsis-nn")
"""
PLAIN_RECIPE = """
import torch, small_models
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.target_config import CortexMTargetConfig
from executorch.exir import to_edge
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

target = CortexMTargetConfig.from_target_string("cortex-m33")
for model, inputs in map(small_models.make, small_models.NUMBERS):
    graph = torch.export.export(model, inputs).module(check_guards=False)
    prepared = prepare_pt2e(graph, CortexMQuantizer())
    prepared(*inputs)
    exported = torch.export.export(convert_pt2e(prepared), inputs)
    edge = to_edge(exported, compile_config=cortex_m_edge_compile_config())
    passes = CortexMPassManager(edge.exported_program(), target_config=target)
    edge._edge_programs["forward"] = passes.transform()
    assert edge.to_executorch().buffer
"""
_SLOW_INFERENCES = """
import os, pytest, torch
from tests.support.faults import Order, ordering

@pytest.mark.parametrize("number", range(int(os.environ["CASES"])))
def test_wait(board, number):
    board.run("tanh.pte", ordering(Order.WAIT, 1000))
"""


def throughput(folder: Path) -> None:
    (folder / "test_cases.py").write_text(_OPERATOR_CASES)
    cache = folder / "cache"
    options = ["--board", "qemu-m33", "--flow", "float", "--hil-cache"]
    suite = partial(pytest, folder, *options, ET_HIL_CACHE_DIR=str(cache))
    first, second, single = suite(), suite(), suite(CASES="1")
    print(f"  first run, all caches empty: {first.seconds:.1f} s, {first.steps}")
    print(f"  second run: {second.seconds:.1f} s, {second.steps}")
    for built in ("images", "builds"):
        shutil.rmtree(cache / built)
    embedded = suite("--embed")
    print(f"  --embed, no images cached: {embedded.seconds:.1f} s, {embedded.steps}")
    for what, less in (("whole runs", 0.0), ("less a run of one case", single.seconds)):
        ours, theirs = (3600 * 100 / (each.seconds - less) for each in (second, embedded))
        print(f"  cases an hour, {what}: {ours:,.0f} against {theirs:,.0f}, {ours / theirs:.1f}x")


def workers(folder: Path) -> None:
    (folder / "test_cases.py").write_text(_OPERATOR_CASES)
    cache = folder / "cache"
    lab = write_lab(folder, shared={"type": "native"})
    options = ["--flow", "float,int8", "--lab", lab, "--board", "shared"]
    suite = partial(pytest, folder, *options, ET_HIL_CACHE_DIR=str(cache))
    suite(CASES="1")
    cold = {}
    for count in (0, 2):
        cold[count] = suite("-n", count).seconds
    print(
        f"  200 cases, one board: {cold[0]:.1f} s alone, {cold[2]:.1f} s with two workers", end=""
    )
    print(f", {cold[0] / cold[2]:.2f} times")


def memory(folder: Path) -> None:
    (folder / "test_cases.py").write_text(_OPERATOR_CASES)
    suite = partial(pytest, folder, "--flow", "float", "--hil-cache")
    suite()
    few, many = (suite(CASES=count).peak_megabytes for count in ("300", "3000"))
    print(f"  peak: {few:.0f} MB for 300 cases, {many:.0f} MB for 3,000, {many / few - 1:+.1%}")


def start_up(folder: Path) -> None:
    def medians(*commands: list[object]) -> list[float]:
        """In turns, so that a change in the machine's load meets them all."""
        turns = [[run(command, folder).seconds for command in commands] for _ in range(15)]
        return list(map(statistics.median, zip(*turns, strict=True)))

    (folder / "test_plain.py").write_text("def test_plain(): pass")
    collect: list[object] = [sys.executable, "-m", "pytest", "--collect-only"]
    et_hil = [Path(sys.executable).with_name("et-hil"), "--help"]
    with_us, without, usage = medians(collect, [*collect, "-p", "no:executorch_hil"], et_hil)
    print(f"  pytest --collect-only: {with_us:.3f} s, {without:.3f} s without the plugin")
    print(f"  et-hil --help: {usage:.3f} s")


def cold_night(folder: Path) -> None:
    """With default options, so every model is lowered. The image is last night's."""
    (folder / "small_models.py").write_text(_SMALL_MODELS)
    (folder / "test_models.py").write_text(_SMALL_MODEL_TESTS)
    (folder / "plain.py").write_text(PLAIN_RECIPE)
    cache, et_hil = folder / "cache", Path(sys.executable).with_name("et-hil")
    night = [et_hil, "nightly", "--", "--board", "qemu-m33"]
    run(night, folder, ET_HIL_CACHE_DIR=str(cache), CASES="3")
    ours = run(night, folder, ET_HIL_CACHE_DIR=str(cache), CASES="60")
    plain = run([sys.executable, "plain.py"], folder, CASES="60").seconds
    print(f"  {ours.seconds:.1f} s against {plain:.1f} s, {ours.seconds / plain:.2f}; {ours.steps}")


def one_test_again(folder: Path) -> None:
    (folder / "small_models.py").write_text(_SMALL_MODELS)
    (folder / "test_models.py").write_text(_SMALL_MODEL_TESTS)
    test = partial(pytest, folder, "--board", "qemu-m33", "--hil-cache", CASES="1")
    importing = partial(run, [sys.executable, "-c", "import torch"], folder)
    test()
    turns = [(test().seconds, importing().seconds) for _ in range(5)]
    again, floor = map(statistics.median, zip(*turns, strict=True))
    print(f"  {again:.2f} s against {floor:.2f} s to import torch, {again / floor:.2f} times")


def no_board(folder: Path) -> None:
    """Needs the RT700's installs, and no RT700."""
    (folder / "test_cases.py").write_text(_OPERATOR_CASES)
    suite = partial(pytest, folder, "--board", "rt700", "--flow", "cmsis-nn", status=1, CASES="60")
    importing = partial(run, [sys.executable, "-c", "import torch"], folder)
    turns = [(suite().seconds, importing().seconds) for _ in range(5)]
    failing, floor = map(statistics.median, zip(*turns, strict=True))
    print(f"  60 tests fail in {failing:.2f} s, {failing / floor:.2f} times importing torch")


def farm(folder: Path) -> None:
    from tests.support.faults import tanh_program

    (folder / "tanh.pte").write_bytes(tanh_program().pte)
    (folder / "test_slow.py").write_text(_SLOW_INFERENCES)
    lab = write_lab(folder, **{f"board{n}": misbehaving("native") for n in range(4)})
    suite = partial(pytest, folder, "--lab", lab)
    suite(CASES="1")
    one = suite("--board", "board0", CASES="240").seconds
    four = suite("--board", "native", "-n", 4, CASES="240").seconds
    print(f"  240 inferences of 1 s: {one:.1f} s on one board,", end="")
    print(f" {four:.1f} s on four, {one / four:.2f} times")


if __name__ == "__main__":
    measure(
        __doc__, throughput, workers, memory, start_up, cold_night, one_test_again, no_board, farm
    )
