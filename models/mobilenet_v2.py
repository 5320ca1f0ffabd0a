"""MobileNetV2 (Sandler et al., 2018), at a width whose float weights fit the RT700's pool."""

from __future__ import annotations

import torch
from torch import nn

# The paper's stages at width 0.25, in multiples of 8: expansion, channels, blocks, first stride.
_STAGES = (
    (1, 8, 1, 1),
    (6, 8, 2, 2),
    (6, 8, 3, 2),
    (6, 16, 4, 2),
    (6, 24, 3, 1),
    (6, 40, 3, 2),
    (6, 80, 1, 1),
)
_STEM_CHANNELS = 8
_HEAD_CHANNELS = 320


def _convolution(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs)]


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        expand = [*_convolution(inputs, wide), nn.ReLU6()] if expansion > 1 else []
        depthwise = [*_convolution(wide, wide, 3, stride, groups=wide), nn.ReLU6()]
        self.layers = nn.Sequential(*expand, *depthwise, *_convolution(wide, outputs))
        self._has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.layers(x)
        return x + result if self._has_shortcut else result


class MobileNetV2(nn.Module):
    """Takes (1, 3, 64, 64)."""

    def __init__(self, classes: int = 10) -> None:
        super().__init__()
        layers = [*_convolution(3, _STEM_CHANNELS, 3, 2), nn.ReLU6()]
        width = _STEM_CHANNELS
        for expansion, channels, blocks, stride in _STAGES:
            for block in range(blocks):
                layers.append(_InvertedResidual(width, channels, expansion, 1 if block else stride))
                width = channels
        self.features = nn.Sequential(*layers, *_convolution(width, _HEAD_CHANNELS), nn.ReLU6())
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(_HEAD_CHANNELS, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(self.pool(self.features(x)).flatten(1))
        return logits
