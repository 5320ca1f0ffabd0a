"""Measures of whole outputs: MSE, SNR, cosine, top-k agreement and accuracy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import ModelFailure
from harness.verdict._accuracy import accuracy
from harness.verdict._compare import TensorComparison, is_integral, widened
from harness.verdict._tolerance import LOWEST_SNR_DB, Tolerance

if TYPE_CHECKING:
    from harness.program import Array

# Stands for "no noise at all", so that the figure can be stored and plotted.
_SNR_LIMIT_DB = -LOWEST_SNR_DB
_LARGEST_FLOAT = float(np.finfo(np.float64).max)


def measure(
    samples: Sequence[Sequence[TensorComparison]],
    tolerance: Tolerance,
    labels: Array | None,
    first: int = 0,
) -> dict[str, float]:
    """MSE, SNR and cosine are those of the worst output of the worst sample.

    Classes are read from the output at `first`.
    """
    comparisons = [comparison for sample in samples for comparison in sample]
    if any(comparison.wrong_form for comparison in comparisons):
        return {}
    mse, snr, cosine = zip(*map(_distances, comparisons), strict=True)
    metrics = {"mse": max(mse), "snr_db": min(snr), "cosine": min(cosine)}
    firsts = [sample[min(first, len(sample) - 1)] for sample in samples]
    if tolerance.top_k is not None:
        rows = np.concatenate([_same_best(each, tolerance.top_k) for each in firsts])
        metrics["top_k_agreement"] = float(rows.mean())
    if labels is not None:
        metrics["accuracy"] = accuracy([_scores(c.actual, c) for c in firsts], labels)
        metrics["reference_accuracy"] = accuracy([_scores(c.expected, c) for c in firsts], labels)
    return metrics


def broken_bounds(metrics: dict[str, float], tolerance: Tolerance) -> list[str]:
    floors = {
        "snr_db": tolerance.min_snr_db,
        "cosine": tolerance.min_cosine,
        "top_k_agreement": tolerance.min_top_k_agreement,
        "accuracy": tolerance.min_accuracy,
    }
    broken = [
        f"{name} is {metrics[name]:.6g}, below min_{name}={floor:g}."
        for name, floor in floors.items()
        if floor is not None and name in metrics and not metrics[name] >= floor
    ]
    if tolerance.max_mse is not None and not metrics.get("mse", 0) <= tolerance.max_mse:
        broken.append(f"mse is {metrics['mse']:.6g}, above max_mse={tolerance.max_mse:g}.")
    return broken


def real_values(array: Array, comparison: TensorComparison) -> Array:
    """Flat and wide, and dequantized if the array holds quantized integers."""
    values, quantization = widened(array), comparison.quantization
    if quantization and is_integral(array):
        return (values - quantization.zero_point) * quantization.scale
    return values


def _distances(comparison: TensorComparison) -> tuple[float, float, float]:
    if comparison.largest == 0:
        return 0.0, _SNR_LIMIT_DB, 1.0
    got = real_values(comparison.actual, comparison)
    wanted = real_values(comparison.expected, comparison)
    finite = np.isfinite(got) & np.isfinite(wanted)
    got, wanted = got[finite], wanted[finite]
    # Scaled to at most one, so that the squares neither overflow nor vanish.
    peak = float(max(np.abs(got).max(initial=0), np.abs(wanted).max(initial=0)))
    if peak == 0:
        return 0.0, _SNR_LIMIT_DB, 1.0
    got, wanted = got / peak, wanted / peak
    noise, signal = _dot(got - wanted, got - wanted), _dot(wanted, wanted)
    if noise == 0:
        snr = _SNR_LIMIT_DB
    else:
        snr = 10 * (math.log10(signal) - math.log10(noise)) if signal else -_SNR_LIMIT_DB
    lengths = math.sqrt(signal * _dot(got, got))
    cosine = max(-1.0, min(1.0, _dot(got, wanted) / lengths)) if lengths else 0.0
    return min(noise / got.size * peak * peak, _LARGEST_FLOAT), snr, cosine


def _dot(left: Array, right: Array) -> float:
    return float(np.vdot(left, right).real)


def _same_best(comparison: TensorComparison, k: int) -> Array:
    """For each row: whether the board's k best classes are the reference's, ties allowed for."""
    shape = comparison.expected.shape
    if not shape or shape[-1] <= k or not comparison.expected.size:
        raise ModelFailure(
            f"top_k={k} cannot fail on a first output of shape {shape}.",
            hint="Its last dimension must hold more than top_k classes.",
        )
    got = widened(comparison.actual).reshape(-1, shape[-1])
    wanted = widened(comparison.expected).reshape(-1, shape[-1])
    chosen = np.argsort(-got, axis=1, kind="stable")[:, :k]
    their_scores = np.sort(np.take_along_axis(wanted, chosen, axis=1), axis=1)
    same: Array = (their_scores == np.sort(wanted, axis=1)[:, -k:]).all(axis=1)
    return same


def _scores(array: Array, comparison: TensorComparison) -> Array:
    """Quantized integers are scores, and other integers classes."""
    return real_values(array, comparison).reshape(array.shape) if comparison.quantization else array
