"""What once passed with default options, and must not."""

import warnings
from pathlib import Path

import pytest
import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn

from harness import BenchFault, Mismatch, ModelFailure
from harness.flows import Flow
from harness.program import Stream, compile_model
from harness.record._limits import resolve_thresholds
from harness.run import open_board
from harness.verdict import Tolerance, WeakReferenceWarning, check
from tests.support.labs import firmware, write_lab
from tests.support.small_models import Accumulator, Calling, noise, seeded

X = (noise(1, 4),)


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    keys = {"type": "native", "extra_sources": firmware("narrow_sums.cpp")}
    with open_board("bench", lab=write_lab(tmp_path_factory.mktemp("lab"), bench=keys)) as board:
        yield board


@pytest.mark.filterwarnings("ignore::harness.verdict.WeakReferenceWarning")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("operator", ["_softmax", "mm"])
def test_a_sum_in_half_precision_fails_and_one_in_float32_passes(narrow, dtype, operator):
    weights = noise(3000, 8, seed=1).to(dtype)
    model = nn.Softmax(-1) if operator == "_softmax" else Calling(lambda x: x.mm(weights))
    x = noise(1, 3000).to(dtype)
    program = compile_model(model, (x,))
    x[0, 0] = 1
    assert check(narrow, program, (x,)).passed
    x[0, 0] = -1
    verdict = check(narrow, program, (x,))
    assert verdict.cause and verdict.cause.operator == f"aten::{operator}.out"
    assert "permutation explains" not in verdict.explanation


