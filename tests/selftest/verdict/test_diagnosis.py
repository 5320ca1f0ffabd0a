import inspect
import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from harness import BenchFault, Cause, Mismatch, ModelFailure, Unsupported
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import Tolerance, check
from tests.support.labs import faulty_lab, needs_m33_runtime
from tests.support.small_models import Calling, noise


class Gate(nn.Module):
    def forward(self, x):
        return torch.sigmoid(x)


class Network(nn.Module):
    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Conv2d(2, 4, 3)
        self.middle = middle
        self.last = nn.Linear(36, 5)

    def forward(self, x):
        return self.last(self.middle(self.first(x)).flatten(1))


IMAGE = (noise(1, 2, 5, 5),)


@pytest.fixture(scope="module")
def network():
    return compile_model(Network(Gate()).eval(), IMAGE)


def test_the_network_passes_where_nothing_is_planted(sound, network, tmp_path):
    verdict = check(sound, network, IMAGE, failures=tmp_path)
    verdict.raise_on_mismatch()
    assert verdict.passed and verdict.largest_error < 1e-5 and verdict.error_unit == "abs"
    assert not any(tmp_path.iterdir())


def test_a_fault_in_the_middle_is_named_with_its_module_and_line(faulty, network):
    verdict = check(faulty, network, IMAGE)

    line = inspect.getsourcelines(Gate.forward)[1] + 1
    assert (verdict.passed, verdict.culprit) == (False, "board")
    assert verdict.diverging_operator.startswith("aten::sigmoid.out (instruction 1, module middle")
    assert verdict.diverging_operator.endswith(f"test_diagnosis.py:{line})")
    assert "1 of 36 elements" in verdict.explanation and "off by 0.25" in verdict.explanation
    assert "Also off" not in verdict.explanation
    with pytest.raises(AssertionError, match="The board differs"):
        verdict.raise_on_mismatch()


def test_what_happened_is_in_the_verdict_the_exception_and_the_folder(faulty, network, tmp_path):
    verdict = check(faulty, network, IMAGE, failures=tmp_path)
    with pytest.raises(Mismatch) as caught:
        verdict.raise_on_mismatch()

    source = f"{__file__}:{inspect.getsourcelines(Gate.forward)[1] + 1}"
    cause, error = (
        Cause("mismatch", "board", "run", "", "aten::sigmoid.out", "middle", source),
        caught.value,
    )
    assert verdict.cause == error.cause == cause
    assert (error.model, error.flow) == ("Network", "float")
    assert shlex.split(error.replay)[:3] == ["et-hil", "replay", str(verdict.folder)]
    assert Cause(**json.loads((verdict.folder / "failure.json").read_text())["cause"]) == cause


def test_so_is_a_crash(faulty, tmp_path):
    program = compile_model(Network(Calling(torch.sinh)).eval(), IMAGE)
    with pytest.raises(ModelFailure) as caught:
        check(faulty, program, IMAGE, failures=tmp_path)

    error = caught.value
    assert (error.cause.kind, error.cause.operator) == ("crash", "aten::sinh.out")
    assert (error.cause.layer, error.model, error.flow) == ("middle", "Network", "float")
    assert str(error.logs) in shlex.split(error.replay)
    assert Cause(**json.loads((error.logs / "failure.json").read_text())["cause"]) == error.cause


def test_the_fault_is_found_between_quantized_steps_too(faulty):
    program = compile_model(Network(Gate()).eval(), IMAGE, flow="int8")
    verdict = check(faulty, program, IMAGE)
    assert verdict.error_unit == "lsb" and verdict.largest_error > 1
    assert verdict.diverging_operator.startswith("aten::sigmoid.out")


@needs_m33_runtime
def test_a_faulty_cmsis_nn_kernel_is_named_without_a_host_runtime(tmp_path):
    inputs = (noise(1, 2, 8, 8).to(memory_format=torch.channels_last),)
    program = compile_model(Network(nn.MaxPool2d(2)).eval(), inputs, flow="cmsis-nn")
    with open_board("faulty", lab=faulty_lab(tmp_path, "qemu-m33")) as board:
        verdict = check(board, program, inputs, tolerance=Tolerance(lsb=0))
    assert verdict.culprit == "board"
    assert verdict.diverging_operator.startswith("cortex_m::quantized_max_pool2d.out")
    assert "module middle" in verdict.diverging_operator
    assert "off by 5 steps" in verdict.explanation
    assert "host runtime cannot run" in verdict.explanation


