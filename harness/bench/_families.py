"""The operators that CMSIS-NN and the NPU accelerate, each as a function of its sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import nn

from harness.bench._axes import Axes

_Made: TypeAlias = tuple[nn.Module, tuple[torch.Tensor, ...]]
_ACTIVATIONS = ("relu", "relu6", "hardtanh", "leaky_relu", "hardswish", "sigmoid", "tanh", "silu")


class Family(NamedTuple):
    make: Callable[..., _Made]
    default_grid: Axes


class _Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self._function(*inputs)


def _image(channels: int, size: int) -> tuple[torch.Tensor]:
    return (torch.randn(1, channels, size, size),)


def conv2d(
    channels: int = 16, filters: int = 16, size: int = 8, kernel: int = 3, stride: int = 1
) -> _Made:
    return nn.Conv2d(channels, filters, kernel, stride, kernel // 2), _image(channels, size)


def depthwise(
    channels: int = 16, size: int = 8, kernel: int = 3, stride: int = 1, multiplier: int = 1
) -> _Made:
    layer = nn.Conv2d(channels, channels * multiplier, kernel, stride, kernel // 2, groups=channels)
    return layer, _image(channels, size)


def conv_transpose2d(
    channels: int = 16, filters: int = 8, size: int = 6, kernel: int = 2, stride: int = 2
) -> _Made:
    return nn.ConvTranspose2d(channels, filters, kernel, stride), _image(channels, size)


def linear(features: int = 64, outputs: int = 32, rows: int = 1) -> _Made:
    return nn.Linear(features, outputs), (torch.randn(rows, features),)


def bmm(rows: int = 8, inner: int = 16, columns: int = 8, batch: int = 1) -> _Made:
    operands = torch.randn(batch, rows, inner), torch.randn(batch, inner, columns)
    return _Function(torch.bmm), operands


def max_pool2d(channels: int = 16, size: int = 12, kernel: int = 2, stride: int = 2) -> _Made:
    return nn.MaxPool2d(kernel, stride), _image(channels, size)


def avg_pool2d(channels: int = 16, size: int = 12, kernel: int = 2, stride: int = 2) -> _Made:
    return nn.AvgPool2d(kernel, stride), _image(channels, size)


def add(channels: int = 16, size: int = 8) -> _Made:
    return _Function(torch.add), (*_image(channels, size), *_image(channels, size))


def mul(channels: int = 16, size: int = 8) -> _Made:
    return _Function(torch.mul), (*_image(channels, size), *_image(channels, size))


def softmax(classes: int = 16, rows: int = 4) -> _Made:
    return nn.Softmax(-1), (torch.randn(rows, classes),)


def activation(function: str = "relu", elements: int = 256) -> _Made:
    return _Function(getattr(nn.functional, function)), (torch.randn(1, elements) * 3,)


# Every channel count up to 16 shows each remainder of kernels that take 2, 4 or 8 at a time.
_CHANNELS = (*range(1, 17), 24, 32)
FAMILIES = {
    family.make.__name__: family
    for family in (
        Family(conv2d, {"channels": _CHANNELS, "kernel": (1, 3, 5)}),
        Family(depthwise, {"channels": _CHANNELS, "kernel": (3, 5, 7)}),
        Family(conv_transpose2d, {"channels": _CHANNELS, "kernel": (2, 3, 4)}),
        Family(linear, {"features": (*range(60, 69), 128, 256), "outputs": range(8, 13)}),
        Family(bmm, {"inner": (*range(12, 21), 32, 64), "columns": range(8, 12)}),
        Family(max_pool2d, {"channels": _CHANNELS, "kernel": (2, 3)}),
        Family(avg_pool2d, {"channels": _CHANNELS, "kernel": (2, 3)}),
        Family(add, {"channels": _CHANNELS, "size": (3, 8)}),
        Family(mul, {"channels": _CHANNELS, "size": (3, 8)}),
        Family(softmax, {"classes": (2, 4, 8, 10, 12, 16, 35, 64, 100), "rows": (1, 4, 16)}),
        Family(activation, {"function": _ACTIVATIONS, "elements": (16, 64, 256, 1024)}),
    )
}
