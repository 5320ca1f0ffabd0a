"""What the survey's networks are built from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

Architecture: TypeAlias = tuple[Callable[[], nn.Module], *tuple[tuple[int, ...], ...]]
Activation: TypeAlias = Callable[[], nn.Module]


class Apply(nn.Module):
    def __init__(self, function: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> Tensor:
        return self.function(x)


class Parallel(nn.Module):
    """Gives its input to each branch, and their results to `join`."""

    def __init__(self, join: Callable[..., Tensor], *branches: nn.Module) -> None:
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(*(branch(x) for branch in self.branches))


def residual(*body: nn.Module, skip: nn.Module | None = None) -> nn.Module:
    return Parallel(torch.add, nn.Sequential(*body), skip or nn.Identity())


def gated(*gate: nn.Module) -> nn.Module:
    return Parallel(torch.mul, nn.Identity(), nn.Sequential(*gate))


def side_by_side(*branches: nn.Module) -> nn.Module:
    return Parallel(lambda *results: torch.cat(results, 1), *branches)


def unit(
    inputs: int,
    outputs: int,
    size: int = 3,
    stride: int = 1,
    groups: int = 1,
    activation: Activation = nn.ReLU,
) -> nn.Module:
    """A convolution, a batch norm and an activation."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def unit_1d(
    inputs: int, outputs: int, size: int, stride: int = 1, activation: Activation = nn.ReLU
) -> nn.Module:
    layer = nn.Conv1d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm1d(outputs), activation())


def head(channels: int, classes: int = 10) -> nn.Module:
    layers = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels, classes)
    return nn.Sequential(*layers)


def last_step() -> nn.Module:
    """Takes what a recurrent layer with `batch_first` returns."""
    return Apply(lambda result: result[0][:, -1])
