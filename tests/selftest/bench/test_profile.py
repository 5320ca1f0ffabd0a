import pytest
import torch

from harness.models import zoo
from harness.program import compile_model
from harness.run import open_board
from tests.support.delegate import delegating_program
from tests.support.faults import Order, misbehaving_lab, ordering, tanh_program
from tests.support.labs import BOTH_BOARDS, firmware, needs_m33_runtime, write_lab
from tests.support.small_models import classifier, noise


def test_every_instruction_has_its_operator_shapes_module_and_engine(native):
    model, inputs = classifier()
    run = native.run(compile_model(model, inputs), inputs, repeat=3, profile=True)
    first = run.ops[0]
    assert (first.name, first.module, first.engine) == ("aten::convolution.out", "conv", "portable")
    assert (first.inputs[0].shape, first.outputs[0].shape) == ((1, 8, 8, 8), (1, 8, 6, 6))
    assert first.macs == 8 * 6 * 6 * 8 * 3 * 3
    assert [op.index for op in run.ops] == list(range(len(run.ops)))
    assert len(run.ticks) == 3
    assert run.cold_ticks > 0


@pytest.mark.parametrize("name", BOTH_BOARDS)
def test_a_delegate_s_own_events_appear_under_it(name, tmp_path):
    keys = {"type": name, "extra_sources": firmware("doubling_delegate.cpp")}
    inputs = (noise(8),)
    with open_board("bench", lab=write_lab(tmp_path, bench=keys)) as board:
        run = board.run(delegating_program(inputs), inputs, profile=True)
    expected = torch.sigmoid(2 * inputs[0].tanh())
    torch.testing.assert_close(torch.from_numpy(run.outputs[0].copy()), expected)
    assert [bool(op.events) for op in run.ops] == [False, True, False]
    named, *kernels = run.ops[1].events
    assert named.name == "double"
    assert 0 < named.ticks < run.ops[1].ticks
    assert [(e.debug_id, e.ticks, e.metadata) for e in kernels] == [
        (number, 40, bytes([number])) for number in range(250)
    ]


@needs_m33_runtime
@pytest.mark.parametrize("flow", ["float", "cmsis-nn"])
def test_counts_repeat_and_operators_sum_to_the_total(flow):
    model, inputs = zoo.case("digits").build()
    with open_board("qemu-m33") as board:
        run = board.run(compile_model(model, inputs, flow=flow), inputs, repeat=100, profile=True)
    assert len(set(run.ticks)) == 1
    assert sum(op.ticks for op in run.ops) == pytest.approx(run.ticks[0], rel=0.01)
    assert ("cmsis-nn" in {op.engine for op in run.ops}) == (flow == "cmsis-nn")


@needs_m33_runtime
def test_work_inside_a_kernel_is_counted_exactly(tmp_path):
    with open_board("bench", lab=misbehaving_lab(tmp_path, "qemu-m33")) as board:
        short, long = (
            board.run(tanh_program(), ordering(Order.SPIN, turns), profile=True)
            for turns in (1000, 1_001_000)
        )
    assert long.ticks[0] - short.ticks[0] == 2_000_000
    assert long.ops[0].ticks - short.ops[0].ticks == 2_000_000
