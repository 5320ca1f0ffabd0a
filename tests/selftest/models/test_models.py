import zlib
from collections import Counter

import pytest
import torch

from harness import ModelFailure
from harness.models import catalogue, digits, zoo

# As released: a checksum of the state dict's names and shapes, and the first two outputs.
FINGERPRINTS = {
    "digits": (0x58E0EE21, [-3.74044, -10.13073]),
    "cifarnet": (0x6A0732F, [0.20046, 0.02724]),
    "cifarnet-logits": (0x6A0732F, [-0.43411, 0.64161]),
    "ds-cnn": (0x96D59637, [0.75897, 4.17073]),
    "resnet8": (0xC96DCB70, [0.93635, -0.10387]),
    "mobilenet-v1": (0x1847D0D8, [1.02019, -0.67901]),
    "autoencoder": (0x1ADABF65, [0.1836, 1.16628]),
    "mobilenet-v2": (0x44D11669, [0.40902, 1.0067]),
    "denoiser": (0xB5ABAEC3, [0.54549, 0.44267]),
}


def first_output(model, inputs):
    result = model(*inputs)
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("case", zoo.cases(), ids=lambda case: case.name)
def test_a_name_means_the_same_network_for_ever(case):
    model, example = case.build()
    shapes = [(name, list(value.shape)) for name, value in model.state_dict().items()]
    checksum, outputs = FINGERPRINTS[case.name]
    assert zlib.crc32(str(shapes).encode()) == checksum
    assert first_output(model, example).flatten()[:2].tolist() == pytest.approx(outputs, abs=1e-4)


def test_the_digits_model_has_its_stated_accuracy_on_unseen_images():
    assert (len(digits.data(held_out=True)[1]), len(digits.data(held_out=False)[1])) == (360, 1437)
    assert digits.accuracy(digits.trained()) == pytest.approx(353 / 360)


def test_the_training_code_learns():
    assert digits.accuracy(digits.train(epochs=3)) > 0.9


@pytest.mark.parametrize("case", zoo.cases(), ids=lambda case: case.name)
def test_a_networks_first_layer_reaches_its_output(case):
    model, _ = case.build()
    batch = [torch.cat(column) for column in zip(*case.samples(8), strict=True)]
    with torch.no_grad():
        right = first_output(model, batch)
        first = next(model.parameters())
        first.copy_(first.roll(1, 0))
        change = (first_output(model, batch) - right).abs().max()
    step = (right.max() - right.min()) / 255
    assert right.std(0).mean() > step
    assert change > 8 * step


def test_the_catalogue_has_at_least_300_cases_with_distinct_names():
    names = Counter(case.name for case in catalogue.cases())
    assert len(names) >= 300
    assert names.most_common(1)[0][1] == 1


def test_every_case_is_repeatable_finite_and_varied():
    generator = torch.get_rng_state()
    for case in catalogue.cases():
        (model, inputs), (again, same_inputs) = case.build(), case.build()
        output = model(*inputs)
        assert torch.equal(output, again(*same_inputs)), case.name
        assert output.isfinite().all(), case.name
        assert len(output.unique()) > min(output.numel() // 4, 20), case.name
    assert torch.equal(torch.get_rng_state(), generator)


def test_an_unknown_case_names_the_nearest():
    with pytest.raises(ModelFailure, match="Nearest: conv2d-depthwise"):
        catalogue.case("conv2d-deptwise")