def test_the_channels_last_pad_bug_is_put_down_to_executorch(sound):
    inputs = (noise(1, 3, 4, 4).to(memory_format=torch.channels_last),)
    model = Calling(lambda x: nn.functional.pad(x.tanh(), (1, 1, 1, 1)).sigmoid())
    verdict = check(sound, compile_model(model, inputs), inputs)
    assert (verdict.passed, verdict.culprit) == (False, "executorch")
    assert verdict.diverging_operator.startswith("aten::constant_pad_nd.out")


def test_wrong_expected_outputs_are_a_host_problem(sound, network):
    (right,) = network.reference(IMAGE)[0]
    verdict = check(sound, network, IMAGE, expected=right + np.float32(0.01))
    assert (verdict.passed, verdict.culprit) == (False, "reference")
    assert "host problem" in verdict.explanation and not verdict.diverging_operator


def test_a_model_that_exports_other_code_than_it_runs_is_a_host_problem(sound):
    model = Calling(lambda x: x * (3 if torch.compiler.is_exporting() else 2))
    verdict = check(sound, compile_model(model, IMAGE), IMAGE)
    assert (verdict.passed, verdict.culprit) == (False, "reference")
    assert "export and lowering changed" in verdict.explanation


def test_a_small_error_is_blamed_on_the_kernel_that_makes_it(faulty):
    inputs = (torch.linspace(-1e-3, 1e-3, 9),)
    program = compile_model(Calling(lambda x: torch.tanh(x) * 1000 + 1), inputs)
    assert check(faulty, program, inputs).cause.operator == "aten::tanh.out"


def test_errors_that_no_one_operator_makes_are_followed_to_where_they_matter(sound):
    inputs = (noise(4096),)
    program = compile_model(Calling(lambda x: (x.tanh() * 1e4).sin()), inputs)
    verdict = check(sound, program, inputs, tolerance=Tolerance(atol=1e-5))
    assert not verdict.passed and not verdict.diverging_operator
    assert "pass the tolerance at aten::sin" in verdict.explanation
    assert "begin at aten::tanh.out" in verdict.explanation


def test_a_kernel_that_spoils_another_result_is_pointed_at(faulty, unsanitized):
    program = compile_model(Calling(lambda x: torch.cos(y := x.abs()) + y), IMAGE)
    verdict = check(faulty, program, IMAGE)
    assert "The result of aten::abs.out" in verdict.explanation
    assert "In between ran: aten::cos.out" in verdict.explanation


def test_a_fault_that_does_not_repeat_still_fails(faulty, unsanitized):
    verdict = check(faulty, compile_model(Calling(torch.atan), IMAGE), IMAGE)
    assert (verdict.passed, verdict.culprit) == (False, "board")
    assert "comes and goes" in verdict.explanation


def test_one_corrupted_element_in_a_middle_sample_fails(sound, network, monkeypatch):
    real = sound.run_sequence

    def corrupting(*arguments, **keywords):
        first, second, third = real(*arguments, **keywords)
        output = second.outputs[0].copy()
        output[0, 3] += 0.001
        return first, replace(second, outputs=(output,)), third

    monkeypatch.setattr(sound, "run_sequence", corrupting)
    verdict = check(sound, network, [(noise(1, 2, 5, 5, seed=seed),) for seed in range(3)])
    assert (verdict.passed, verdict.culprit) == (False, "board")
    assert "Sample 1, output 0" in verdict.explanation and "element [0, 3]" in verdict.explanation
    assert np.argmax(verdict.error_profile) == 3


@pytest.mark.parametrize("part", ["trace", "host_runtime", "evidence"])
@pytest.mark.parametrize("error", [BenchFault("It broke."), RuntimeError("It broke.")], ids=repr)
def test_a_diagnosis_that_breaks_leaves_the_verdict(
    faulty, network, monkeypatch, tmp_path, part, error
):
    def breaking(*_, **__):
        raise error

    monkeypatch.setattr(faulty, part, breaking)
    verdict = check(faulty, network, IMAGE, failures=tmp_path)
    with pytest.raises(Mismatch, match=r"(?s)elements are off.*It broke\."):
        verdict.raise_on_mismatch()
    assert (verdict.folder / "failure.json").exists()


def test_a_missing_kernel_is_named_with_its_layer_model_and_flow(sound):
    program = compile_model(Network(Calling(lambda x: x.sort()[0])).eval(), IMAGE)
    with pytest.raises(Unsupported) as caught:
        check(sound, program, IMAGE)
    error, cause = caught.value, caught.value.cause
    assert (cause.kind, cause.operator) == ("missing kernel", "aten::sort.values")
    assert (cause.layer, error.model, error.flow) == ("middle", "Network", "float")
