import json
import math
import re

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from harness import Mismatch, ModelFailure
from harness.evaluate import BoundMissed, Bounds, evaluate
from harness.flows import Flow
from harness.program import compile_model
from harness.run import open_board
from tests.support.labs import faulty_lab, needs_m33_runtime
from tests.support.small_models import noise, seeded
from tests.support.trained import busiest_channel, held_out, loader, perceptron, scale_channel


@pytest.fixture(scope="module")
def sound(native):
    return evaluate(native, perceptron(), loader(), flow="int8")


def worst(found):
    return next(layer for layer in found.layers if layer.name == found.worst_layer)


def test_the_figures_are_those_of_all_samples_together(native, sound):
    images, labels = held_out()
    with torch.no_grad():
        floats = perceptron()(images)
    runs = native.run_sequence(sound.program, [(image,) for image in images.split(1)])
    board = torch.cat([torch.from_numpy(run.outputs[0]) for run in runs])
    snr = 10 * math.log10(floats.square().sum() / (board - floats).square().sum())

    assert sound.samples == 360 > len(sound.verdict.runs), "it ran in parts"
    assert sound.accuracy["float"] == (floats.argmax(1) == labels).sum().item() / 360 > 0.9
    assert sound.accuracy["board"] == (board.argmax(1) == labels).sum().item() / 360
    assert sound.snr_db == pytest.approx(snr, abs=0.01)
    assert sound.verdict.metrics["float_snr_db"] == pytest.approx(snr, abs=0.01)
    assert [layer.name for layer in sound.layers][1:] == ["0", "2", "4"]
    assert not any(layer.cause for layer in sound.layers)


@pytest.mark.parametrize("layer", [0, 2])
def test_an_outlier_channel_is_named_and_the_advice_mends_it(native, layer):
    channel = busiest_channel(perceptron(), layer)
    model = scale_channel(perceptron(), layer, channel, 1000)
    with pytest.raises(BoundMissed, match=f"lost in layer {layer} .*Channel {channel} ") as caught:
        evaluate(native, model, loader(64), flow="int8", bounds=Bounds(max_accuracy_drop=0.05))
    found = caught.value.evaluation
    assert found.accuracy["float"] > 0.85 > 0.5 > found.accuracy["board"]
    assert (found.worst_layer, worst(found).cause) == (str(layer), "outlier channel")

    factor = int(re.search(r"by about (\d+)", worst(found).advice)[1])
    fixed = scale_channel(model, layer, channel, 1 / factor)
    evaluate(native, fixed, loader(64), flow="int8", bounds=Bounds(0.85, 0.05, 30))


@pytest.mark.parametrize(
    ("gain", "cause"), [(0.3, "too little calibration"), (60, "range too wide")]
)
def test_calibration_that_is_unlike_the_data_is_named(native, sound, gain, cause):
    calibration = (held_out(1)[0] * gain,)
    found = evaluate(native, perceptron(), loader(64), flow="int8", calibration=calibration)
    assert found.snr_db < sound.snr_db - 15
    assert worst(found).cause == cause


def test_a_range_that_the_quantizer_fixed_is_not_blamed_on_calibration(native):
    from torchao.quantization.pt2e.quantizer import FixedQParamsQuantizationSpec

    from harness.flows._int8_quantizer import Int8Quantizer

    class Narrow(Int8Quantizer):
        def annotate(self, model):
            last = super().annotate(model).graph.output_node().all_input_nodes[0]
            last.meta["quantization_annotation"].output_qspec = FixedQParamsQuantizationSpec(
                torch.int8, 0.02, 0, -128, 127, torch.per_tensor_affine
            )
            return model

    flow = Flow("narrow", base="int8", quantizer=Narrow)
    found = evaluate(native, perceptron(), loader(32), flow=flow)
    assert (found.worst_layer, worst(found).cause) == ("4", "saturated range")
    assert worst(found).clipped > 0.3


def test_the_layers_are_studied_on_what_the_quantized_graph_computes(native):
    """With a batch norm folded away, and integers in and out."""

    def network():
        norm = nn.BatchNorm2d(4)
        nn.init.uniform_(norm.weight, 0.5, 3)
        layers = nn.Conv2d(2, 4, 3), norm, nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(36, 5)
        return nn.Sequential(*layers)

    found = evaluate(native, seeded(network), [noise(24, 2, 5, 5)], flow="int8", quantized_io=True)
    assert found.accuracy == {} and 30 < found.snr_db < 60
    assert found.layers[-1].snr_db == pytest.approx(found.quantized_snr_db, abs=0.1)
    assert [(layer.name, layer.operator) for layer in found.layers][1:] == [
        ("0", "conv2d"),
        ("4", "linear"),
    ]


def test_a_wrong_kernel_is_a_mismatch_and_not_the_cost_of_quantization(tmp_path):
    model = seeded(lambda: nn.Sequential(nn.Linear(64, 12), nn.Sigmoid(), nn.Linear(12, 10)))
    verdicts = []
    with (
        open_board("faulty", lab=faulty_lab(tmp_path)) as board,
        pytest.raises(Mismatch, match=r"(?s)not what quantization costs.*aten::sigmoid"),
    ):
        evaluate(board, model, loader(8), flow="int8", on_verdict=lambda _, v: verdicts.append(v))
    assert not verdicts[0].passed and "accuracy" not in verdicts[0].metrics


