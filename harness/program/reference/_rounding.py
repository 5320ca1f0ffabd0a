"""The values that rounding can give in place of an exact result."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from harness.program.pte import Array

# Either neighbour of the exact value will do, as CMSIS-NN rounds twice. A whole step will not.
MOST_STEPS = 0.99
_SHARES = {"float32": 1e-5, "complex64": 1e-5, "float64": 1e-12, "complex128": 1e-12}
_UNITS_IN_LAST_PLACE = 2
_HIGHEST_PEAK = 100.0


@dataclass(frozen=True)
class Allowance:
    """How far rounding may move each element of one result of one operator."""

    exact: Array
    allowed: Array
    own: Array
    """PyTorch's result, which is always allowed, as where it overflows."""

    def beyond(self, values: Array, first: int | None = None) -> Array:
        """Flat: which of these are no rounding of it. With `first`, only so many are looked at."""
        got, exact, allowed, own = (
            each.flat[:first] for each in (values, self.exact, self.allowed, self.own)
        )
        with np.errstate(all="ignore"):
            near = np.abs(got.astype(exact.dtype) - exact) <= allowed
            same = (got == own) | (got == exact.astype(got.dtype)) | ((got != got) & (own != own))
        off: Array = ~(near | same)
        return off


def is_rounded_float(floats: Array, wanted: Array, peak: float) -> bool:
    """Whether two tensors agree to a small share of `peak`, the largest finite magnitude.

    That is enough for tensors that are then quantized. It says nothing of small elements, so no
    kernel is judged by it.
    """
    epsilon = float(ml_dtypes.finfo(wanted.dtype).eps)  # type: ignore[no-untyped-call]
    share = _SHARES.get(wanted.dtype.name, _UNITS_IN_LAST_PLACE * epsilon)
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
    allowed = share * min(peak, _HIGHEST_PEAK)
    close = np.isclose(floats.astype(wide), wanted.astype(wide), share, allowed, equal_nan=True)
    return bool(close.all())
