"""Data is cut to fit the model's example, and never makes another program of it."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from harness import ModelFailure
from harness.evaluate import evaluate
from harness.program import Request, read_batches
from tests.support.small_models import Calling, Recurrent, noise, seeded

OVER_TIME = Calling(lambda x: x.cumsum(0))


def shapes(model, example, data, **options):
    samples = Request(model, example, **options).with_data(data).samples
    return [tuple(sample[0].shape) for sample in samples]


@pytest.mark.parametrize(
    ("model", "example", "data", "count"),
    [
        (OVER_TIME, (5, 1, 4), [noise(5, 1, 4)] * 3, 3),
        (OVER_TIME, (5, 1, 4), DataLoader(noise(7, 5, 1, 4), batch_size=5), 7),
        (nn.Tanh(), (4,), [noise(4, 4)], 4),
        (nn.Tanh(), (1, 4), [noise(6, 4)], 6),
        (nn.Tanh(), (3, 4), [noise(3, 4), noise(5, 4), noise(1, 4)], 3),
    ],
)
def test_samples_have_the_shape_of_the_example(model, example, data, count):
    assert shapes(model, (noise(*example),), data) == [example] * count
    assert shapes(model, None, data, shape=example) == [example] * count


@pytest.mark.parametrize(
    ("model", "example", "data", "cause"),
    [
        (OVER_TIME, (noise(5, 4),), [noise(10, 4)], "other results for those rows"),
        (OVER_TIME, None, [noise(5, 4)], "may be one sample, such as a sequence"),
        (nn.Tanh(), (noise(1, 4),), [noise(2, 6)], "holds 2x6, and the model's example has 1x4"),
        (nn.Tanh(), (noise(3, 4),), [noise(7, 4)], "7 rows, which leaves some over"),
    ],
)
def test_data_that_does_not_plainly_fit_is_refused(model, example, data, cause):
    with pytest.raises(ModelFailure, match=cause):
        shapes(model, example, data)


def test_the_program_is_the_examples_in_layout_too_and_the_data_calibrates():
    example = (noise(1, 3, 2, 2).to(memory_format=torch.channels_last),)
    data = [100 * noise(20, 3, 2, 2)]
    request = Request(nn.ReLU(), example, flow="int8", quantized_io=True).with_data(data)
    method = request.program.method()
    taken = method.values[method.inputs[0]]
    assert taken.dim_order == (0, 2, 3, 1) and taken.quantization.scale > 1


def double_images():
    return nn.ReLU(), (noise(1, 3, 2, 2).double().to(memory_format=torch.channels_last),)


def test_an_input_file_takes_the_layout_and_precision_of_the_example(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 3, 2, 2)))
    ((x,),) = Request(f"{__file__}:double_images", tmp_path / "x.npy").samples
    assert (x.dim_order(), x.dtype) == ((0, 2, 3, 1), torch.float64)


def test_a_file_of_sequences_calibrates_with_whole_sequences(tmp_path):
    np.save(tmp_path / "data.npy", noise(3, 5, 4).numpy())
    source = Request(
        OVER_TIME, (noise(5, 4),), flow="int8", calibration=tmp_path / "data.npy"
    ).source
    assert [x.shape for (x,) in source.calibration["forward"]] == [(5, 4)] * 3


def test_rows_that_are_joined_keep_their_labels(native):
    scores = noise(12, 3)
    labels = torch.cat([scores[:9].argmax(1), scores[9:].argmin(1)])
    found = evaluate(native, nn.Tanh(), [(scores, labels)], shape=(4, 3))
    assert (found.samples, found.accuracy["board"]) == (3, 0.75)


class Masked(nn.Module):
    def forward(self, x, mask=None):
        return x if mask is None else x * mask


def test_an_optional_input_is_not_dropped_as_labels():
    x, mask = noise(2, 4), noise(2, 4, seed=1)
    samples = Request(Masked(), (x[:1], mask[:1])).with_data([(x, mask)]).samples
    assert samples.labels is None and len(samples[0]) == 2
    with pytest.raises(ModelFailure, match="its labels, or the model's input mask"):
        read_batches([(x, mask)], Masked())
    assert len(read_batches([(x, torch.tensor([0, 1]))], Masked()).labels) == 2
    assert len(read_batches([((x,), mask)], Masked()).labels) == 2


@pytest.mark.parametrize("labels", [torch.arange(6), noise(6, 16)], ids=["classes", "targets"])
def test_labels_may_stand_where_the_state_is_left_out(labels):
    request = Request(seeded(Recurrent), (noise(1, 16), noise(1, 32)), feedback={"h": 1})
    samples = request.with_data([(noise(6, 16), labels)]).samples
    np.testing.assert_equal(np.concatenate(samples.labels), labels.numpy())
    np.testing.assert_equal(np.asarray(samples[0][1]), noise(1, 32).numpy())