@pytest.mark.parametrize(
    ("bound", "said"),
    [
        ("min_accuracy", "below min_accuracy"),
        ("max_accuracy_drop", "by more than max_accuracy_drop"),
        ("min_snr_db", "below min_snr_db"),
    ],
)
def test_each_bound_holds_at_the_figure_and_fails_just_past_it(sound, bound, said):
    board, floats = sound.accuracy["board"], sound.accuracy["float"]
    at = {"min_accuracy": board, "max_accuracy_drop": floats - board, "min_snr_db": sound.snr_db}
    Bounds(**{bound: at[bound]}).enforce(sound)
    with pytest.raises(BoundMissed, match=said):
        Bounds(**{bound: at[bound] + (-1e-3 if "max" in bound else 1e-3)}).enforce(sound)


def test_an_own_metric_sees_all_samples_at_once(native, sound):
    def distinct_labels_hit(outputs, labels):
        assert outputs.shape == (300, 10)
        return len(labels[outputs.argmax(1) == labels].unique())

    found = evaluate(native, sound.program, loader(300), metric=distinct_labels_hit)
    assert found.accuracy == {"float": 10, "quantized": 10, "board": 10}
    assert json.loads(found.to_json())["metric"] == "distinct_labels_hit"


def test_a_metric_that_is_not_a_number_meets_no_bound(native):
    with pytest.raises(BoundMissed, match="nan"):
        evaluate(
            native, perceptron(), loader(2), metric=lambda *_: math.nan, bounds=Bounds(None, 1)
        )


def test_an_input_that_the_model_writes_to_is_not_taken_for_its_scores(native):
    class Scaling(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = perceptron()

        def forward(self, pixels):
            pixels /= 16
            return self.network(pixels)

    images, labels = held_out(16)
    found = evaluate(native, Scaling(), [(images * 16, labels)])
    assert found.accuracy["board"] == found.accuracy["float"] > 0.8


def test_a_model_that_comes_quantized_has_no_float_figures(native):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    from harness.flows._int8_quantizer import Int8Quantizer

    images, labels = held_out(16)
    prepared = prepare_pt2e(
        torch.export.export(perceptron(), (images[:1],)).module(), Int8Quantizer()
    )
    for image in images.split(1):
        prepared(image)
    found = evaluate(native, convert_pt2e(prepared), [(images, labels)], flow="int8")
    assert found.accuracy.keys() == {"quantized", "board"} and found.accuracy["board"] > 0.8
    assert found.worst_layer is None and json.loads(found.to_json())["snr_db"] is None
    with pytest.raises(ModelFailure, match="needs the float model"):
        evaluate(native, found.program, [(images, labels)], bounds=Bounds(min_snr_db=1))


IMAGES, LABELS = held_out(4)


@pytest.mark.parametrize(
    ("data", "options", "said"),
    [
        ([], {}, "no samples"),
        (3, {}, "data is a int"),
        ([(IMAGES, LABELS[:3])], {}, r"Batch 0 holds 4 samples, and 3 labels"),
        ([(IMAGES, LABELS), (IMAGES,)], {}, "only one has labels"),
        ([(IMAGES, LABELS + 10)], {}, "the model has 10 classes"),
        ([(IMAGES, LABELS + 0.5)], {}, "not class numbers"),
        ([(IMAGES, torch.eye(10)[LABELS])], {}, "Accuracy cannot be read"),
        ([IMAGES], {"bounds": Bounds(min_accuracy=0.5)}, "has no labels"),
        ([(IMAGES, LABELS)], {"bounds": Bounds(max_accuracy_drop=1)}, "decides nothing"),
        ([(IMAGES, LABELS)], {"bounds": Bounds(min_accuracy=90)}, "decides nothing"),
        ([(IMAGES, LABELS)], {"metric": lambda outputs, _: outputs}, "not one number"),
        ([(IMAGES, LABELS)], {"flow": "float"}, "flow cannot apply"),
    ],
)
def test_bad_requests_are_refused(native, sound, data, options, said):
    with pytest.raises(ModelFailure, match=said):
        evaluate(native, sound.program, data, **options)


def test_a_program_without_its_model_is_refused(native):
    with pytest.raises(ModelFailure, match="no float model"):
        evaluate(native, compile_model(perceptron(), (IMAGES[:1],)).pte, loader(2))


@needs_m33_runtime
def test_the_outlier_is_found_in_cmsis_nn_too():
    model = scale_channel(perceptron(), 2, busiest_channel(perceptron(), 2), 300)
    with open_board("qemu-m33") as board:
        data = DataLoader(TensorDataset(*held_out(64)), batch_size=32)
        found = evaluate(board, model, data, flow="cmsis-nn")
    assert found.accuracy["float"] > 0.85 > 0.5 > found.accuracy["board"]
    assert (found.worst_layer, worst(found).cause) == ("2", "outlier channel")
