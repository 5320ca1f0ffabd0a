import torch

from harness.program import compile_model
from harness.record import observe
from harness.run import open_board
from harness.size import measure_size
from tests.support.labs import firmware, needs_m33_runtime, write_lab
from tests.support.small_models import Calling, noise

INPUTS = (noise(1),)


@needs_m33_runtime
def test_a_kernel_that_takes_4_kib_more_is_measured_so(tmp_path):
    keys = {"type": "qemu-m33", "extra_sources": firmware("deep_kernel.cpp")}
    shallow, deep = (compile_model(Calling(f), INPUTS) for f in (torch.tanh, torch.sigmoid))
    with open_board("bench", lab=write_lab(tmp_path, bench=keys)) as board:
        run = board.run(deep, INPUTS)
        after = board.run(shallow, INPUTS).stack_bytes
        assert run.stack_bytes - after == 4096, "an earlier, deeper program leaves no mark"
        assert 0 < after - 1024 < 0.05 * 4096, "the runtime's own frames, and none of the runner's"
        assert board.run(deep, INPUTS, repeat=300, profile=True).stack_bytes == run.stack_bytes
        assert measure_size(deep, board.benches[0], run_on=board).stack_bytes == run.stack_bytes
    assert observe("test", deep, run).metrics["stack_bytes"] == run.stack_bytes


def test_a_process_on_this_computer_has_no_figure(native):
    program = compile_model(Calling(torch.tanh), INPUTS)
    run = native.run(program, INPUTS)
    assert run.stack_bytes is None
    assert "stack_bytes" not in observe("test", program, run).metrics
