"""The verdict on outputs that were captured from other firmware."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from harness.errors import Mismatch
from harness.verdict._compare import (
    Judgement,
    Miss,
    Quantizations,
    Results,
    TensorComparison,
    compare,
    is_integral,
    judge,
    widened,
)
from harness.verdict._describe import describe_judgement
from harness.verdict._tolerance import Tolerance
from harness.verdict._verdict import Verdict
from harness.verdict._weakness import not_compared, weaknesses


def judge_given(
    actual: Results,
    expected: Results,
    quantizations: Quantizations,
    tolerance: Tolerance,
    *,
    first_sample: int = 0,
) -> Verdict:
    judgement = judge(actual, expected, quantizations, tolerance)
    if tolerance.atol is None and judgement.comparisons:
        judgement = _to_scale(judgement, tolerance)
    verdict = Verdict((), *judgement.largest_error(), judgement.metrics)
    if judgement.passed:
        unchecked = not_compared(judgement.comparisons)
        return replace(verdict, warnings=_weaknesses(judgement), unchecked=unchecked)
    misses = [replace(miss, sample=miss.sample + first_sample) for miss in judgement.misses]
    lines = describe_judgement(replace(judgement, misses=misses), tolerance)
    failure = Mismatch("The captured outputs differ from those that were tested.")
    failure.add("details", *lines).because(culprit="board")
    failure.sample = misses[0].sample if misses else 0
    return replace(verdict, failure=failure)


def caveats(verdict: Verdict) -> list[str]:
    """A line for each reason why a pass proves less than it seems to."""
    unchecked = [f"Not checked: {link}." for link in verdict.unchecked]
    return [*(f"Weak pass: {each}" for each in verdict.warnings), *unchecked]


def _to_scale(judgement: Judgement, tolerance: Tolerance) -> Judgement:
    """The default `atol` is for values near 1, so it shrinks with an output that is smaller.

    A check on a board steps through such a program instead, which other firmware cannot.
    """
    outputs = [_scaled(each, tolerance) for each in zip(*judgement.comparisons, strict=True)]
    comparisons = list(zip(*outputs, strict=True))
    misses = [
        Miss(sample, output, each)
        for sample, own in enumerate(comparisons)
        for output, each in enumerate(own)
        if not each.passed
    ]
    return replace(judgement, comparisons=comparisons, misses=misses)


def _scaled(output: Sequence[TensorComparison], tolerance: Tolerance) -> Sequence[TensorComparison]:
    """`output` is one output's comparison in each sample."""
    first = output[0]
    if first.quantization or is_integral(first.expected):
        return output
    values = np.abs(np.concatenate([widened(each.expected) for each in output]))
    largest = float(values[np.isfinite(values)].max(initial=0))
    if not 0 < largest < 1:
        return output
    least = float(ml_dtypes.finfo(first.expected.dtype).smallest_subnormal)  # type: ignore[no-untyped-call]
    return [
        compare(x.actual, x.expected, replace(tolerance, atol=max(x.atol * largest, least)))
        for x in output
    ]


def _weaknesses(judgement: Judgement) -> tuple[str, ...]:
    """The reasons why a capture proves little, such as that an unwritten buffer would pass."""
    return weaknesses(judgement.comparisons) or tuple(
        f"Output {number} is zero to within the tolerance, so firmware that never wrote it would "
        "pass. Use other inputs."
        for number, output in enumerate(zip(*judgement.comparisons, strict=True))
        if output[0].expected.size and all(map(_takes_zeros, output))
    )


def _takes_zeros(comparison: TensorComparison) -> bool:
    bounds = Tolerance(comparison.atol, comparison.rtol, comparison.lsb)
    wanted = comparison.expected
    return compare(np.zeros_like(wanted), wanted, bounds, comparison.quantization).passed
