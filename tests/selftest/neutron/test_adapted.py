"""What adapt=True does for the NPU."""

import pytest
from torch import nn

from harness.models import zoo
from harness.program import compile_model
from harness.verdict import check
from tests.support.npu_board import HostNpuBoard
from tests.support.small_models import WithLayers, noise, seeded

pytestmark = pytest.mark.usefixtures("neutron_double")


def gated(m, x):
    return m.a(x) * m.b(x).sigmoid() * 3


def test_a_gate_keeps_its_signal_on_the_npu():
    model = seeded(lambda: WithLayers(gated, a=nn.Linear(8, 8), b=nn.Linear(8, 8)))
    samples = [(noise(4, 8, seed=seed) * 4,) for seed in range(3)]

    def snr(adapt):
        program = compile_model(model, samples, flow="neutron", adapt=adapt, accelerated=["mul"])
        verdict = check(HostNpuBoard(), program, samples)
        verdict.raise_on_mismatch()
        assert ("products" in program.adaptations) == (adapt is True)
        return verdict.metrics["float_snr_db"]

    assert snr(["activations"]) < 10 and snr(True) > 25


def test_a_shuffle_after_an_unflatten_is_on_the_npu():
    def shuffled(m, x):
        return m.b(m.a(x).unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2))

    model = seeded(lambda: WithLayers(shuffled, a=nn.Conv2d(8, 8, 1), b=nn.Conv2d(8, 8, 1)))
    samples = [(noise(1, 8, 4, 4),)]
    program = compile_model(model, samples, flow="neutron", adapt=True, accelerated=["transpose"])
    check(HostNpuBoard(), program, samples).raise_on_mismatch()


def test_a_pool_may_follow_a_sigmoid():
    samples = [(noise(1, 8, 4, 4),)]
    model = nn.Sequential(nn.Sigmoid(), nn.MaxPool2d(2), nn.Flatten())
    program = compile_model(model, samples, flow="neutron", adapt=True, accelerated=["max_pool2d"])
    assert program.adaptations == ("kept-scales",)
    check(HostNpuBoard(), program, samples).raise_on_mismatch()


def test_rounding_before_a_transposed_output_is_no_fault_of_the_converter():
    case = zoo.case("bc-resnet")
    model, example = case.build()
    samples = [example, *case.samples(15)]
    program = compile_model(model, samples, flow="neutron", adapt=["pools", "activations"])
    check(HostNpuBoard(), program, case.samples(2, seed=1)).raise_on_mismatch()
