"""The figures that are recorded, gated and drawn beside the count, the error and the memory.

A `Run` or a `Verdict` hands one in under its name in `metrics`. A line here does the rest.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

TICKS = "ticks"
"""Stands for the board's own unit. Such a figure is as noisy as the count."""


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    unit: str = ""
    higher_is_better: bool = False
    threshold: float = math.inf
    """How much worse the metric may get. If it is None, only the user's own threshold gates it."""
    absolute: bool = False
    """Whether thresholds are in `unit`, and not fractions."""
    tracked: bool = True
    """False for one that only a test's own bounds judge, and no baseline or trend keeps."""

    def is_worse(self, value: float, than: float) -> bool:
        return value < than if self.higher_is_better else value > than

    def unit_on(self, board_unit: str) -> str:
        return board_unit if self.unit == TICKS else self.unit

    def text(self, value: float, board_unit: str = "") -> str:
        digits = f"{value:,.0f}" if 1000 <= abs(value) < math.inf else f"{value:.4g}"
        return f"{digits} {self.unit_on(board_unit)}".rstrip()


_KNOWN = {
    metric.name: metric
    for metric in (
        # 3 dB is twice the noise's power.
        Metric("float_snr_db", "SNR against float", "dB", True, threshold=3, absolute=True),
        Metric("accuracy", "accuracy", higher_is_better=True, threshold=0.01, absolute=True),
        Metric("float_accuracy", "float accuracy", higher_is_better=True, absolute=True),
        Metric("quantized_accuracy", "quantized accuracy", higher_is_better=True, absolute=True),
        Metric("drift_steps", "drift from rounding", "lsb", absolute=True),
        Metric("lowering_steps", "change by lowering", "lsb", absolute=True),
        Metric("delegate_exact", "NPU exact (1) or not (0)", higher_is_better=True, absolute=True),
        Metric("allowance_steps", "allowance for the NPU's rounding", "lsb", absolute=True),
        Metric("layer_steps", "largest error of an NPU's layer alone", "lsb", absolute=True),
        Metric("accelerated", "share of the work that is accelerated", "", True, absolute=True),
        Metric("stack_bytes", "stack", "bytes"),
        # Not gated: it grows with the image's table of kernels, which other tests extend.
        Metric("load", "load time", TICKS),
        # A result's own count is its last sample's. The threshold is that of `latency`.
        Metric("other_calls", "count of the other methods and shapes", TICKS),
        Metric("program_bytes", "program size", "bytes"),
        Metric(
            "accelerated_time", "share of the time that is accelerated", "", True, tracked=False
        ),
        Metric("mse", "mean squared error", tracked=False),
        Metric("snr_db", "SNR against the reference", "dB", True, tracked=False),
        Metric("cosine", "cosine similarity", higher_is_better=True, tracked=False),
        Metric("top_k_agreement", "top-k agreement", higher_is_better=True, tracked=False),
        Metric("reference_accuracy", "reference's accuracy", higher_is_better=True, tracked=False),
    )
}
METRICS = {name: metric for name, metric in _KNOWN.items() if metric.tracked}


def worse_of(name: str, one: float, other: float) -> float:
    """The worse of two values of a metric.

    A metric that is not listed above is worse when higher.
    """
    metric = _KNOWN.get(name, Metric(name, name))
    return other if math.isnan(other) or metric.is_worse(other, than=one) else one
