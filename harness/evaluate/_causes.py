"""Why a layer loses precision. A cause is named only if taking it away is measured to help."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from harness.evaluate._simulation import Simulation
from harness.evaluate._tensors import Observed
from harness.program import QParams

# A fix must gain one bit. A range that is merely fitted to a few samples gains less on them.
_GAIN_DB = 6
_OUTLIER_RATIO = 8
_TOO_WIDE_RATIO = 4
_CHANNELS_LISTED = 4


@dataclass(frozen=True)
class Cause:
    cause: str = ""
    explanation: str = ""
    advice: str = ""


def find_cause(
    simulation: Simulation, tensors: Sequence[Observed], alone_db: float, calibrated_on: int
) -> Cause:
    def snr_with(changed: dict[int, QParams]) -> float:
        quantizations = {
            t.node: changed.get(number, t.quantization) for number, t in enumerate(tensors)
        }
        return simulation.snr_db(quantizations) or 0.0

    results = {number: t for number, t in enumerate(tensors) if not t.is_constant}
    fitted = {n: t.quantization.spanning(t.low.min(), t.high.max()) for n, t in results.items()}
    fitted_db = snr_with(fitted) if results else alone_db
    causes: list[tuple[float, Cause]] = []
    if results and fitted_db >= alone_db + _GAIN_DB:
        gain = _gain("With a range that fits these samples", alone_db, fitted_db)
        wrong = (_wrong_range(tensor, calibrated_on, gain) for tensor in results.values())
        causes += [(fitted_db - alone_db, cause) for cause in wrong if cause]
    if uneven := [tensor for tensor in tensors if _outliers(tensor)]:
        each = {
            n: t.quantization.spanning(t.low, t.high) for n, t in enumerate(tensors) if t in uneven
        }
        each_db = snr_with(fitted | each)
        if each_db >= max(alone_db, fitted_db) + _GAIN_DB:
            gain = _gain("With a scale for each channel", alone_db, each_db)
            causes.append((each_db - fitted_db, _outlier_channels(uneven[-1], gain)))
    if causes:
        return max(causes, key=lambda each: each[0])[1]
    weights = {t.node: t.quantization for t in tensors if t.is_constant}
    if weights and results:
        weights_db = simulation.snr_db(weights) or 0.0
        results_db = simulation.snr_db({t.node: t.quantization for t in results.values()}) or 0.0
        return Cause(
            explanation=f"Rounding its weights alone leaves {weights_db:.1f} dB at the output, and "
            f"rounding its result alone {results_db:.1f} dB. No cause stands out."
        )
    return Cause(explanation="No cause stands out.")


def _gain(change: str, before: float, after: float) -> str:
    return f"{change}, this layer alone would leave {after:.1f} dB instead of {before:.1f}."


def _peaks(tensor: Observed) -> torch.Tensor:
    return torch.maximum(tensor.high, -tensor.low).flatten()


def _typical_peak(tensor: Observed) -> float:
    peaks = _peaks(tensor)
    return float(peaks[peaks > 0].median()) if peaks.any() else 0.0


def _outliers(tensor: Observed) -> list[int]:
    """Returns the channels whose large values set a scale that all channels share, largest first.
    """
    if tensor.axis is None or tensor.quantization.scale.numel() > 1:
        return []
    peaks = _peaks(tensor)
    order: list[int] = peaks.argsort(descending=True).tolist()
    return [n for n in order if peaks[n] > _OUTLIER_RATIO * _typical_peak(tensor)]


def _outlier_channels(tensor: Observed, gain: str) -> Cause:
    (first, *others), typical = _outliers(tensor), _typical_peak(tensor)
    peak = float(_peaks(tensor)[first])
    listed = ", ".join(map(str, others[:_CHANNELS_LISTED])) + "..." * (
        len(others) > _CHANNELS_LISTED
    )
    return Cause(
        "outlier channel",
        f"Channel {first} of its {'weights' if tensor.is_constant else 'result'} reaches "
        f"{peak:.3g}, {peak / typical:.0f} times a typical channel's {typical:.3g}, and all "
        f"channels share one scale{f' (also far out: {listed})' if others else ''}. {gain}",
        f"Divide that channel's weights and bias by about {peak / typical:.0f}, and multiply the "
        "weights that read it in the next layer by the same. Across a ReLU, the float model "
        "stays the same.",
    )


def _wrong_range(tensor: Observed, calibrated_on: int, gain: str) -> Cause | None:
    low, high = min(0.0, float(tensor.low.min())), max(0.0, float(tensor.high.max()))
    first, last = tensor.quantization.ends
    ranges = f"Its result spans {low:.3g} to {high:.3g}, and its range is {first:.3g} to {last:.3g}"
    if last - first > _TOO_WIDE_RATIO * (high - low):
        return Cause(
            "range too wide",
            f"{ranges}, so most steps go unused. {gain}",
            "Calibrate on samples that are preprocessed as the data is, and look for a stray one.",
        )
    if not tensor.outside:
        return None
    clipping = f"{ranges}, which clips {tensor.clipped:.1%} of its values."
    seen = [getattr(tensor.observer, name, None) for name in ("min_val", "max_val")]
    if seen[0] is not None and seen[1] is not None:
        least, most = float(seen[0].min()), float(seen[1].max())
        # Was more of the clipped range never seen, or seen and cut off by the observer?
        unseen = max(0.0, min(least, first) - low) + max(0.0, high - max(most, last))
        if 2 * unseen >= max(0.0, first - low) + max(0.0, high - last):
            return Cause(
                "too little calibration",
                f"{clipping} Calibration, on {calibrated_on:,} sample{'s' * (calibrated_on != 1)}, "
                f"saw only {least:.3g} to {most:.3g}. {gain}",
                "Give calibration= more samples, drawn from data like this.",
            )
    return Cause(
        "saturated range",
        f"{clipping} The quantizer chose or fixed that range, so calibration is not at fault. "
        f"{gain}",
        "Give this layer a MinMaxObserver, in a quantizer of your own: Flow(quantizer=).",
    )
