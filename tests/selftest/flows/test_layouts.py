"""The layouts that cmsis-nn chooses by itself never break a model."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support.labs import needs_m33_runtime
from tests.support.small_models import WithLayers, noise, seeded

IMAGE = noise(1, 4, 6, 6)


def convolving(function):
    def make():
        layers = {"a": nn.Conv2d(4, 4, 1), "b": nn.Conv2d(4, 4, 3, padding=1)}
        return WithLayers(function, **layers, thin=nn.Conv2d(4, 1, 1), wide=nn.Conv2d(1, 4, 3))

    return seeded(make)


def copies(function, image=IMAGE, **options):
    program = compile_model(convolving(function), (image,), flow="cmsis-nn", **options)
    return sum("clone" in each.name for each in program.method().instructions)


def three_readers(m, x):
    y = m.a(x)
    return y.softmax(1), y.flatten(2), y[:, :, 0, -1]


def test_kernels_that_handle_channels_last_get_no_copy():
    assert copies(lambda m, x: functional.leaky_relu(m.b(m.a(x).relu()) + x).mean((2, 3))) == 0


def test_the_readers_of_a_tensor_share_one_copy():
    assert copies(three_readers) == 1


def test_an_input_that_no_reader_wants_channels_last_stays_contiguous():
    assert copies(lambda m, x: m.a(x.transpose(2, 3))) == 1


def test_a_layout_that_was_asked_for_gets_no_copy():
    assert copies(three_readers, layout="channels-last") == 0
    assert copies(three_readers, IMAGE.contiguous(memory_format=torch.channels_last)) == 0


def test_a_result_that_the_model_makes_contiguous_is_so():
    model = convolving(lambda m, x: (m.a(x).contiguous(), m.b(x)))
    method = compile_model(model, (IMAGE,), flow="cmsis-nn").method()
    orders = [tuple(method.values[index].dim_order) for index in method.outputs]
    assert orders == [(0, 1, 2, 3), (0, 2, 3, 1)]


def test_a_model_that_came_quantized_keeps_its_convolutions_accelerated():
    model = convolving(lambda m, x: m.b(functional.pad(m.a(x), (1, 0))))
    quantized = compile_model(model, (IMAGE,), flow="cmsis-nn", layout="channels-last")
    graph = quantized._graphs.quantized["forward"]
    compile_model(graph, (IMAGE,), flow="cmsis-nn", accelerated=["conv2d"])


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 1)
        self.register_buffer("last", torch.zeros(IMAGE.shape))

    def forward(self, x):
        y = self.conv(x)
        change = y - self.last
        self.last.copy_(y)
        return change


MODELS = {
    "three readers": three_readers,
    "own contiguous": lambda m, x: m.a(x).contiguous().softmax(1),
    "cat between": lambda m, x: m.b(torch.cat([m.a(x)[:, :2], x[:, 2:]], 1)),
    "one channel": lambda m, x: m.wide(functional.pad(m.thin(x).exp(), (1, 0, 2, 0))),
    "broadcast": lambda m, x: m.b(x + m.a(x).mean(2, keepdim=True)),
    "pad after maximum": lambda m, x: m.b(functional.pad(torch.maximum(m.a(x), x), (0, 1, 2, 0))),
    "pool inside": lambda m, x: functional.avg_pool2d(x.transpose(1, 3), 3, 1, 1),
}


@needs_m33_runtime
@pytest.mark.parametrize("name", MODELS)
def test_it_passes_with_its_convolutions_accelerated(name):
    program = compile_model(convolving(MODELS[name]), (IMAGE,), flow="cmsis-nn")
    assert "aten::convolution.out" not in program.operators
    with open_board("qemu-m33") as board:
        check(board, program, (IMAGE,)).raise_on_mismatch()


@needs_m33_runtime
def test_a_buffer_is_written_in_its_own_layout():
    frames = [(noise(*IMAGE.shape, seed=seed),) for seed in range(3)]
    program = compile_model(seeded(Remembering), frames, flow="cmsis-nn", keep_state=True)
    with open_board("qemu-m33") as board:
        check(board, program, frames).raise_on_mismatch()
