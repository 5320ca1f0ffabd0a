"""Cortex-M kernels for what the NPU leaves."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from harness import ModelFailure
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.labs import needs_m33_runtime
from tests.support.npu_board import HostNpuBoard
from tests.support.rt700.bench import rehearsal
from tests.support.rt700.installs import needs_installs, stand_in_neutron_libraries
from tests.support.small_models import Calling, noise, seeded

pytestmark = pytest.mark.usefixtures("neutron_double")
SAMPLES = [(noise(1, 8, 8, 6, seed=seed),) for seed in range(3)]
FALLBACK = {"flow": "neutron", "fallback": "cmsis-nn"}


def network():
    block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU6(), nn.MaxPool2d(2))
    head = OrderedDict(flat=nn.Flatten(), fc=nn.Linear(192, 16), last=nn.Softmax(-1))
    return nn.Sequential(
        OrderedDict(stem=nn.Conv2d(8, 16, 1), block=block, head=nn.Sequential(head))
    )


ALWAYS = {"quantize_per_tensor", "dequantize_per_tensor", "quantized_conv2d"}
# What is kept on the CPU, and the further kernels for it. The first stays channels-last.
KEPT = {
    ("block.0", "block.1"): set(),
    ("block", "head.fc", "softmax"): {
        *("softmax", "quantized_max_pool2d", "quantized_linear"),
        "dim_order_ops::_clone_dim_order",
    },
}


@pytest.fixture(scope="module", params=KEPT, ids="+".join)
def kept(request):
    return request.param


@pytest.fixture(scope="module")
def mixed(kept, neutron_double):
    return compile_model(seeded(network), SAMPLES, **FALLBACK, keep_on_cpu=kept)


def test_kept_layers_and_the_conversions_run_on_cortex_m_kernels(kept, mixed):
    kernels = {name.removeprefix("cortex_m::").removesuffix(".out") for name in mixed.operators}
    assert kernels == ALWAYS | KEPT[kept]
    verdict = check(HostNpuBoard(), mixed, SAMPLES)
    assert verdict.passed and not verdict.unchecked, verdict.explanation


def test_a_wrong_fallback_is_caught_before_any_board(monkeypatch):
    monkeypatch.setattr("harness.flows._neutron_fallback._bounds", lambda _: (0, 0.1))
    model = seeded(lambda: nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU()))
    program = compile_model(model, SAMPLES, **FALLBACK, delegate=False)
    assert check(HostNpuBoard(), program, SAMPLES).wrong_pass == "FallBackToCortexM"


def test_what_no_kernel_computes_rightly_stays_portable():
    layers = [nn.ConvTranspose2d(8, 8, 3, 2), nn.MaxPool2d(2, dilation=2), Calling(torch.tanh)]
    program = compile_model(
        seeded(lambda: nn.Sequential(*layers)), SAMPLES, **FALLBACK, delegate=False
    )
    program.assert_accelerated(["tanh"], not_names=["conv_transpose2d", "max_pool2d"])
    assert check(HostNpuBoard(), program, SAMPLES).passed


def test_another_fallback_is_refused():
    with pytest.raises(ModelFailure, match="The option fallback is 'cmsis'"):
        compile_model(nn.ReLU(), SAMPLES, flow="neutron", fallback="cmsis")


@needs_m33_runtime
def test_images_of_one_channel_pass_on_the_board():
    model, inputs = seeded(lambda: nn.Sequential(nn.Conv2d(1, 1, 3))), (noise(1, 1, 6, 6),)
    program = compile_model(model, inputs, **FALLBACK, keep_on_cpu=["0"], accelerated=["conv2d"])
    with open_board("qemu-m33") as board:
        check(board, program, inputs).raise_on_mismatch()


@needs_installs
def test_it_passes_on_the_model_of_the_chip(mixed, tmp_path, monkeypatch):
    monkeypatch.setenv("NEUTRON_LIB_DIR", str(stand_in_neutron_libraries()))
    with rehearsal(tmp_path) as (chip, lab), open_board("rt700", lab=lab) as board:
        verdict = check(board, mixed, SAMPLES)
    assert verdict.passed and chip.npu.runs, verdict.explanation
