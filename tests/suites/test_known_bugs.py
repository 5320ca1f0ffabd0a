"""Each known bug proves itself: its witness fails as its rule says, and its twin passes."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from harness import ModelFailure
from harness.flows import as_module
from harness.verdict import prove_bug
from tests.support.known_bugs import FIXED, KNOWN, what_to_remove
from tests.support.small_models import Calling

pytestmark = pytest.mark.full


def of_witnesses_in(name):
    cases = [
        pytest.param(bug, witness, id=f"{bug.name}-{number}-{witness.runtime}")
        for bug in KNOWN.values()
        for number, witness in enumerate(bug.witnesses, 1)
        if witness.flow == name
    ]

    @pytest.mark.flows(name)
    @pytest.mark.parametrize(("bug", "witness"), cases)
    def test(board, flow, bug, witness, record_property):
        if not witness.applies_on(board.cpu):
            pytest.skip(f"Only the {witness.runtime} runtime has the kernel with this bug.")
        proof = prove_bug(board, bug, witness)
        assert proof.status != "in doubt", f"{bug.name} excuses nothing here, as {proof.reason}."
        if proof.status == FIXED:
            record_property(FIXED, what_to_remove(bug, witness, proof))

    return test


test_in_float = of_witnesses_in("float")
test_in_int8 = of_witnesses_in("int8")
test_in_cmsis_nn = of_witnesses_in("cmsis-nn")
test_in_neutron = of_witnesses_in("neutron")


def pooled_and_multiplied():
    model = Calling(lambda x, y: functional.avg_pool2d(x, 2) @ y)
    return model, torch.randn(1, 2, 12, 12), torch.randn(1, 2, 6, 2)


def function_after_a_split():
    return Calling(lambda x: x.chunk(2)[0].tanh().relu()), torch.randn(16)


def clamp_that_clips_nothing():
    model = nn.Sequential(Calling(lambda x: x.rsqrt().clamp(0, 6)), nn.Linear(4, 2))
    return model, torch.rand(4) + 0.5


def linear_that_forks():
    model = as_module(lambda x, layer: ((y := layer(x)).relu(), y), nn.Linear(4, 8))
    return model, torch.randn(2, 4)


def comparison_beside_operators_that_are_right_on_integers():
    def chosen_among_others(x, y, image):
        pooled = functional.max_pool2d(image, 2, dilation=2)
        return torch.stack([x, y]), pooled, torch.where(x > 0.1, x, y), x + y

    inputs = torch.linspace(-1, 7, 32), -torch.rand(32), torch.randn(1, 2, 16, 16)
    return Calling(chosen_among_others), *inputs


def comparison_before_an_operator_that_is_lowered():
    def chosen_and_turned(x, y):
        turned = torch.where(x > 0.1, x, y).permute(1, 0)
        return turned, turned.contiguous()

    return Calling(chosen_and_turned), torch.randn(2, 8) - 1, torch.randn(2, 8)


def cat_of_fused_relus():
    def fire(x, one, three):
        return torch.cat([one(x).relu(), three(x).relu()], 1)

    model = as_module(fire, nn.Conv2d(4, 8, 1), nn.Conv2d(4, 8, 3, padding=1))
    return model, torch.randn(1, 4, 6, 6)


@pytest.mark.flows("cmsis-nn")
@pytest.mark.parametrize(
    ("case", "name"),
    [
        (pooled_and_multiplied, "view-of-channels-last"),
        (function_after_a_split, "function-taken-for-float"),
        (clamp_that_clips_nothing, "function-taken-for-float"),
        (linear_that_forks, "linear-taken-for-int32"),
        (comparison_beside_operators_that_are_right_on_integers, "comparison-with-number"),
        (comparison_before_an_operator_that_is_lowered, "comparison-with-number"),
        (cat_of_fused_relus, "portable-ignores-dim-order"),
    ],
)
def test_a_bug_is_named_among_other_operators(board, check_model, flow, case, name):
    model, *inputs = case()
    layout = "channels-last" if any(each.ndim == 4 for each in inputs) else None
    try:
        check_model(model, tuple(inputs), flow=flow, layout=layout)
    except ModelFailure as failure:
        named = failure.cause.known_bug
    else:
        named = ""
    is_fixed = prove_bug(board, KNOWN[name], KNOWN[name].witnesses[0]).status == FIXED
    assert named == ("" if is_fixed else name)
