import json

import pytest
import torch
from torch import nn

from harness import ModelFailure
from harness.evaluate import evaluate
from harness.program import read_batches
from tests.support.small_models import Recurrent, frames, noise, seeded


def with_an_outlier():
    model = seeded(Recurrent)
    with torch.no_grad():
        model.hh.weight[0] *= 500
    return model


class InABuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = with_an_outlier()
        self.register_buffer("h", torch.zeros(1, 32))

    def forward(self, x):
        y, h = self.cell(x, self.h)
        self.h.copy_(h)
        return y


def test_the_recurrent_layer_is_blamed_with_state_of_either_kind(native):
    fed = evaluate(native, with_an_outlier(), frames(40), flow="int8", feedback={"h": 1})
    kept = evaluate(native, InABuffer(), [x for x, *_ in frames(40)], flow="int8")
    for found in (fed, kept):
        assert found.snr_db < 15
        alone = {layer.name.removeprefix("cell."): layer.alone_snr_db for layer in found.layers}
        assert alone["hh"] < 15 and alone["ih"] > 25 and alone["out"] > 25


class Drifting(nn.Module):
    """Its state is a sum, so that every rounding stays in it. What it is given adds up to zero."""

    def __init__(self, keep):
        super().__init__()
        self.keep = keep

    def forward(self, x, h):
        return h + x, self.keep * h + x


def test_the_closed_loop_is_reported_and_whether_its_error_grows(native):
    steps = noise(257, 1, 16).diff(dim=0)
    samples = [(steps[0], torch.zeros(1, 16)), *((x,) for x in steps[1:])]
    found = evaluate(native, Drifting(1.0), samples, flow="int8", feedback={"h": 1})
    assert found.error_grows and "grows with time" in str(found)
    assert found.snr_db < found.over_time[0].snr_db - 6
    assert found.verdict.metrics["float_snr_db"] == found.snr_db
    assert json.loads(found.to_json())["over_time"][-1]["last"] == 255
    reset = evaluate(native, found.program, samples, feedback={"h": 1}, reset_every=16)
    assert reset.snr_db > found.snr_db + 6
    forgetting = evaluate(native, Drifting(0.5), samples, flow="int8", feedback={"h": 1})
    assert not forgetting.error_grows and "does not grow" in str(forgetting)


def test_state_with_a_row_for_each_layer_is_no_batch():
    x, h = noise(1, 1, 8), noise(2, 1, 8)
    samples = read_batches([(x, h, torch.tensor([3])), (x, torch.tensor([4]))], Recurrent())
    assert [[each.shape for each in sample] for sample in samples] == [
        [x.shape, h.shape],
        [x.shape],
    ]
    assert [label.item() for label in samples.labels] == [3, 4]


BOXES = [noise(1, 4), noise(3, 4), noise(0, 4), noise(1, 4)]
RECORDS = [{"boxes": each, "file": f"{n}.png"} for n, each in enumerate(BOXES)]
LISTS = [each.tolist() for each in BOXES]


@pytest.mark.parametrize("labels", [BOXES, RECORDS, LISTS], ids=["tensors", "dicts", "lists"])
@pytest.mark.parametrize("form", ["lists of two", "lists of one", "bare"])
def test_labels_of_any_form_reach_a_metric_as_they_are(native, labels, form):
    images, seen = noise(4, 3), []
    rows = 2 if form == "lists of two" else 1
    batches = [
        (images[n : n + rows], labels[n] if form == "bare" else labels[n : n + rows])
        for n in range(0, 4, rows)
    ]
    evaluate(native, nn.Tanh(), batches, metric=lambda _, given: seen.append(given) or 1)
    assert repr(seen[0]) == repr(labels)


def test_such_labels_need_a_metric_and_an_entry_for_each_sample(native):
    with pytest.raises(ModelFailure, match="metric="):
        evaluate(native, nn.Tanh(), [(noise(4, 3), BOXES)])
    with pytest.raises(ModelFailure, match="Batch 0 holds 3 samples"):
        read_batches([(noise(3, 3), BOXES)])
