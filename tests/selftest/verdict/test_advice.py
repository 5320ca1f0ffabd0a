"""A failure that lies in the model says so, and following its advice mends it."""

import math

import pytest
import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from harness import ModelFailure, Unsupported
from harness.flows import Flow
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.labs import needs_m33_runtime
from tests.support.small_models import Calling, noise, seeded

ROWS, IMAGE = (noise(4, 8),), (noise(1, 3, 6, 6),)


def checked(board, model, inputs, flow="int8", **options):
    check(board, compile_model(model, inputs, flow=flow, **options), inputs).raise_on_mismatch()


def failure_of(*arguments, **options):
    with pytest.raises(ModelFailure) as caught:
        checked(*arguments, **options)
    return caught.value


class Dropping(nn.Linear):
    obeys = False

    def forward(self, x):
        return nn.functional.dropout(super().forward(x), training=self.training or not self.obeys)


@pytest.mark.parametrize("flow", ["float", "int8"])
def test_dropout_that_is_left_on(sound, flow):
    error = failure_of(sound, model := Dropping(8, 8), ROWS, flow)
    assert (error.cause.culprit, error.cause.operator) == ("model", "aten::dropout")
    assert "training=self.training" in error.hint
    model.obeys = True
    checked(sound, model, ROWS, flow)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(8)], ids=["dropout", "norm"])
def test_a_model_exported_before_eval(sound, layer):
    model = nn.Sequential(nn.Linear(8, 8), layer)
    error = failure_of(sound, torch.export.export(model.train(), ROWS), ROWS, "float")
    assert (error.cause.culprit, error.cause.layer, "eval()" in error.hint) == ("model", "1", True)
    checked(sound, torch.export.export(model.eval(), ROWS), ROWS, "float")


def test_random_numbers(sound):
    error = failure_of(sound, Calling(lambda x: x + torch.rand(8)), ROWS, "float")
    assert error.cause.operator == "aten::rand" and "an input" in error.hint
    checked(sound, Calling(torch.add), (*ROWS, torch.rand(8)), "float")


def test_nan_is_traced_to_the_layer_weight_or_sample_that_brings_it(sound):
    def network(function):
        return seeded(lambda: nn.Sequential(nn.Linear(8, 8), Calling(function), nn.Linear(8, 4)))

    error = failure_of(sound, network(torch.log), ROWS)
    assert (error.cause.operator, error.cause.layer) == ("aten::log", "1") and "clamp" in error.hint
    checked(sound, model := network(lambda x: x.clamp(min=1e-3).log()), ROWS)
    spoiled = [ROWS, (ROWS[0] * math.nan,)]
    assert "NaN in sample 1" in failure_of(sound, model, ROWS, calibration=spoiled).message
    model[2].weight.data[0, 0] = math.nan
    assert "its weight 2.weight holds NaN" in failure_of(sound, model, ROWS).message


@pytest.mark.parametrize(
    ("change", "cure"),
    [
        (lambda layer: prune.l1_unstructured(layer, "weight", 0.5), prune.remove),
        (parametrizations.weight_norm, parametrize.remove_parametrizations),
    ],
    ids=["pruned", "parametrized"],
)
def test_a_weight_that_is_computed(sound, change, cure):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
    change(model[0])
    error = failure_of(sound, model, IMAGE)
    assert error.cause.layer == "0" and f'{cure.__name__}(layer, "weight")' in error.hint
    cure(model[0], "weight")
    checked(sound, model, IMAGE)


@pytest.mark.filterwarnings("ignore")
def test_a_model_quantized_by_torch_ao(sound):
    model = nn.Sequential(nn.Linear(8, 8))
    error = failure_of(sound, torch.ao.quantization.quantize_dynamic(model, {nn.Linear}), ROWS)
    assert error.cause.layer == "0" and "float model" in error.hint
    checked(sound, model, ROWS)


class MixesLayouts(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.mul.Tensor:
            copy, order = ops.edge.dim_order_ops._to_dim_order_copy.default, [0, 2, 3, 1]
            args = (super().call_operator(copy, args[:1], {"dim_order": order}, meta), args[1])
        return super().call_operator(op, args, kwargs, meta)


def test_a_bug_is_a_known_one_only_if_it_is_there_without_the_users_pass(sound):
    mine = Flow("mine", base="float", passes=[MixesLayouts])
    assert "known bug" not in failure_of(sound, Calling(torch.mul), IMAGE * 2, mine).message
    mixed = IMAGE[0].to(memory_format=torch.channels_last), IMAGE[0]
    assert "known bug" in failure_of(sound, Calling(torch.sub), mixed, mine).message


def test_a_wrong_view_is_blamed_and_not_its_reader(sound):
    model = nn.Sequential(nn.Flatten(2), nn.Linear(36, 3))
    error = failure_of(sound, model, (IMAGE[0].to(memory_format=torch.channels_last),))
    assert error.cause.layer == "0"


@needs_m33_runtime
def test_another_flow_is_advised_only_where_it_has_the_kernels():
    spectrum = Calling(lambda x: x.stft(8, 4, window=torch.ones(8), return_complex=True).abs())
    with open_board("qemu-m33") as board:
        error = failure_of(board, spectrum, (noise(1, 32),), "cmsis-nn")
        assert isinstance(error, Unsupported) and "Run the model in" not in error.hint
        assert (
            "Run the model in float or int8"
            in failure_of(board, nn.Hardswish(), ROWS, "cmsis-nn").hint
        )
        for flow in ("float", "int8"):
            checked(board, nn.Hardswish(), ROWS, flow)
        error = failure_of(board, nn.AvgPool2d(2), IMAGE, "cmsis-nn", layout="contiguous")
        assert 'Without layout="contiguous"' in error.message and "known bug" not in error.message
        checked(board, nn.AvgPool2d(2), IMAGE, "cmsis-nn")
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(64, 2))
        shares = [
            check(
                board, compile_model(model, IMAGE, flow="cmsis-nn", layout=layout), IMAGE
            ).metrics["accelerated"]
            for layout in (None, "contiguous")
        ]
        assert shares[0] == 1 and 0 < shares[1] < 0.1
