"""Whole networks."""

import pytest

from harness.flows import find_flow
from harness.models import digits, zoo
from tests.support.cases import parameters


@pytest.mark.parametrize("case", parameters(zoo.cases()))
def test_network(check_model, flow, case, hil_seed):
    model, example = case.build()
    check_model(
        model,
        [example, *case.samples(1, hil_seed)],
        flow=flow,
        calibration=[example, *case.samples(7)],
        name=case.name,
        feedback=case.feedback,
        accelerated=find_flow(flow).backend.name in case.accelerated,
    )


@pytest.mark.full
@pytest.mark.flows("cmsis-nn", "neutron")
@pytest.mark.parametrize("adapt", [False, True], ids=["plain", "adapted"])
@pytest.mark.parametrize("case", parameters(zoo.survey()))
def test_survey(check_model, flow, case, adapt, hil_seed):
    model, example = case.build()
    check_model(
        model,
        case.samples(2, hil_seed),
        flow=flow,
        calibration=[example, *case.samples(15)],
        name=case.name,
        adapt=adapt,
        accelerated=False,
    )


@pytest.mark.full
def test_digits_keeps_its_accuracy(check_model, flow):
    images, labels = digits.data(held_out=True)
    training, _ = digits.data(held_out=False)
    check_model(
        digits.trained(),
        [(image,) for image in images.split(1)],
        flow=flow,
        calibration=[(image,) for image in training[:100].split(1)],
        name="digits",
        labels=labels.tolist(),
        min_accuracy=0.97,
    )
