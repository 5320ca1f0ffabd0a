"""What quantization costs: the noise in a model's outputs, against the float model's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from harness.verdict._compare import (
    Quantizations,
    Results,
    TensorComparison,
    is_integral,
    real_values,
    widened,
)
from harness.verdict._tolerance import LOWEST_SNR_DB

if TYPE_CHECKING:
    from harness.program import Array


def decibels(signal: float, noise: float) -> float:
    """The ratio of two powers, within the bounds that can be stored and drawn."""
    if noise == 0:
        return -LOWEST_SNR_DB
    if signal == 0 or not math.isfinite(signal + noise):
        return LOWEST_SNR_DB
    return 10 * (math.log10(signal) - math.log10(noise))


class Noise:
    """The board's noise against each float output of the model, over all samples so far."""

    def __init__(self) -> None:
        self._powers: dict[int, Array] = {}

    def add(
        self, actual: Sequence[Array], floats: Sequence[Array], quantizations: Quantizations
    ) -> float:
        """Takes one sample's outputs, and gives the power of their noise."""
        added = 0.0
        for output, (got, wanted, quantization) in enumerate(
            zip(actual, floats, quantizations, strict=False)
        ):
            if got.shape == wanted.shape and wanted.size and not is_integral(wanted):
                real, signal = (
                    real_values(got, TensorComparison(got, got, quantization)),
                    widened(wanted),
                )
                finite = np.isfinite(signal)
                pair = (signal[finite], real[finite] - signal[finite])
                powers = np.array([np.vdot(each, each).real for each in pair])
                self._powers[output] = self._powers.get(output, 0) + powers
                added += float(powers[1])
        return added

    def add_all(
        self, actual: Results, floats: Results, quantizations: Quantizations
    ) -> list[float]:
        return [self.add(*sample, quantizations) for sample in zip(actual, floats, strict=True)]

    @property
    def snr_db(self) -> float | None:
        """The signal-to-noise ratio of the worst output."""
        return min((decibels(*map(float, each)) for each in self._powers.values()), default=None)
