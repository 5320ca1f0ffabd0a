"""Every operator of the Neutron and Cortex-M backends, alone."""

import pytest

from harness.flows import find_flow
from harness.models import catalogue
from tests.support.cases import parameters


@pytest.mark.parametrize("case", parameters(catalogue.cases()))
def test_operator(check_model, flow, case, hil_seed):
    model, example = case.build()
    expectation = (
        "accelerated" if find_flow(flow).backend.name in case.accelerated else "not_accelerated"
    )
    check_model(
        model,
        [example, *case.samples(2, hil_seed)],
        flow=flow,
        calibration=[example, *case.samples(2)],
        name=case.name,
        **{expectation: [case.operator]},
    )
