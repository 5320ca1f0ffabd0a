"""NXP's compiler when it crashes, hangs or refuses. The stand-in does so on a depthwise layer."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from ai_edge_litert.tools import flatbuffer_utils
from torch import nn

from harness import ModelFailure, Unsupported
from harness.program import Request, compile_model
from harness.verdict import check, keeping_compiler_failure
from tests.support.npu_board import HostNpuBoard
from tests.support.small_models import noise, seeded

pytestmark = pytest.mark.usefixtures("neutron_double")
INPUTS = (noise(1, 8, 6, 6),)


def network():
    layers = {"stem": nn.Conv2d(8, 8, 1), "deep": nn.Conv2d(8, 8, 3, groups=8)}
    return nn.Sequential(OrderedDict(layers, head=nn.Conv2d(8, 8, 3)))


def operators(tflite):
    model = flatbuffer_utils.convert_bytearray_to_object(bytes(tflite))
    found = model.subgraphs[0].operators
    return [flatbuffer_utils.opcode_to_name(model, each.opcodeIndex) for each in found]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("crash", "crashed on .*exit code -6"),
        ("hang", "hung on .*stopped after 5 s"),
        ("refuse", "refused a partition"),
    ],
)
def test_the_failure_is_the_compilers_and_names_the_layer(fault, said, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_COMPILER_FAULT", f"{fault}:DEPTHWISE_CONV_2D")
    options = {"flow": "neutron", "compiler_timeout": 5 if fault == "hang" else 60}
    request = Request(seeded(network), INPUTS, **options)
    with (
        pytest.raises(ModelFailure, match=f"NXP's compiler {said}") as caught,
        keeping_compiler_failure(request, tmp_path, "test", "rt700"),
    ):
        assert request.program
    failure, kept = caught.value, tmp_path / "test/partition"
    kind = "hang" if fault == "hang" else "compiler error"
    assert (failure.cause.kind, failure.cause.culprit) == (kind, "delegate")
    assert failure.cause.layer == "deep" and "keep_on_cpu=['deep']" in failure.hint
    assert isinstance(failure, Unsupported) == (fault == "refuse")
    assert "Tiling DEPTHWISE_CONV_2D" in (kept / "compiler-output.txt").read_text()
    assert operators((kept / "model.tflite").read_bytes()).count("CONV_2D") == 2
    assert operators((kept / "layer.tflite").read_bytes()) == ["DEPTHWISE_CONV_2D"]
    if fault == "crash":
        assert compile_model(seeded(network), INPUTS, keep_on_cpu=["deep"], **options).delegates


def test_a_layer_that_the_compiler_refuses_alone_is_judged_with_its_neighbour(monkeypatch):
    model = seeded(lambda: nn.Sequential(nn.ZeroPad2d(1), nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 1)))
    program = compile_model(model, INPUTS, flow="neutron")
    monkeypatch.setenv("STAND_IN_COMPILER_FAULT", "refuse-alone:PADV2,PAD")
    verdict = check(HostNpuBoard("flipped-kernel"), program, INPUTS)
    assert verdict.cause.layer == "1" and "2 layers compiled and run alone" in verdict.explanation


HANGING = """
import fcntl, pathlib, subprocess, sys
from harness._system import call_isolated

def hang():
    child = subprocess.Popen(["sleep", "600"])
    pathlib.Path(sys.argv[2] + "~").write_text(str(child.pid))
    pathlib.Path(sys.argv[2] + "~").rename(sys.argv[2])
    child.wait()

lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
sys.exit(not call_isolated(hang, float(sys.argv[3])).timed_out)
"""


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("is_killed", [False, True])
def test_nothing_outlives_the_deadline_or_the_harness(is_killed, tmp_path):
    lock, started = tmp_path / "lock", tmp_path / "pid"
    command = [sys.executable, "-c", HANGING, lock, started, "600" if is_killed else "2"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as harness:
        eventually(started.exists)
        if is_killed:
            harness.kill()
    assert harness.returncode == (-signal.SIGKILL if is_killed else 0)
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    eventually(lambda: not is_running(started.read_text()))


class Twice(nn.Module):
    """The converter's verifier refuses the bias of `shared`, which has one scale for two inputs."""

    def __init__(self):
        super().__init__()
        self.first, self.shared, self.last = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        return self.last(self.shared(self.shared(self.first(x))))


@pytest.mark.parametrize(
    ("make", "given", "layer"),
    [
        (Twice, noise(2, 8), "shared"),
        (lambda: nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 8)), torch.tensor([[3, 7]]), "0"),
    ],
)
def test_an_error_before_the_compiler_names_the_layer(make, given, layer):
    with pytest.raises(ModelFailure) as caught:
        compile_model(seeded(make), (given,), flow="neutron")
    assert caught.value.cause.layer == layer
