"""References that wrong code could match."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from harness.program import Array
from harness.verdict._compare import TensorComparison, is_integral, widened

_SATURATED_FRACTION = 0.95


class WeakReferenceWarning(UserWarning):
    """The reference is empty, constant or saturated, so the test can hardly fail."""


def weaknesses(samples: Sequence[Sequence[TensorComparison]]) -> tuple[str, ...]:
    if not any(comparison.expected.size for sample in samples for comparison in sample):
        return ("Every output is empty: only shapes and dtypes were checked.",)
    return tuple(
        f"The reference for output {index} is {weakness}, so wrong code could pass. "
        "Use other inputs or weights, or compare an earlier layer such as the logits."
        for index, output in enumerate(zip(*samples, strict=True))
        if (weakness := _weakness(output))
    )


def not_compared(samples: Sequence[Sequence[TensorComparison]]) -> tuple[str, ...]:
    """The outputs that have no number in some sample, as after a stream's state has overflowed."""
    outputs = (each for sample in samples for each in enumerate(sample))
    empty = {index for index, comparison in outputs if _has_no_numbers(comparison.expected)}
    return tuple(f"output {index} where it is NaN or infinite" for index in sorted(empty))


def _has_no_numbers(array: Array) -> bool:
    if is_integral(array) or not array.size:
        return False
    return bool(np.mean(~np.isfinite(widened(array))) >= _SATURATED_FRACTION)


def _weakness(output: Sequence[TensorComparison]) -> str:
    """`output` is one output's comparison in each sample."""
    first = output[0]
    if first.wrong_form or first.expected.dtype.kind == "c":
        return ""
    values = np.concatenate([widened(comparison.expected) for comparison in output])
    finite = values[np.isfinite(values)]
    if values.size and not finite.size:
        return "all NaN or infinite"
    quantization = first.quantization
    if finite.size and 0 < np.abs(finite).max() <= first.atol:
        return "zero to within the tolerance"
    if values.size < 2:
        return ""
    if quantization and not is_integral(first.expected):
        finite = np.rint(finite / quantization.scale) + quantization.zero_point
    lowest, highest = finite.min(), finite.max()
    if highest <= lowest + 2 * first.atol + first.lsb and finite.size == values.size:
        return "constant" if highest == lowest else "constant to within the tolerance"
    if quantization:
        clipped = (finite <= quantization.minimum) | (finite >= quantization.maximum)
        if (fraction := np.count_nonzero(clipped) / finite.size) >= _SATURATED_FRACTION:
            return f"saturated ({fraction:.0%} of it is at an end of the quantized range)"
    elif not is_integral(first.expected) and lowest >= -1 and highest <= 1:
        size = np.abs(finite)
        if np.minimum(size, 1 - size).max() <= first.atol:
            return "saturated (every value is 0, 1 or -1 to within the tolerance)"
    return ""
