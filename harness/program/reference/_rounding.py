"""What one operator's rounding can do to its result."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from harness.program.pte import Array

# Either neighbour of the exact value will do, as CMSIS-NN rounds twice. A whole step will not.
_MOST_STEPS = 0.99
# Of the largest value, since a sum in another order keeps the rounding of its large terms.
_MOST_OF_PEAK = {"float32": 1e-5, "complex64": 1e-5, "float64": 1e-12, "complex128": 1e-12}
_UNITS_IN_LAST_PLACE = 2
# So that one huge value, such as a mask, excuses no error in the others.
_HIGHEST_PEAK = 100.0


def is_rounded_step(integers: Array, exact: Array) -> bool:
    """`exact` is in steps, and not rounded."""
    return bool((np.abs(integers.astype(np.float64) - exact) <= _MOST_STEPS).all())


def is_rounded_float(floats: Array, wanted: Array, peak: float) -> bool:
    """`peak` is the largest finite magnitude in the whole tensor that `wanted` is of."""
    epsilon = float(ml_dtypes.finfo(wanted.dtype).eps)  # type: ignore[no-untyped-call]
    share = _MOST_OF_PEAK.get(wanted.dtype.name, _UNITS_IN_LAST_PLACE * epsilon)
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
    allowed = share * min(peak, _HIGHEST_PEAK)
    close = np.isclose(floats.astype(wide), wanted.astype(wide), share, allowed, equal_nan=True)
    return bool(close.all())
