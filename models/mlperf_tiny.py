"""The four networks of MLPerf Tiny (Banbury et al., 2021).

Layers have the names that ExecuTorch 1.5's examples give them, so that weights trained there load.
"""

from __future__ import annotations

from collections import OrderedDict
from itertools import pairwise

import torch
from torch import nn

_MOBILENET_BLOCKS_AT_WIDTH = {16: 1, 32: 2, 64: 2, 128: 6, 256: 2}


def _named(**layers: nn.Module) -> OrderedDict[str, nn.Module]:
    return OrderedDict(layers)


def _normalized(inputs: int, outputs: int, stride: int = 1) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)


def _separable(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layers = _named(
        depthwise=nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False),
        depthwise_bn=nn.BatchNorm2d(inputs),
        depthwise_relu=nn.ReLU(inplace=True),
        pointwise=nn.Conv2d(inputs, outputs, 1, bias=False),
        pointwise_bn=nn.BatchNorm2d(outputs),
        pointwise_relu=nn.ReLU(inplace=True),
    )
    return nn.Sequential(layers)


class DsCnn(nn.Sequential):
    """Keyword spotting: 49 frames of 10 cepstral coefficients, (1, 1, 49, 10), to 12 logits."""

    def __init__(self) -> None:
        width = 64
        features = nn.Sequential(
            nn.Conv2d(1, width, (10, 4), 2, (5, 1), bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Dropout(0.2),
            *(_separable(width, width) for _ in range(4)),
            nn.Dropout(0.4),
        )
        layers = _named(
            feature_extractor=features,
            pool=nn.AvgPool2d((24, 5)),
            flatten=nn.Flatten(),
            classifier=nn.Linear(width, 12),
        )
        super().__init__(layers)


class _Residual(nn.Module):
    """Halves the image where it adds channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        same = inputs == outputs
        first = _normalized(inputs, outputs, 1 if same else 2)
        self.path_a = nn.Sequential(*first, nn.ReLU(), *_normalized(outputs, outputs))
        self.skip = nn.Identity() if same else nn.Conv2d(inputs, outputs, 1, 2, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.path_a(x) + self.skip(x))


class ResNet8(nn.Sequential):
    """Image classification: (1, 3, 32, 32) to 10 logits."""

    def __init__(self) -> None:
        widths = (16, 16, 32, 64)
        layers = _named(
            entry=nn.Sequential(*_normalized(3, widths[0]), nn.ReLU()),
            stages=nn.Sequential(*(_Residual(*pair) for pair in pairwise(widths))),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            head=nn.Linear(widths[-1], 10),
        )
        super().__init__(layers)


class MobileNetV1(nn.Sequential):
    """Visual wake words, at a quarter of the full width: (1, 3, 96, 96) to 2 logits."""

    def __init__(self) -> None:
        widths = [8]
        for width, blocks in _MOBILENET_BLOCKS_AT_WIDTH.items():
            widths += [width] * blocks
        stem = nn.Sequential(*_normalized(3, widths[0], 2), nn.ReLU(inplace=True))
        # After the first block, each one that adds channels halves the image.
        features = (
            _separable(inputs, outputs, outputs // inputs if index else 1)
            for index, (inputs, outputs) in enumerate(pairwise(widths))
        )
        layers = _named(
            stem=stem,
            features=nn.Sequential(*features),
            avgpool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            classifier=nn.Linear(widths[-1], 2),
        )
        super().__init__(layers)


class Autoencoder(nn.Sequential):
    """Anomaly detection: five frames of 128 mel bands, (1, 640), through 8 values and back."""

    def __init__(self) -> None:
        bands, half = 640, [128] * 4
        hidden = nn.Sequential()
        for inputs, outputs in pairwise([bands, *half, 8, *half]):
            hidden.append(nn.Linear(inputs, outputs))
            hidden.append(nn.BatchNorm1d(outputs))
            hidden.append(nn.ReLU(inplace=True))
        super().__init__(_named(encoder_decoder=hidden, output_layer=nn.Linear(half[-1], bands)))
