"""Networks for images."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.models.survey._blocks import (
    Activation,
    Apply,
    Architecture,
    gated,
    head,
    residual,
    side_by_side,
    unit,
)


def _inverted(channels: int, activation: Activation, *middle: nn.Module) -> nn.Module:
    wide = 3 * channels
    return residual(
        unit(channels, wide, 1, activation=activation),
        unit(wide, wide, groups=wide, activation=activation),
        *middle,
        unit(wide, channels, 1, activation=nn.Identity),
    )


def _mobilenet_v3() -> nn.Module:
    squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(24, 8, 1), nn.ReLU()
    excite = gated(*squeeze, nn.Conv2d(8, 24, 1), nn.Hardsigmoid())
    swish = partial(nn.Hardswish, inplace=True)
    return nn.Sequential(unit(3, 8, 3, 2, 1, swish), _inverted(8, swish, excite), head(8))


def _efficientnet_lite() -> nn.Module:
    body = unit(3, 8, 3, 2, 1, nn.ReLU6), _inverted(8, nn.ReLU6), unit(8, 32, 1, 1, 1, nn.ReLU6)
    return nn.Sequential(*body, Apply(lambda x: x.mean((2, 3))), nn.Linear(32, 10))


class _ShuffleUnit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        depthwise = unit(8, 8, groups=8, activation=nn.Identity)
        self.branch = nn.Sequential(unit(8, 8, 1), depthwise, unit(8, 8, 1))

    def forward(self, x: Tensor) -> Tensor:
        idle, active = x.chunk(2, 1)
        halves = torch.unflatten(torch.cat([idle, self.branch(active)], 1), 1, (2, 8))
        shuffled: Tensor = halves.transpose(1, 2).contiguous().view(x.shape)
        return shuffled


def _shufflenet_v2() -> nn.Module:
    return nn.Sequential(
        unit(3, 16, 3, 2), nn.MaxPool2d(3, 2, 1), _ShuffleUnit(), unit(16, 32, 1), head(32)
    )


def _squeezenet() -> nn.Module:
    stem = nn.Conv2d(3, 16, 3, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, ceil_mode=True)
    expand = (
        nn.Sequential(nn.Conv2d(8, 16, size, padding=size // 2), nn.ReLU()) for size in (1, 3)
    )
    fire = nn.Conv2d(16, 8, 1), nn.ReLU(), side_by_side(*expand)
    return nn.Sequential(*stem, *fire, nn.Conv2d(32, 10, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _resnet() -> nn.Module:
    body = unit(8, 16, 3, 2), unit(16, 16, activation=nn.Identity)
    block = residual(*body, skip=unit(8, 16, 1, 2, activation=nn.Identity))
    return nn.Sequential(unit(3, 8), block, nn.ReLU(inplace=True), head(16))


def _blazeface() -> nn.Module:
    wider = nn.Sequential(nn.MaxPool2d(2), Apply(lambda x: functional.pad(x, (0, 0, 0, 0, 0, 8))))
    block = residual(nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.Conv2d(8, 16, 1), skip=wider)
    anchors = Apply(lambda x: x.permute(0, 2, 3, 1).reshape(len(x), -1, 4))
    heads = side_by_side(
        *(nn.Sequential(nn.Conv2d(16, 8, 1, stride), anchors) for stride in (1, 2))
    )
    return nn.Sequential(nn.Conv2d(3, 8, 5, 2, 2), nn.ReLU(), block, nn.ReLU(), heads)


def _unet() -> nn.Module:
    lower = nn.Sequential(nn.MaxPool2d(2), unit(8, 16), nn.ConvTranspose2d(16, 8, 2, 2))
    both = side_by_side(nn.Identity(), lower)
    return nn.Sequential(unit(3, 8), both, unit(16, 8), nn.Conv2d(8, 1, 1), nn.Sigmoid())


def _conv_autoencoder() -> nn.Module:
    encoder = nn.Conv2d(1, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU()
    decoder = nn.ConvTranspose2d(16, 8, 3, 2, 1, 1), nn.ReLU(), nn.ConvTranspose2d(8, 1, 3, 2, 1, 1)
    return nn.Sequential(*encoder, *decoder, nn.Sigmoid())


ARCHITECTURES: dict[str, Architecture] = {
    "mobilenet-v3": (_mobilenet_v3, (1, 3, 24, 24)),
    "efficientnet-lite": (_efficientnet_lite, (1, 3, 24, 24)),
    "shufflenet-v2": (_shufflenet_v2, (1, 3, 32, 32)),
    "squeezenet": (_squeezenet, (1, 3, 30, 30)),
    "resnet": (_resnet, (1, 3, 16, 16)),
    "blazeface": (_blazeface, (1, 3, 32, 32)),
    "unet": (_unet, (1, 3, 16, 16)),
    "conv-autoencoder": (_conv_autoencoder, (1, 1, 16, 16)),
}
