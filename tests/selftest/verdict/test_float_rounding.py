"""Each float is held to what its own operator's rounding can do to it."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from harness.program import compile_model, kernel_allowances, read_program
from harness.run import open_board
from harness.verdict import Tolerance, check, replay
from tests.support import float_mutations
from tests.support.float_mutations import WideSubject, wide
from tests.support.mutations import FLUSH, NONE, OFFSET, Change, arm, mutating_lab
from tests.support.small_models import Calling, noise, seeded


@pytest.fixture(scope="module")
def mutating(tmp_path_factory):
    with open_board(
        "mutating", lab=mutating_lab(tmp_path_factory.getbasetemp(), "native")
    ) as board:
        yield board


@pytest.mark.parametrize(
    ("function", "change", "operator"),
    [
        (torch.relu, Change("", OFFSET, amount=1000), "aten::relu.out"),
        (lambda x: x.exp().log(), Change("", FLUSH, amount=900), "aten::exp.out"),
        (torch.exp, Change("", FLUSH, amount=9), "aten::exp.out"),
    ],
    ids=["within-atol", "infinite", "beside-large"],
)
def test_an_error_in_small_elements_is_no_rounding(mutating, tmp_path, function, change, operator):
    inputs = (torch.linspace(-12, 5, 64),)
    program = compile_model(Calling(function), inputs)
    arm(mutating, 0, Change("", NONE))
    assert check(mutating, program, inputs).passed
    for given in (program, read_program(program.pte)):
        arm(mutating, 0, change)
        verdict = check(mutating, given, inputs, failures=tmp_path)
        assert verdict.cause and verdict.cause.operator == operator
        arm(mutating, 0, change)
        assert not replay(mutating, verdict.folder).passed


def test_a_given_atol_is_all_that_is_asked(mutating):
    inputs = (noise(64),)
    arm(mutating, 0, Change("", OFFSET, amount=1000))
    assert check(
        mutating, compile_model(nn.ReLU(), inputs), inputs, tolerance=Tolerance(1e-5)
    ).passed


@pytest.mark.parametrize("case", float_mutations.CASES[-2:], ids=lambda case: case.name)
def test_planted_small_errors_are_caught_and_named(mutating, case):
    subject, generator = WideSubject(mutating, case), random.Random(0)
    found = [subject.in_float_kernel(generator) for _ in range(8)]
    serious = [each for each in found if each.effect > 2]
    assert len(serious) >= 5
    assert [each for each in serious if not (each.caught and each.named)] == []


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (seeded(lambda: nn.Conv1d(1, 8, 400, 160)), (noise(1, 1, 4000) * 8000).round()),
        (Calling(lambda x: x + torch.arange(0, 1000, 0.1).sin()), noise(10000)),
        (Calling(lambda x: torch.cdist(x, x)), noise(1, 30, 64)),
        (Calling(lambda x: (x.mean() - 0.1) * 1e4), torch.full((50000,), 0.1)),
        (nn.Sequential(nn.GELU(), nn.LogSoftmax(1)), wide(32, 8).clamp(-20, 20)),
    ],
    ids=["audio", "sine-table", "cdist", "long-sum", "cancelling"],
)
def test_sound_kernels_pass(sound, model, x):
    verdict = check(sound, compile_model(model, (x,)), (x,))
    assert verdict.passed, verdict.explanation


def test_a_copy_may_lose_nothing_and_a_sum_a_share_of_its_terms():
    def allowed(function, x):
        program = compile_model(Calling(function), (x,))
        (call,), (index,) = program.method().instructions, program.method().inputs
        return kernel_allowances(program, call, {index: x.numpy()})[call.outputs[0]].allowed

    x = torch.tensor([[1e4, -1e4, 1.0], [1e-6, 1e-6, 1e-6]])
    assert not allowed(torch.relu, x).any()
    large, small = allowed(lambda x: x.sum(1), x)
    assert 1e-3 < large < 2e-2 and 0 < small < 1e-11
    assert np.all(allowed(torch.atan, x) < 1e-6 * x.atan().abs().numpy())
