"""The steps to which an observer has a tensor rounded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from harness._graphs import searching_histograms_once


@dataclass(frozen=True)
class Grid:
    """`scale` and `zero_point` broadcast against the tensor."""

    scale: torch.Tensor
    zero_point: torch.Tensor
    least: int
    most: int

    @staticmethod
    def of(observer: Any, rank: int) -> Grid | None:
        """None for one that quantizes nothing, or only at run time."""
        is_integer = not getattr(observer, "dtype", torch.float).is_floating_point
        if not is_integer or getattr(observer, "is_dynamic", False):
            return None
        with searching_histograms_once():
            scale, zero_point = observer.calculate_qparams()
        shape = [1] * rank
        if scale.numel() > 1:
            shape[observer.ch_axis or 0] = -1
        limits = torch.iinfo(observer.dtype)
        return Grid(
            scale.float().reshape(shape),
            zero_point.float().reshape(shape if zero_point.numel() > 1 else []),
            limits.min if observer.quant_min is None else observer.quant_min,
            limits.max if observer.quant_max is None else observer.quant_max,
        )

    def spanning(self, low: torch.Tensor, high: torch.Tensor) -> Grid:
        """As many steps, over another range."""
        low, high = low.clamp(max=0), high.clamp(min=0)
        scale = ((high - low) / (self.most - self.least)).clamp(min=torch.finfo().tiny)
        return Grid(scale, self.least - (low / scale).round(), self.least, self.most)

    @property
    def ends(self) -> tuple[float, float]:
        low, high = ((end - self.zero_point) * self.scale for end in (self.least, self.most))
        return float(low.min()), float(high.max())

    def steps(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._steps(tensor).clamp(self.least, self.most)

    def rounded(self, tensor: torch.Tensor) -> torch.Tensor:
        return ((self.steps(tensor) - self.zero_point) * self.scale).to(tensor.dtype)

    def clipped(self, tensor: torch.Tensor) -> int:
        steps = self._steps(tensor)
        return int(((steps < self.least) | (steps > self.most)).sum())

    def _steps(self, tensor: torch.Tensor) -> torch.Tensor:
        return (tensor * (1 / self.scale)).round() + self.zero_point
