"""One array against its reference, element by element."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from harness.verdict._tolerance import Tolerance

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
