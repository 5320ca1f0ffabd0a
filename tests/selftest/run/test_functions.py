import pytest
import torch

from harness import BenchFault
from harness.program import compile_model
from harness.run import open_board
from tests.support.faults import assert_sound, tanh_program
from tests.support.labs import firmware, needs_m33_runtime, write_lab
from tests.support.small_models import Calling, noise


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    keys = {"type": "qemu-m33", "extra_sources": firmware("known_shares.cpp")}
    with open_board("bench", lab=write_lab(tmp_path_factory.mktemp("lab"), bench=keys)) as opened:
        yield opened


def share(op, part):
    return sum(each.ticks for each in op.functions if part in each.function) / op.ticks


@needs_m33_runtime
@pytest.mark.parametrize("size", [32, 20_000])
def test_a_function_with_three_tenths_of_a_kernel_is_reported_so(board, size):
    inputs = (noise(size),)
    program = compile_model(Calling(lambda x: x.tanh().relu()), inputs)
    plain = board.run(program, inputs, profile=True)
    tanh, relu = board.run(program, inputs, functions=True).ops
    assert share(tanh, "three_tenths") == pytest.approx(0.30, abs=0.03)
    assert tanh.functions[0].source.startswith("known_shares.cpp:")
    assert relu.functions
    assert share(relu, "tenths") == 0
    assert tanh.ticks == plain.ops[0].ticks
    assert board.run(program, inputs).ticks == plain.ticks, "the counter is as it was"


@needs_m33_runtime
def test_a_stray_double_shows_as_time_in_the_soft_float_routines(board):
    inputs = (noise(500),)
    (op,) = board.run(compile_model(Calling(torch.sigmoid), inputs), inputs, functions=True).ops
    assert share(op, "__aeabi_") + share(op, "df") > 0.8
    assert share(op, "operator") == 0, "a lambda goes by the function that it is in"


def test_a_board_that_cannot_sample_says_so_and_stays_in_use(native):
    with pytest.raises(BenchFault, match="cannot sample"):
        native.run(tanh_program(), (torch.zeros(16),), functions=True)
    assert_sound(native)