class Remembers(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        vars(self).update(attributes)

    def forward(self, x):
        return self.step(self, x)


def smooth(self, x):
    self.h = (x + self.h).tanh()
    return self.h * 2


def peak(self, x):
    self.h = torch.maximum(self.h, x)
    return x - self.h


def warm_up(self, x):
    self.calls += 1
    return x * (1 if self.calls > 5000 else 2)


def window(self, x):
    self.past.append(x)
    return x + (self.past[-20] if len(self.past) >= 20 else 0)


def first_frame(self, x):
    self.first = x if self.first is None else self.first
    return x - self.first


CALLS = []


def count_in_a_global(self, x):
    CALLS.append(None)
    return x * len(CALLS)


@pytest.mark.parametrize(
    ("step", "attributes"),
    [
        (smooth, {"h": torch.zeros(1, 4)}),
        (peak, {"h": torch.zeros(1, 4)}),
        (warm_up, {"calls": 0}),
        (window, {"past": []}),
        (first_frame, {"first": None}),
        (count_in_a_global, {}),
    ],
)
def test_state_that_export_cannot_see_fails_on_one_sample(step, attributes):
    model = nn.Sequential(Remembers(step, **attributes))
    with pytest.raises(ModelFailure, match="state that export cannot see") as caught:
        compile_model(model, (torch.zeros(1, 4),))
    assert caught.value.cause.culprit == "model"
    assert all(f"self.0.{name}" in str(caught.value) for name in attributes)


def keep_for_debugging(self, x):
    self.calls, self.last = self.calls + 1, x.sin()
    self.table = torch.arange(4.0) if self.table is None else self.table
    return self.last + self.table + torch.empty(4).fill_(1)


def test_attributes_that_change_no_output_and_buffers_are_no_hidden_state(sound):
    model = Remembers(keep_for_debugging, calls=0, last=None, table=None)
    assert check(sound, compile_model(model, X), X).passed
    assert check(sound, compile_model(Accumulator(), (noise(3),)), (noise(3),)).passed


class ForgetsTheWrite(ExportPass):
    def call(self, module):
        output = module.graph.output_node()
        state, result = output.args[0]
        output.args = ((state.args[0], result),)
        return super().call(module)


def test_a_lowering_that_loses_the_state_fails_on_one_sample(sound):
    flow, inputs = Flow("forgetful", base="float", passes=[ForgetsTheWrite()]), (noise(3),)
    verdict = check(sound, compile_model(Accumulator(), inputs, flow=flow), inputs)
    assert verdict.cause and verdict.cause.culprit == "lowering", verdict.explanation


def test_frames_of_nan_are_not_checked(sound):
    model = Calling(lambda x, h: (h * h + x - (h * h + x) / 2, h * h + x))
    frames = [(noise(4).abs() + 1, torch.zeros(4))] * 300
    program = compile_model(model, frames[0])
    stream = Stream(feedback={1: 1})
    assert check(sound, program, frames[:3], stream=stream).unchecked == ()
    assert "NaN" in check(sound, program, frames, stream=stream).unchecked[0]


def test_a_single_value_under_the_tolerance_is_a_weak_reference(sound):
    program, x = compile_model(nn.Tanh(), (noise(1),)), torch.tensor([3e-6])
    with pytest.warns(WeakReferenceWarning, match="zero to within"):
        assert check(sound, program, (x,), expected=(x,)).warnings


class DropsTheAbs(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.abs.default:
            return args[0]
        return super().call_operator(op, args, kwargs, meta)


def test_a_wrong_pass_fails_on_values_under_the_tolerance(sound):
    model, samples = Calling(lambda x: x.abs() * 2), [(noise(8).abs(),), (noise(8) * 1e-7,)]
    with warnings.catch_warnings(action="error"):
        assert check(sound, compile_model(model, samples), samples).passed
    flow = Flow("hasty", base="float", passes=[DropsTheAbs()])
    verdict = check(sound, compile_model(model, samples, flow=flow), samples)
    assert verdict.cause and verdict.cause.culprit == "lowering"
    assert verdict.cause.wrong_pass == "DropsTheAbs", verdict.explanation


def test_a_bound_tighter_than_rounding_is_no_fault_of_the_lowering(sound):
    inputs = (noise(2, 64),)
    program = compile_model(seeded(lambda: nn.Linear(64, 64)), inputs)
    verdict = check(sound, program, inputs, tolerance=Tolerance(max_mse=1e-30))
    assert verdict.cause and (verdict.cause.kind, verdict.culprit) == ("bound missed", "reference")


@pytest.mark.parametrize("base", ["float", "int8", "cmsis-nn"])
def test_a_wrong_pass_is_found_without_the_board(sound, monkeypatch, base):
    monkeypatch.setattr(sound, "_execute", None)
    flow = Flow("hasty", base=base, passes=[DropsTheAbs()])
    verdict = check(sound, compile_model(Calling(lambda x: x.abs() * 2), X, flow=flow), X)
    assert (verdict.wrong_pass, verdict.runs) == ("DropsTheAbs", ())


def test_the_counts_of_other_shapes_are_gated_too(sound):
    shapes = (({0: torch.export.Dim("n", min=2, max=9)},),)
    program = compile_model(Calling(torch.tanh), (noise(9),), dynamic_shapes=shapes)
    assert "other_calls" not in check(sound, program, [(noise(9),)] * 2).metrics
    verdict = check(sound, program, [(noise(9),), (noise(2),)])
    assert verdict.metrics["other_calls"] == verdict.runs[0].count
    assert resolve_thresholds({"latency": 0.3})["other_calls"] == 0.3


def test_a_shape_drops_no_samples():
    with pytest.raises(ModelFailure, match="would not be run"):
        compile_model(nn.Tanh(), [X, X], shape=(1, 4))


def test_nan_in_a_sample_is_no_fault_of_a_pass(sound):
    program = compile_model(seeded(lambda: nn.Linear(4, 4)), X, flow="int8")
    with pytest.raises(Mismatch, match="holds NaN in sample 1") as caught:
        check(sound, program, [X, (torch.tensor([[0, 1, torch.nan, 0]]),)])
    assert (caught.value.cause.culprit, caught.value.cause.wrong_pass) == ("model", "")


def test_a_fold_that_breaks_the_graph_is_no_fault_of_the_model():
    model = nn.Sequential(nn.ConvTranspose2d(8, 8, 2, groups=8), nn.BatchNorm2d(8))
    with pytest.raises(ModelFailure) as caught:
        compile_model(model, (noise(1, 8, 4, 4),), flow="int8")
    cause = caught.value.cause
    assert (cause.culprit, cause.known_bug) == ("rewrite", "batch-norm-of-other-channels")


def test_a_full_disk_is_no_crash_of_the_compiler():
    def writes_a_file(module):
        Path("/dev/full").write_text("graph")

    with pytest.raises(BenchFault, match=r"fault of this computer.*No space left"):
        compile_model(nn.Tanh(), X, flow=Flow("writing", base="float", passes=[writes_a_file]))


class SqueezeAndExcite(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act, self.gate = nn.Conv2d(4, 8, 3), nn.Hardswish(), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        y = self.act(self.conv(x))
        return y * self.gate(nn.functional.adaptive_avg_pool2d(y, 1)).sigmoid()


def test_an_error_that_one_reader_hides_is_not_blamed_on_another():
    """The Cortex-M hardswish is a little off here, and the mean of its result is not."""
    image, model = seeded(lambda: (3 * torch.randn(1, 4, 18, 18), SqueezeAndExcite()), seed=2)
    model.conv.bias.data -= 2
    samples = [(image.to(memory_format=torch.channels_last),)]
    last = compile_model(model, samples, flow="cmsis-nn").chain(samples).stages()[-1]
    assert last.followed.first_lost.origin.module == "act"


def test_a_refusal_at_an_index_after_a_colon_is_reported(sound):
    x = noise(2, 5)
    program = compile_model(Calling(lambda x, i: x[:, i]), (x, torch.tensor([0, 1])))
    with pytest.raises(ModelFailure, match="index") as caught:
        check(sound, program, (x, torch.tensor([0, 7])), expected=(torch.zeros(2, 2),))
    assert "failed:" not in str(caught.value).replace("Check failed", "")


@pytest.mark.parametrize("is_refused", [True, False])
@pytest.mark.parametrize("function", ["recognize", "_how_it_was_made"])
def test_a_fault_in_our_diagnosis_hides_no_failure(faulty, monkeypatch, is_refused, function):
    monkeypatch.setattr(f"harness.verdict._failure.{function}", lambda *_: 1 / 0)
    x, which = noise(2, 5), torch.tensor([0, 7])
    if is_refused:
        program = compile_model(Calling(lambda x, i: x[:, i]), (x, which % 5))
        arguments = {"samples": (x, which), "expected": (torch.zeros(2, 2),)}
    else:
        program, arguments = compile_model(nn.Sigmoid(), (x,)), {"samples": (x,)}
    with pytest.raises(ModelFailure, match="failed: ZeroDivisionError"):
        check(faulty, program, **arguments).raise_on_mismatch()
