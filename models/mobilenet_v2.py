"""MobileNetV2 (Sandler et al., 2018)."""

from __future__ import annotations

import torch
from torch import nn

# The paper's stages: expansion, channels, blocks, first stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_STEM_CHANNELS = 32
_HEAD_CHANNELS = 1280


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
    """By default at a width whose float weights fit the RT700's pool, for (1, 3, 64, 64)."""

    def __init__(self, classes: int = 10, *, width: float = 0.25) -> None:
        super().__init__()

        def scaled(channels: int) -> int:
            return max(8, round(channels * width / 8) * 8)

        inputs, head = scaled(_STEM_CHANNELS), scaled(_HEAD_CHANNELS)
        layers = [*_convolution(3, inputs, 3, 2), nn.ReLU6()]
        for expansion, channels, blocks, stride in _STAGES:
            for block in range(blocks):
                outputs = scaled(channels)
                layers.append(_InvertedResidual(inputs, outputs, expansion, 1 if block else stride))
                inputs = outputs
        self.features = nn.Sequential(*layers, *_convolution(inputs, head), nn.ReLU6())
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(head, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(self.pool(self.features(x)).flatten(1))
        return logits
