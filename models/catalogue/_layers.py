"""Convolutions, matrix products, pools and softmax."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from harness.models._case import Case
from harness.models.catalogue._builder import (
    BOTH,
    CMSIS,
    IMAGE,
    NEITHER,
    NEUTRON,
    OpSpec,
    function,
)


def cases() -> Iterator[Case]:
    for family in (_convolutions, _transposed_convolutions, _products, _pools, _softmaxes):
        yield from family()


def _conv(inputs: int = 8, outputs: int = 16, kernel: Any = 3, **options: Any) -> OpSpec:
    return OpSpec("conv2d", partial(nn.Conv2d, inputs, outputs, kernel, **options), BOTH)


def _normalized_convolution() -> nn.Module:
    norm = nn.BatchNorm2d(16)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        assert tensor is not None
        nn.init.uniform_(tensor, 0.5, 1.5)
    return nn.Sequential(nn.Conv2d(8, 16, 3), norm, nn.ReLU())


def _convolutions() -> Iterator[Case]:
    yield from _conv(padding=1).layouts()
    yield _conv(kernel=1).case("pointwise", IMAGE)
    yield _conv(kernel=1, stride=2).case("pointwise-stride-2", IMAGE)
    yield _conv(kernel=5, padding=2).case("5x5", IMAGE)
    yield _conv(kernel=(1, 5)).case("1x5", (1, 8, 1, 24))
    yield _conv(kernel=(3, 1)).case("3x1", IMAGE)
    yield _conv(kernel=2).case("even-kernel", IMAGE)
    yield _conv(kernel=(10, 12)).case("whole-input", IMAGE)
    yield _conv(stride=2, padding=1).case("stride-2", IMAGE)
    yield _conv(stride=(1, 3), padding=(2, 0)).case("uneven-stride", IMAGE)
    yield _conv(dilation=2).case("dilated", IMAGE)
    yield _conv(bias=False).case("no-bias", IMAGE)
    yield _conv(groups=2).case("grouped", (1, 8, 6, 7))
    yield _conv(1, 8).case("one-input-channel", (1, 1, 49, 10))
    yield _conv(8, 1).case("one-output-channel", IMAGE)
    yield _conv(3, 5).case("odd-channels", (1, 3, 7, 9))
    yield _conv(64, 32).case("wide", (1, 64, 5, 5))
    yield _conv(padding=1).case("one-pixel", (1, 8, 1, 1))
    yield _conv().case("batch-2", (2, 8, 6, 7))
    yield _conv().using(_normalized_convolution).case("batch-norm-relu", IMAGE)
    yield _conv(8, 8, groups=8, padding=1).case("depthwise", IMAGE)
    yield _conv(8, 8, groups=8, padding=1).case("depthwise-nhwc", IMAGE, channels_last=True)
    yield _conv(8, 8, groups=8).case("depthwise-after-conv", IMAGE, after_convolution=True)
    yield _conv(8, 8, 5, groups=8, stride=2, padding=2).case("depthwise-5x5-stride-2", IMAGE)
    yield _conv(8, 16, groups=8).case("depthwise-multiplier", IMAGE)
    yield _conv(8, 8, groups=8, dilation=2).case("depthwise-dilated", IMAGE)
    yield _conv(5, 5, groups=5).case("depthwise-odd-channels", (1, 5, 7, 9))
    yield _conv(8, 8, groups=8).case("depthwise-batch-2", (2, 8, 6, 7))
    yield OpSpec("conv1d", partial(nn.Conv1d, 8, 16, 3), NEUTRON).case("plain", (1, 8, 20))
    strided = OpSpec("conv1d", partial(nn.Conv1d, 8, 8, 5, stride=2, padding=2), NEUTRON)
    yield strided.case("stride-2", (1, 8, 21))


def _transposed_convolutions() -> Iterator[Case]:
    def transposed(kernel: Any = 3, channels: int = 8, **options: Any) -> OpSpec:
        make = partial(nn.ConvTranspose2d, 8, channels, kernel, **options)
        return OpSpec("conv_transpose2d", make, BOTH)

    small = (1, 8, 5, 6)
    yield from transposed(4, stride=2, padding=1).layouts(small)
    yield transposed().case("stride-1", small)
    yield transposed(2, stride=2, bias=False).case("no-bias", small)
    yield transposed(channels=3).case("odd-channels", small)
    yield transposed(stride=2, output_padding=1).case("output-padding", small, on=NEUTRON)
    yield transposed(6, stride=2, padding=2).case("padded-by-its-stride", small)


def _products() -> Iterator[Case]:
    def linear(inputs: int, outputs: int, *, bias: bool = True) -> OpSpec:
        return OpSpec("linear", partial(nn.Linear, inputs, outputs, bias), BOTH)

    yield from linear(IMAGE[-1], 16).layouts(nhwc=CMSIS)
    yield linear(64, 32).case("plain", (1, 64))
    yield linear(37, 11).case("odd", (3, 37))
    yield linear(64, 32, bias=False).case("no-bias", (2, 64))
    yield linear(1, 16).case("one-input", (4, 1))
    yield linear(64, 1).case("one-output", (8, 64))
    yield linear(1024, 10).case("long", (1, 1024))
    yield linear(16, 8).case("rank-3", (2, 5, 16))
    with_relu = linear(32, 16).using(lambda: nn.Sequential(nn.Linear(32, 16), nn.ReLU()))
    yield with_relu.case("relu", (2, 32))
    bmm = OpSpec("bmm", function(torch.bmm), BOTH)
    yield bmm.case("plain", (2, 8, 16), (2, 16, 8))
    yield bmm.case("odd", (3, 5, 7), (3, 7, 3))
    yield bmm.case("one-row", (1, 1, 32), (1, 32, 16))
    mm = OpSpec("mm", partial(_ByWeight, bias=False), NEUTRON)
    addmm = OpSpec("addmm", partial(_ByWeight, bias=True), NEUTRON)
    for operator in (mm, addmm):
        yield operator.case("plain", (8, 32))
        yield operator.case("one-row", (1, 32))


class _ByWeight(nn.Module):
    def __init__(self, *, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(32, 16) / 4)
        self.bias = nn.Parameter(torch.randn(16)) if bias else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.bias is None:
            return torch.mm(x, self.weight)
        return torch.addmm(self.bias, x, self.weight)


def _pools() -> Iterator[Case]:
    for name, layer in (("max_pool2d", nn.MaxPool2d), ("avg_pool2d", nn.AvgPool2d)):
        pool = OpSpec(name, partial(layer, 2), BOTH)
        yield from pool.layouts()
        yield pool.case("odd", (1, 3, 7, 9))
        yield pool.case("batch-2", (2, 8, 6, 4))
        yield pool.case("one-channel", (1, 1, 8, 6))
        yield pool.using(partial(layer, 3, 1)).case("overlapping", IMAGE)
        yield pool.using(partial(layer, 3, 2, 1)).case("padded", IMAGE)
        yield pool.using(partial(layer, (1, 3), (2, 1))).case("uneven", IMAGE)
        yield pool.using(partial(layer, IMAGE[2:])).case("whole-input", IMAGE)
        rounding_up = pool.using(partial(layer, 3, 2, ceil_mode=True))
        yield rounding_up.case("ceil", IMAGE, on=NEITHER if name == "max_pool2d" else CMSIS)
    dilated = OpSpec("max_pool2d", partial(nn.MaxPool2d, 2, dilation=2), NEITHER)
    yield dilated.case("dilated", IMAGE)
    without_padding = partial(nn.AvgPool2d, 3, 2, 1, count_include_pad=False)
    yield OpSpec("avg_pool2d", without_padding, CMSIS).case("padding-not-counted", IMAGE)
    adaptive = OpSpec("adaptive_avg_pool2d", partial(nn.AdaptiveAvgPool2d, (5, 4)), NEUTRON)
    yield from adaptive.layouts()
    yield adaptive.using(partial(nn.AdaptiveAvgPool2d, 1)).case("global", IMAGE, on=BOTH)
    yield adaptive.using(partial(nn.AdaptiveAvgPool2d, 7)).case("uneven-windows", IMAGE, on=NEITHER)


def _softmaxes() -> Iterator[Case]:
    last = OpSpec("softmax", partial(nn.Softmax, -1), BOTH)
    channels = OpSpec("softmax", partial(nn.Softmax, 1), NEUTRON)
    yield from channels.layouts(nchw=NEITHER)
    yield last.case("rows", (4, 10))
    yield last.case("odd", (3, 37))
    yield last.case("rank-3", (2, 5, 7))
    yield last.case("last-of-4", IMAGE)
    yield last.case("last-after-conv", IMAGE, after_convolution=True, on=CMSIS)
    yield last.using(partial(nn.Softmax, 0)).case("columns", (6, 8), on=NEITHER)
    # Neutron's limits: 2040 channels, 4096 positions, and 524288 elements in all.
    yield last.case("2040-channels", (2, 2040))
    yield last.case("2041-channels", (2, 2041), on=CMSIS)
    yield last.case("4096-positions", (4096, 8))
    yield last.case("4097-positions", (4097, 8), on=CMSIS)
