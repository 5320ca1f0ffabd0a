import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from harness.program import Sample, compile_model, read_batches
from harness.run import open_board
from harness.verdict import Tolerance, check
from tests.support.labs import faulty_lab
from tests.support.small_models import Accumulator, noise
from tests.support.trained import held_out, loader, perceptron

A, B, LABELS = noise(3, 2), noise(3, 2, seed=1), torch.tensor([2, 0, 1])


class One(nn.Module):
    def forward(self, x):
        return x


class Two(nn.Module):
    def forward(self, x, mask):
        return x * mask


@pytest.mark.parametrize(
    ("model", "batch", "wanted", "labelled"),
    [
        (One(), A, Sample(A), False),
        (One(), [A], Sample(A), False),
        (One(), [A, LABELS], Sample(A), True),
        (One(), (A.numpy(), [2, 0, 1]), Sample(A), True),
        (One(), {"image": A, "label": LABELS}, Sample(A), True),
        (Two(), [A, B], Sample(A, B), False),
        (Two(), [A, B, LABELS], Sample(A, B), True),
        (Two(), [[A, B], LABELS], Sample(A, B), True),
        (Two(), (Sample(A, mask=B), LABELS), Sample(A, mask=B), True),
        (Two(), {"mask": B, "x": A, "labels": LABELS}, Sample(x=A, mask=B), True),
    ],
)
def test_inputs_are_told_from_labels(model, batch, wanted, labelled):
    samples = read_batches(iter([batch, batch]), model)
    assert len(samples) == 6
    np.testing.assert_equal(list(samples[4]), [x[1:2].numpy() for x in wanted])
    np.testing.assert_equal(
        dict(samples[4].kwargs), {key: x[1:2].numpy() for key, x in wanted.kwargs.items()}
    )
    labels = samples.labels and np.concatenate(samples.labels).tolist()
    assert labels == ([2, 0, 1] * 2 if labelled else None)


def test_a_loader_calibrates_as_the_list_of_its_samples_does():
    images = held_out(40)[0]
    model, example = perceptron(), (images[:1],)
    listed = compile_model(model, [(x,) for x in images.split(1)], flow="int8")
    assert compile_model(model, loader(40), flow="int8").hash == listed.hash
    assert compile_model(model, example, flow="int8", calibration=loader(40)).hash == listed.hash
    assert compile_model(model, example, flow="int8", calibration=loader(2)).hash != listed.hash


def test_calibration_takes_the_batch_size_of_the_example():
    images, model = held_out(8)[0], nn.Sequential(perceptron(), nn.Flatten(0), nn.Linear(40, 2))
    listed = compile_model(model, [(x,) for x in images.split(4)], flow="int8")
    loaded = compile_model(model, (images[:4],), flow="int8", calibration=loader(8))
    assert loaded.hash == listed.hash


def test_a_shuffling_loader_is_read_once_and_its_labels_serve_min_accuracy(native):
    program = compile_model(perceptron(), (held_out(1)[0],))
    verdict = check(
        native, program, loader(64, shuffle=True), tolerance=Tolerance(min_accuracy=0.8)
    )
    assert verdict.passed and verdict.metrics["accuracy"] > 0.8


def test_state_carries_through_a_long_loader(native):
    data = DataLoader(TensorDataset(torch.ones(300, 3)), batch_size=64)
    model = Accumulator()
    model.total = model.total[None]
    verdict = check(native, compile_model(model, (torch.ones(1, 3),)), data)
    assert verdict.passed and verdict.runs[-1].outputs[0][0, 0] == 2 * 305


def test_one_wrong_sample_in_a_late_part_fails_the_check(tmp_path):
    class Gated(nn.Module):
        def forward(self, x, gate):
            return torch.sigmoid(x) * gate

    gates = torch.zeros(600, 1)
    gates[300] = 1
    data = DataLoader(TensorDataset(noise(600, 8), gates), batch_size=50)
    with open_board("faulty", lab=faulty_lab(tmp_path)) as board:
        verdict = check(board, compile_model(Gated(), data), data)
    assert not verdict.passed and "aten::sigmoid" in verdict.diverging_operator
    assert "In samples 256 to 511 of 600" in verdict.explanation
    assert "sample 44" in verdict.explanation.lower()
