"""State that several methods use, or that the program leaves to the application."""

import pytest
import torch
from executorch import exir
from executorch.exir.passes import MemoryPlanningPass

from harness import ModelFailure
from harness.program import read_program
from harness.run import open_board
from tests.support.labs import BOTH_BOARDS


class Offset(torch.nn.Module):
    def __init__(self, sets):
        super().__init__()
        self.sets = sets
        self.register_buffer("offset", torch.zeros(2))

    def forward(self, x):
        if self.sets:
            self.offset.copy_(x)
        return (x + self.offset) * 2


def two_methods(**planning):
    example = (torch.ones(2),)
    exported = {
        name: torch.export.export(Offset(name == "set"), example) for name in ("set", "use")
    }
    config = exir.ExecutorchBackendConfig(
        memory_planning_pass=MemoryPlanningPass(**planning), emit_mutable_buffer_names=True
    )
    return read_program(exir.to_edge(exported).to_executorch(config).buffer)


def samples(*numbers):
    return [(torch.full((2,), float(number)),) for number in numbers]


@pytest.fixture(scope="module", params=BOTH_BOARDS)
def board(request):
    with open_board(request.param, sanitize=True) as opened:
        yield opened


def test_a_shared_buffer_carries_from_one_method_to_another(board):
    program, names = two_methods(share_mutable_buffers=True), ["use", "set", "use", "use"]
    runs = board.run_sequence(program, samples(1, 5, 1, 2), method=names, repeat=2)
    assert [run.outputs[0][0] for run in runs] == [2, 20, 12, 14]
    assert all(run.load_ticks > 0 for run in runs)
    steps = board.trace(program, samples(5, 1), method=["set", "use"])
    assert [each.tolist() for each in steps[-1].outputs.values()] == [[12, 12]]
    with pytest.raises(ModelFailure, match="2 samples, and method names 4"):
        board.run_sequence(program, samples(1, 2), method=names)


def test_state_without_planned_memory_gets_some_and_is_shared_by_name(board):
    class Total(torch.nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total.add_(x * self.factor)
            return self.total + 0

    exported = {f"by{n}": torch.export.export(Total(n), *samples(1)) for n in (1, 10)}
    config = exir.ExecutorchBackendConfig(
        memory_planning_pass=MemoryPlanningPass(alloc_mutable_buffers=False),
        emit_mutable_buffer_names=True,
    )
    program = read_program(exir.to_edge(exported).to_executorch(config).buffer)
    method = program.method("by1")
    assert [method.state_names[index] for index in method.unset_state] == ["total"]
    runs = board.run_sequence(program, samples(1, 2, 3), method=["by1", "by10", "by1"], repeat=2)
    assert [run.outputs[0][0] for run in runs] == [1, 21, 24]
