"""Compares outputs with their reference: element by element, and by measures of the whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import ml_dtypes
import numpy as np

from harness.errors import ModelFailure
from harness.verdict._accuracy import accuracy
from harness.verdict._tolerance import LOWEST_SNR_DB, Tolerance

if TYPE_CHECKING:
    from harness.program import Array, Quantization

# (atol, rtol). Narrower floats get one unit in the last place.
_DEFAULTS = {
    "float64": (1e-8, 1e-7),
    "complex128": (1e-8, 1e-7),
    "float32": (1e-5, 1e-4),
    "complex64": (1e-5, 1e-4),
    "float16": (1e-3, 2e-3),
    "bfloat16": (8e-3, 1.6e-2),
}
# A small element of a large output is what is left of large terms, and has their rounding.
# The cap keeps one huge value, such as a mask, from excusing errors in the others.
_LARGEST_ATOL_FACTOR = 10.0
# Stands for "no noise at all", so that the figure can be stored and plotted.
_SNR_LIMIT_DB = -LOWEST_SNR_DB
_LARGEST_FLOAT = float(np.finfo(np.float64).max)
Results: TypeAlias = Sequence[Sequence["Array"]]
"""The outputs of each sample."""
Quantizations: TypeAlias = Sequence["Quantization | None"]


@dataclass(frozen=True)
class TensorComparison:
    actual: Array
    expected: Array
    quantization: Quantization | None
    wrong_form: str = ""
    """How shape or dtype differ. The elements were then not compared."""
    errors: Array | None = None
    """Flat, in `unit`. Infinite where a NaN or an infinity is out of place."""
    off: Array | None = None
    """Flat: which elements are beyond the tolerance."""
    atol: float = 0.0
    rtol: float = 0.0
    lsb: float = 0.0
    by_rounding: bool = False
    """Whether each element was held to what rounding can do to it, and not to a tolerance."""

    @property
    def passed(self) -> bool:
        return self.off is not None and not self.off.any()

    @property
    def largest(self) -> float:
        return math.inf if self.errors is None else float(self.errors.max(initial=0))

    @property
    def unit(self) -> str:
        return "lsb" if self.quantization else "abs"

    def held_to(self, off: Array) -> TensorComparison:
        return replace(self, off=off, by_rounding=True)


def is_integral(array: Array) -> bool:
    return array.dtype.kind in "iub"


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).ravel()


def compare(
    actual: Array, expected: Array, tolerance: Tolerance, quantization: Quantization | None = None
) -> TensorComparison:
    if quantization and not 0 < quantization.scale < math.inf:
        quantization = None
    if actual.shape != expected.shape:
        form = f"has shape {actual.shape}, and the reference {expected.shape}"
        return TensorComparison(actual, expected, quantization, form)
    if actual.dtype != expected.dtype and actual.dtype.name != expected.dtype.name:
        form = f"has dtype {actual.dtype.name}, and the reference {expected.dtype.name}"
        return TensorComparison(actual, expected, quantization, form)
    if is_integral(expected):
        errors = _integer_distance(actual.ravel(), expected.ravel())
        lsb = tolerance.steps if quantization else 0
        return TensorComparison(actual, expected, quantization, "", errors, errors > lsb, lsb=lsb)
    with np.errstate(all="ignore"):
        return _compare_floats(actual, expected, tolerance, quantization)


def _integer_distance(actual: Array, expected: Array) -> Array:
    # Larger minus smaller, modulo 2**64, is exact for every width and sign.
    larger = np.maximum(actual, expected).astype(np.uint64)
    distance: Array = larger - np.minimum(actual, expected).astype(np.uint64)
    return distance


def _compare_floats(
    actual: Array, expected: Array, tolerance: Tolerance, quantization: Quantization | None
) -> TensorComparison:
    got, wanted = widened(actual), widened(expected)
    errors, magnitude = np.abs(got - wanted), np.abs(wanted)
    special = ~np.isfinite(errors)
    if special.any():
        errors[special] = np.where(_identical(got[special], wanted[special]), 0, np.inf)
        magnitude[special] = 0
    if quantization:
        steps = errors / quantization.scale
        # Dequantizing rounds, so a whole number of steps comes out a hair more or less.
        hair = 2 * epsilon(expected.dtype) * (magnitude / quantization.scale + steps)
        whole = np.rint(steps)
        steps = np.where(np.abs(steps - whole) <= hair, whole, steps)
        off = steps > tolerance.steps
        return TensorComparison(actual, expected, quantization, "", steps, off, lsb=tolerance.steps)
    atol, rtol = _DEFAULTS.get(expected.dtype.name) or (0.0, epsilon(expected.dtype))
    atol *= min(max(float(magnitude.max(initial=0)), 1.0), _LARGEST_ATOL_FACTOR)
    atol = atol if tolerance.atol is None else tolerance.atol
    rtol = rtol if tolerance.rtol is None else tolerance.rtol
    off = errors > atol + rtol * magnitude
    return TensorComparison(actual, expected, None, "", errors, off, atol, rtol)


def _identical(got: Array, wanted: Array) -> Array:
    if got.dtype.kind == "c":
        both: Array = _identical(got.real, wanted.real) & _identical(got.imag, wanted.imag)
        return both
    same: Array = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return same


def epsilon(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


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
    """Whether each row has the same k best classes on the board as in the
    reference, but for ties.
    """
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


@dataclass(frozen=True)
class Miss:
    sample: int
    output: int
    comparison: TensorComparison


@dataclass(frozen=True)
class Judgement:
    comparisons: Sequence[Sequence[TensorComparison]]
    misses: Sequence[Miss]
    """The outputs that fail on their own."""
    objections: Sequence[str]
    """The other reasons to fail: a missing output, or a bound on a metric."""
    metrics: dict[str, float]

    @property
    def passed(self) -> bool:
        return not self.misses and not self.objections

    def worst(self) -> Miss | None:
        """The miss with the largest error; if there is none, the output with the largest."""
        candidates = self.misses or list(_numbered(self.comparisons))
        return max(candidates, key=lambda miss: _absolute(miss.comparison), default=None)

    def largest_steps(self) -> float | None:
        """The largest error of the quantized outputs in steps, or None if no
        output is quantized.
        """
        quantized = (c for sample in self.comparisons for c in sample if c.quantization)
        return max((comparison.largest for comparison in quantized), default=None)

    def largest_error(self) -> tuple[float, str]:
        """The largest error and its unit: steps if every output is quantized, else real values."""
        comparisons = [comparison for sample in self.comparisons for comparison in sample]
        if comparisons and all(comparison.quantization for comparison in comparisons):
            return max(comparison.largest for comparison in comparisons), "lsb"
        return max(map(_absolute, comparisons), default=math.inf), "abs"


def judge(
    actual: Results,
    expected: Results,
    quantizations: Quantizations | Callable[[int], Quantizations],
    tolerance: Tolerance,
    labels: Array | None = None,
    first: int = 0,
    allowed: Mapping[int, Sequence[Array]] | None = None,
) -> Judgement:
    """`quantizations` has one for each output, or is a function that gives those of a sample.

    `allowed` has, by sample, a bound for each element in place of the tolerance.
    `first` is the place of the model's own first output, after the inputs that it writes to.
    """
    of_sample = quantizations if callable(quantizations) else lambda _: quantizations
    if not expected or len(actual) != len(expected):
        return Judgement((), (), [f"{len(actual)} results for {len(expected)} samples."], {})
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if not len(got) == len(wanted) == len(of_sample(index)) > 0:
            counts = f"Sample {index} has {len(got)} outputs, and the reference {len(wanted)}."
            return Judgement((), (), [counts], {})
    comparisons = [
        [
            compare(a, e, tolerance, q)
            for a, e, q in zip(got, wanted, of_sample(sample), strict=True)
        ]
        for sample, (got, wanted) in enumerate(zip(actual, expected, strict=True))
    ]
    for sample, bounds in (allowed or {}).items():
        comparisons[sample] = [
            each if each.errors is None else each.held_to(~(each.errors <= bound.ravel()))
            for each, bound in zip(comparisons[sample], bounds, strict=True)
        ]
    misses = [
        miss
        for miss in _numbered(comparisons)
        if not miss.comparison.passed
        and (
            tolerance.is_elementwise(abs(miss.output - first))
            or miss.comparison.largest == math.inf
        )
    ]
    metrics = measure(comparisons, tolerance, labels, first)
    return Judgement(comparisons, misses, broken_bounds(metrics, tolerance), metrics)


def _numbered(comparisons: Sequence[Sequence[TensorComparison]]) -> Iterator[Miss]:
    for sample, outputs in enumerate(comparisons):
        for output, comparison in enumerate(outputs):
            yield Miss(sample, output, comparison)


def _absolute(comparison: TensorComparison) -> float:
    return comparison.largest * (comparison.quantization.scale if comparison.quantization else 1)
