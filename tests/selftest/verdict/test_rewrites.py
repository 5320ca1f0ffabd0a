"""Between the model and its quantized graph, only rounding may differ."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torchao.quantization.pt2e import MinMaxObserver, quantize_pt2e
from torchao.quantization.pt2e.quantizer import QuantizationAnnotation, QuantizationSpec, Quantizer

from harness import Mismatch
from harness.evaluate import evaluate
from harness.flows import Flow, find_flow
from harness.models import zoo
from harness.program import compile_model
from harness.record import Entry, entry_from_json, entry_to_json, observe
from harness.record._summary import _row
from harness.run import open_board
from harness.verdict import check, replay
from tests.support.labs import needs_m33_runtime
from tests.support.rewrite_mutations import STATEFUL, Recurrent, flow_with, in_rewrite
from tests.support.small_models import Calling, noise, seeded

IMAGE = (noise(1, 4, 6, 7),)
FRAMES = [(noise(1, 8, seed=n),) for n in range(12)]


def trained_norm():
    norm = nn.BatchNorm2d(4)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.3, 3)
    return norm


class Normed(nn.Module):
    def __init__(self, skip):
        super().__init__()
        self.conv, self.norm, self.skip = nn.Conv2d(4, 4, 3), trained_norm(), skip

    def forward(self, x):
        y = self.conv(x)
        return self.norm(y) + y if self.skip else self.norm(y)


class Linears(Quantizer):
    def __init__(self, spec):
        self.spec = spec

    def annotate(self, model):
        for node in model.graph.find_nodes(
            op="call_function", target=torch.ops.aten.linear.default
        ):
            annotation = QuantizationAnnotation({node.args[0]: self.spec}, _annotated=True)
            node.meta["quantization_annotation"] = annotation
        return model

    def validate(self, model):
        pass


def verdict_on(board, model, inputs, flow="int8", **options):
    return check(board, compile_model(model, inputs, flow=flow, **options), inputs)


def test_a_fold_into_a_convolution_with_another_reader_fails_and_is_named(sound, tmp_path):
    assert verdict_on(sound, seeded(lambda: Normed(skip=False)), IMAGE).passed
    program = compile_model(seeded(lambda: Normed(skip=True)), IMAGE, flow="int8")
    cause = (verdict := check(sound, program, IMAGE, failures=tmp_path)).cause
    assert (cause.culprit, cause.stage, cause.layer) == ("rewrite", "quantize", "conv")
    assert cause.wrong_pass == "_fuse_conv_bn_"
    assert not replay(sound, verdict.folder).passed
    with pytest.raises(Mismatch, match="not what quantization costs"):
        evaluate(sound, program, [IMAGE[0]])


def test_an_output_of_another_shape_fails(sound):
    class PoolsEverything(PassBase):
        def call(self, module):
            pool = torch.ops.aten.adaptive_avg_pool2d.default
            for node in module.graph.find_nodes(op="call_function", target=pool):
                node.args = (node.args[0], [1, 1])
            module.recompile()
            return PassResult(module, True)

    model = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d((3, 7)))
    verdict = verdict_on(sound, model, IMAGE, flow_with(PoolsEverything(), "int8"))
    assert (verdict.wrong_pass, verdict.cause.layer) == ("PoolsEverything", "1")
    assert "has shape (1, 4, 1, 1)" in verdict.explanation


def test_a_model_that_exports_other_code_than_it_runs_fails(sound):
    model = Calling(lambda x: x * (2 if torch.compiler.is_exporting() else 3))
    cause = verdict_on(sound, model, IMAGE).cause
    assert (cause.stage, cause.wrong_pass) == ("export", "torch.export")


@pytest.mark.parametrize("quantized_io", [False, True])
def test_a_conversion_that_rounds_otherwise_than_it_calibrated_fails(
    sound, monkeypatch, quantized_io
):
    fold = quantize_pt2e.constant_fold

    def careless(module, constraint):
        fold(module, constraint)
        next(b for b in module.buffers() if b.dtype == torch.int8)[0].neg_()

    model, inputs = seeded(lambda: nn.Sequential(nn.Linear(8, 8))), (noise(4, 8),)
    assert verdict_on(sound, model, inputs, quantized_io=quantized_io).passed
    monkeypatch.setattr(quantize_pt2e, "constant_fold", careless)
    verdict = verdict_on(sound, model, inputs, quantized_io=quantized_io)
    assert (verdict.wrong_pass, verdict.cause.layer) == ("constant_fold", "0")


def test_coarse_quantization_is_no_failure(sound):
    two_bits = QuantizationSpec(torch.int8, MinMaxObserver, -2, 1, torch.per_tensor_affine)
    flow = Flow("coarse", base="int8", quantizer=Linears(two_bits))
    verdict = verdict_on(sound, seeded(lambda: nn.Linear(8, 8, bias=False)), (noise(16, 8),), flow)
    assert verdict.passed and not verdict.unchecked and verdict.metrics["float_snr_db"] < 10


def test_a_sound_fold_in_a_model_that_magnifies_rounding_is_no_failure(sound):
    chaotic = Calling(lambda x: ((x * 3e4).sin(), (x * 1e4).floor() % 2 > 0))
    verdict = verdict_on(sound, nn.Sequential(seeded(lambda: Normed(skip=False)), chaotic), IMAGE)
    assert verdict.passed, verdict.explanation


def test_a_link_that_cannot_be_checked_is_marked_in_the_table(sound):
    exported = torch.export.export(seeded(lambda: nn.Linear(8, 8)), FRAMES[0]).module()
    trained = quantize_pt2e.prepare_qat_pt2e(exported, find_flow("int8").backend.quantizer({}))
    trained(*FRAMES[0])
    program = compile_model(trained, FRAMES, flow="int8")
    verdict = check(sound, program, FRAMES)
    result = observe("test_it", program, verdict.runs[-1], verdict)
    assert verdict.passed and result.unchecked == ("the rewrites before lowering",)
    assert entry_from_json(entry_to_json(Entry(result))).result.unchecked == result.unchecked
    assert "passed, checked less" in _row([result], "passed")


def test_a_model_that_came_quantized_is_checked_as_it_came(sound):
    exported = torch.export.export(seeded(lambda: nn.Linear(8, 8)), FRAMES[0]).module()
    prepared = quantize_pt2e.prepare_pt2e(exported, find_flow("int8").backend.quantizer({}))
    prepared(*FRAMES[0])
    verdict = verdict_on(sound, quantize_pt2e.convert_pt2e(prepared), FRAMES)
    assert verdict.passed and not verdict.unchecked


def test_planted_rewrites_are_caught_and_named(sound):
    generator = random.Random(0)
    found = [in_rewrite(sound, zoo.case("digits"), "int8", generator) for _ in range(3)]
    found += [in_rewrite(sound, case, "int8", generator, "state") for case in STATEFUL[:3]]
    assert all(each.effect > 1 for each in found)
    assert [each for each in found if not (each.caught and each.named)] == []


def test_wrong_state_is_caught_with_one_sample(sound):
    class Forgets(PassBase):
        def call(self, module):
            (write,) = module.graph.find_nodes(
                op="call_function", target=torch.ops.aten.copy_.default
            )
            write.update_arg(1, module.graph.find_nodes(op="placeholder")[0])
            module.recompile()
            return PassResult(module, True)

    verdict = verdict_on(sound, seeded(Recurrent), FRAMES[0], flow_with(Forgets(), "int8"))
    assert (verdict.wrong_pass, verdict.cause.layer) == ("Forgets", "remembered")


class Gru(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(8, 8), nn.Linear(8, 8)
        self.register_buffer("h", torch.zeros(1, 1, 8))

    def forward(self, x):
        y, h = self.gru(x[None], self.h)
        self.h.copy_(h)
        return self.head(y[0])


def test_cmsis_nn_says_that_it_loses_a_buffer():
    with pytest.raises(Mismatch, match=r"(?s)loses its state.*buffer h.*keep_state=True") as caught:
        compile_model(seeded(Recurrent), FRAMES[0], flow="cmsis-nn")
    assert (caught.value.cause.culprit, caught.value.cause.layer) == ("rewrite", "remembered")
    program = compile_model(seeded(Recurrent), FRAMES, flow="cmsis-nn", keep_state=True)
    assert program.method().state and "cortex_m::quantized_linear.out" in program.operators


def test_a_buffer_that_a_pass_splits_in_two_is_lost_too():
    with pytest.raises(Mismatch, match=r"(?s)one name.*DeduplicateGetAttrPass.*keep_state=True"):
        compile_model(seeded(Gru), FRAMES[0], flow="cmsis-nn")
    assert compile_model(seeded(Gru), FRAMES[0], flow="cmsis-nn", keep_state=True).method().state


@needs_m33_runtime
@pytest.mark.parametrize("kind", [case._kind for case in STATEFUL])
def test_with_keep_state_the_board_remembers(kind):
    model = seeded(kind)
    program = compile_model(model, FRAMES, flow="cmsis-nn", keep_state=True)
    with open_board("qemu-m33") as board:
        verdict = check(board, program, FRAMES)
    verdict.raise_on_mismatch()
    with torch.no_grad():
        remembering = np.array([model(*frame).numpy() for frame in FRAMES])
        forgetting = np.array([seeded(kind)(*frame).numpy() for frame in FRAMES])
    got = np.array([run.outputs[0] for run in verdict.runs])
    assert np.abs(got - remembering).max() < np.abs(got - forgetting).max() / 4
