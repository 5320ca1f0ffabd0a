"""A kernel cannot pass on what happened to lie in memory."""

import numpy as np
import pytest
import torch

from harness import ModelFailure
from harness.program import compile_model
from harness.run import open_board
from harness.run._execution import Execution
from harness.verdict import check
from tests.support.labs import BOTH_BOARDS, firmware, write_lab
from tests.support.small_models import Accumulator, Calling, classifier, noise

X = noise(16)


@pytest.fixture(scope="module", params=BOTH_BOARDS)
def careless(request, tmp_path_factory):
    keys = {"type": request.param, "extra_sources": firmware("careless_kernels.cpp")}
    with open_board("bench", lab=write_lab(tmp_path_factory.mktemp("lab"), bench=keys)) as board:
        names = [
            "neg",
            "isnan",
            "exp",
            "sin",
            "sinh",
            "cos",
            "tan",
            "maximum",
            "erf",
            "log",
            "atan",
            "asin",
            "split_with_sizes_copy",
            "rand",
        ]
        board.expect(f"aten::{name}.out" for name in names)
        yield board


@pytest.fixture
def sanitizing(careless, monkeypatch):
    monkeypatch.setattr(careless, "sanitize", True)
    return careless


def run(board, function, value=X, **options):
    return board.run(compile_model(Calling(function), (value,)), (value,), **options)


@pytest.mark.parametrize("function", [torch.relu, torch.neg, torch.exp])
def test_unwritten_memory_is_no_plausible_answer_and_its_reader_is_named(careless, function):
    for repeat in (1, 2):
        with pytest.raises(ModelFailure, match="first at fault is") as caught:
            run(careless, function, repeat=repeat)
        cause = caught.value.cause
        assert (cause.kind, cause.operator) == ("unrepeatable", f"aten::{function.__name__}.out")


def test_an_unwritten_bool_is_not_true(careless):
    with pytest.raises(ModelFailure, match=r"(?s)no bool.*aten::isnan"):
        run(careless, torch.isnan, torch.tensor([1, torch.nan]))


@pytest.mark.parametrize(
    ("seed", "options"), [(1, {"repeat": 3}), (2, {"profile": True, "warmup": 0})]
)
def test_a_repetition_that_does_no_work_fails(careless, seed, options):
    with pytest.raises(ModelFailure, match=r"aten::sin\.out.*left its output unwritten"):
        run(careless, torch.sin, noise(16, seed=seed), **options)


def test_only_what_depends_on_random_numbers_may_vary(careless):
    run(careless, lambda x: (x + torch.rand(16), x.tanh()), repeat=3)
    for beside in (
        lambda x: (x.sinh(), torch.rand(4)),
        lambda x: x.sinh() + torch.empty(16).fill_(1),
    ):
        with pytest.raises(ModelFailure, match=r"first at fault is aten::sinh\.out"):
            run(careless, beside, repeat=3)


def test_a_spoiled_input_is_found_without_the_sanitizer(careless):
    with pytest.raises(ModelFailure, match=r"aten::tan\.out.*wrote into its input 0"):
        run(careless, torch.tan)


def test_scratch_that_cannot_be_had_stops_the_run(careless):
    with pytest.raises(
        ModelFailure, match=r"The temp pool of bench .*\nIt ran out in aten::log\.out"
    ):
        run(careless, torch.log)


@pytest.mark.parametrize(
    ("function", "deed"),
    [
        (torch.cos, r"cos\.out.*wrote past the end of its output, float32\[16\]"),
        (torch.tan, r"tan\.out.*wrote into its input 0"),
        (lambda x: torch.maximum(x, X - 9), r"maximum\.out.*wrote into its input 1"),
        (torch.erf, r"erf\.out.*wrote past the scratch"),
        (torch.relu, r"first at fault is aten::relu\.out"),
    ],
)
def test_the_sanitizer_names_the_instruction_amid_sound_ones(careless, function, deed):
    with pytest.raises(ModelFailure, match=deed):
        run(careless, lambda x: function(x.tanh()).sigmoid())


def test_by_default_a_few_samples_and_each_shape_are_sanitized(careless, monkeypatch):
    shapes = (({0: torch.export.Dim("n", min=2, max=16)},),)
    program = compile_model(
        Calling(lambda x: x.tanh().asin().sigmoid()), (X,), dynamic_shapes=shapes
    )
    sound, spoiled = (X.abs(),), (-X.abs(),)

    def fails(odd, at):
        try:
            careless.run_sequence(program, [odd if n == at else sound for n in range(10)])
        except ModelFailure as failure:
            return failure.cause.kind == "bad memory access" and failure.sample == at
        return False

    assert [n for n in range(10) if fails(spoiled, n)] == [0, 3, 6, 9]
    assert fails((spoiled[0][:5],), 4)
    monkeypatch.setattr(careless, "sanitize", True)
    assert fails(spoiled, 4)


def test_an_operator_with_too_many_outputs_to_watch_is_unchecked(careless):
    inputs = (noise(401, 2),)
    program = compile_model(Calling(lambda x: x.split(1)), inputs)
    verdict = check(careless, program, inputs)
    assert verdict.passed and "the memory that aten::split" in verdict.unchecked[0]


def test_the_sanitizer_lets_sound_kernels_and_their_state_be(sanitizing):
    np.testing.assert_allclose(run(sanitizing, torch.atan).outputs[0], X.atan(), rtol=1e-5)
    sample = (torch.ones(3),)
    runs = sanitizing.run_sequence(compile_model(Accumulator(), sample), [sample] * 2, repeat=2)
    assert [each.outputs[0].tolist() for each in runs] == [[12, -4, 4], [14, -2, 6]]


@pytest.mark.parametrize("name", BOTH_BOARDS)
def test_the_sanitizer_changes_no_peak_and_no_exact_count(name, monkeypatch):
    model, inputs = classifier()
    program = compile_model(model, inputs, flow="int8" if name == "native" else "cmsis-nn")
    with open_board(name) as board:
        checked = board.run_sequence(program, [inputs] * 2)[1]
        monkeypatch.setattr(Execution, "sanitize", lambda _: None)
        plain = board.run_sequence(program, [inputs] * 2)[1]
    assert checked.memory == plain.memory
    assert name == "native" or checked.ticks == plain.ticks
