"""Rounding that adds up passes, and nothing that only looks like it does."""

import random

import pytest
import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

from harness import BenchFault
from harness.flows import Flow
from harness.models import catalogue, zoo
from harness.program import compile_model, read_program
from harness.run import open_board
from harness.verdict import Tolerance, check, keep_run, replay
from tests.support.mutations import Subject, mutating_lab
from tests.support.small_models import Calling, noise, seeded

INPUTS = (noise(16, 32),)


def deep_network():
    model = seeded(lambda: nn.Sequential(*(nn.Linear(32, 32) for _ in range(6))))
    for layer in model:
        layer.weight.data.mul_(2)
    return model


def with_quantizers_changed(change):
    """The int8 flow, with `change` applied to the arguments of each quantize."""

    def changing(module):
        for node in module.graph.nodes:
            if "decomposed.quantize_per_tensor" in str(node.target):
                node.args = (node.args[0], *change(*node.args[1:3]), *node.args[3:])
        return PassResult(module, True)

    flow = Flow("changed", base="int8", passes=[changing])
    return compile_model(deep_network(), INPUTS, flow=flow)


@pytest.fixture(scope="module")
def rounding_otherwise():
    # That moves no value by more than a third of a step before it is rounded.
    return with_quantizers_changed(lambda scale, zero_point: (scale * 1.002, zero_point))


def test_rounding_that_adds_up_passes_and_is_recorded(sound, rounding_otherwise):
    verdict = check(sound, rounding_otherwise, INPUTS)
    assert verdict.passed and verdict.drifted
    assert verdict.metrics["drift_steps"] == verdict.largest_error > 1


def test_a_given_lsb_is_a_hard_bound_also_in_a_replay(sound, rounding_otherwise, tmp_path):
    verdict = check(
        sound, rounding_otherwise, INPUTS, tolerance=Tolerance(lsb=1), failures=tmp_path
    )
    assert not verdict.passed and not replay(sound, verdict.folder).passed


def test_a_board_lost_while_rounding_is_examined_is_not_the_models_fault(
    sound, rounding_otherwise, tmp_path, monkeypatch
):
    def lost(*_, **__):
        raise BenchFault("The port is gone.")

    monkeypatch.setattr(type(sound), "trace", lost)
    with pytest.raises(BenchFault, match=r"(?s)port is gone.*past the default.*et-hil replay"):
        check(sound, rounding_otherwise, INPUTS, failures=tmp_path)
    assert list(tmp_path.glob("*/sample0/output0.npy"))


def test_given_outputs_are_a_hard_bound(sound, rounding_otherwise):
    expected = rounding_otherwise.reference(INPUTS)
    assert not check(sound, rounding_otherwise, INPUTS, expected=expected).passed


def test_one_step_in_every_element_is_no_rounding(sound):
    program = with_quantizers_changed(lambda scale, zero_point: (scale, zero_point + 1))
    verdict = check(sound, program, INPUTS)
    assert (verdict.passed, verdict.wrong_pass) == (False, "changing")
    assert verdict.diverging_operator == "the quantize_per_tensor before aten::linear (module 0)"


def test_a_float_networks_rounding_adds_up_too(sound, tmp_path):
    inputs = (noise(4096),)
    program = compile_model(Calling(lambda x: (x.tanh() * 1e4).sin()), inputs)
    for given in (program, read_program(program.pte)):
        verdict = check(sound, given, inputs)
        assert verdict.passed and verdict.drifted
        assert not check(sound, given, inputs, tolerance=Tolerance(atol=1e-5)).passed
    keep_run(sound, program, inputs, None, method=None, failures=tmp_path, name="own", seed=None)
    assert replay(sound, tmp_path / "own").drifted


def test_a_wrong_tensor_is_not_excused_by_what_a_later_sum_may_lose(sound):
    class ClampsInstead(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if op == ops.edge.aten.relu.default:
                op, args = ops.edge.aten.hardtanh.default, (args[0], 0.0, 6.0)
            return super().call_operator(op, args, kwargs, meta)

    # One element is clamped, and moves the output by five times the tolerance.
    model, x = nn.Sequential(nn.ReLU(), nn.Linear(4000, 1, bias=False)), torch.ones(1, 4000)
    model[1].weight.data[:] = torch.tensor([0.01, -0.01]).repeat(2000)
    model[1].weight.data[0, :2], x[0, 0] = 5e-5, 7.0
    assert check(sound, compile_model(model, (x,)), (x,)).passed
    flow = Flow("clamps", base="float", passes=[ClampsInstead])
    verdict = check(sound, compile_model(model, (x,), flow=flow), (x,))
    assert not verdict.passed and verdict.wrong_pass == "ClampsInstead", verdict.explanation


def test_what_quantization_cost_is_recorded(sound):
    def snr(calibration, **options):
        model = deep_network()[:1]
        program = compile_model(model, INPUTS, flow="int8", calibration=calibration, **options)
        return check(sound, program, INPUTS).metrics["float_snr_db"]

    assert snr(INPUTS, quantized_io=True) > 30 and snr(INPUTS) > 30 > 15 > snr((INPUTS[0] / 8,))


@pytest.mark.parametrize(
    ("case", "flow"),
    [(zoo.case("digits"), "int8"), (catalogue.case("sub-nchw"), "float")],
    ids=lambda each: getattr(each, "name", each),
)
def test_planted_faults_are_caught_and_named(case, flow, tmp_path_factory):
    generator = random.Random(0)
    lab = mutating_lab(tmp_path_factory.getbasetemp(), "native")
    with open_board("mutating", lab=lab, sanitize=True) as board:
        subject = Subject(board, case, flow)
        found = [*(subject.in_kernel(generator) for _ in range(12)), subject.in_graph(generator)]
    serious = [each for each in found if each.effect > 1]
    assert len({each.fault for each in serious}) >= 4
    assert [each for each in serious if not (each.caught and each.named)] == []


def test_a_sound_model_does_not_drift(sound):
    verdict = check(sound, compile_model(torch.nn.ReLU(), INPUTS, flow="int8"), INPUTS)
    assert (verdict.passed, verdict.drifted, verdict.metrics["drift_steps"]) == (True, False, 0)
