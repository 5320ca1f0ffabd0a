"""Each rewrite that the reason for a fallback advises, followed."""

import pytest
import torch
from torch import nn

from harness import ModelFailure
from harness.models.denoiser import GruCell
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.labs import needs_m33_runtime
from tests.support.small_models import noise, seeded


class Holding(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.mine = layer

    def forward(self, *inputs):
        return self.mine(*inputs)


class LstmCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_input = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))
        self.from_state = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))

    def forward(self, x, h, c):
        i, f, g, o = (a(x) + b(h) for a, b in zip(self.from_input, self.from_state, strict=True))
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


def advice(layer, *inputs):
    with pytest.raises(ModelFailure) as failure:
        compile_model(Holding(layer), inputs, flow="cmsis-nn", accelerated=True)
    return failure.value.message.partition("Fell back:")[2]


def passes_accelerated(model, inputs):
    program = compile_model(model, inputs, flow="cmsis-nn", accelerated=True)
    with open_board("qemu-m33") as board:
        return check(board, program, inputs).passed


def test_layers_in_one_dimension_are_accelerated_in_two():
    said = advice(
        nn.Sequential(nn.Conv1d(4, 4, 3), nn.MaxPool1d(2), nn.AvgPool1d(2)), noise(1, 4, 18)
    )
    for n, (name, cure) in enumerate(
        [("conv1d", "Conv2d"), ("max_pool1d", "MaxPool2d"), ("avg_pool1d", "AvgPool2d")]
    ):
        assert f"the model's {name} in mine.{n}. Write it as nn.{cure}" in said
    cured = nn.Sequential(nn.Conv2d(4, 4, (1, 3)), nn.MaxPool2d((1, 2)), nn.AvgPool2d((1, 2)))
    compile_model(cured, (noise(1, 4, 1, 18),), flow="cmsis-nn", accelerated=True)


@needs_m33_runtime
def test_a_gru_is_accelerated_as_its_cell_with_the_same_weights():
    gru, x, h = seeded(lambda: nn.GRU(4, 8)), noise(1, 1, 4), noise(1, 1, 8)
    assert "the model's gru in mine. Write one step as a cell" in advice(gru, x, h)
    torch.testing.assert_close(GruCell(gru)(x[0], h[0]), gru(x, h)[1][0])
    assert passes_accelerated(GruCell(gru), (x[0], h[0]))


@needs_m33_runtime
def test_an_lstm_is_accelerated_as_a_cell():
    assert "the model's lstm_cell in mine. Write one step" in advice(nn.LSTMCell(4, 4), noise(1, 4))
    inputs = tuple(noise(1, 4, seed=n) for n in range(3))
    assert passes_accelerated(seeded(LstmCell), inputs)
