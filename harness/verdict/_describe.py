"""A mismatch in words: where, how large, and whether it has a pattern."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np

from harness.verdict._compare import Judgement, TensorComparison, compare, is_integral, widened
from harness.verdict._tolerance import Tolerance

if TYPE_CHECKING:
    from harness.program import Array

_BOARD = "on the board"
_MISSES_IN_FULL = 3
_PROFILE_BUCKETS = 256
_HIGHEST_RANK_PERMUTED = 5
_SHARE_OF_THE_ERROR = 0.01


def describe_judgement(judgement: Judgement, tolerance: Tolerance, side: str = _BOARD) -> list[str]:
    lines = []
    for miss in judgement.misses[:_MISSES_IN_FULL]:
        subject = f"Sample {miss.sample}, output {miss.output}"
        lines += describe(subject, miss.comparison, tolerance, side)
    if len(judgement.misses) > _MISSES_IN_FULL:
        samples = len({miss.sample for miss in judgement.misses})
        lines.append(
            f"In all, {len(judgement.misses)} outputs are off, "
            f"in {samples} of {len(judgement.comparisons)} samples."
        )
    lines += judgement.objections
    if judgement.metrics:
        figures = ", ".join(f"{name} {value:.6g}" for name, value in judgement.metrics.items())
        lines.append(f"Metrics: {figures}.")
    return lines


def describe(
    subject: str, comparison: TensorComparison, tolerance: Tolerance, side: str = _BOARD
) -> list[str]:
    actual, expected = comparison.actual, comparison.expected
    if comparison.errors is None or comparison.off is None:
        lines = [f"{subject} {comparison.wrong_form}."]
    else:
        off = np.flatnonzero(comparison.off)
        worst = int(off[comparison.errors[off].argmax()])
        lines = [
            f"{subject} ({expected.dtype.name}{list(expected.shape)}): {off.size} of "
            f"{expected.size} elements are off ({_allowance(comparison)}).",
            f"  Worst: {_element(comparison, comparison.errors, worst, side)}",
        ]
        if off[0] != worst:
            lines.append(f"  First: {_element(comparison, comparison.errors, int(off[0]), side)}")
        if expected.size > 1 and (actual == actual.flat[0]).all():
            lines.append(
                f"  Every element {side.replace('on the', 'from the')} is {actual.flat[0]}."
            )
    if layout := _layout(comparison, tolerance):
        lines.append(f"  {layout}")
    return lines


def error_profile(comparison: TensorComparison) -> tuple[float, ...]:
    errors = comparison.errors
    if errors is None or not errors.size:
        return ()
    buckets = np.array_split(errors, min(errors.size, _PROFILE_BUCKETS))
    return tuple(float(bucket.max()) for bucket in buckets)


def amount(error: float, comparison: TensorComparison) -> str:
    if comparison.quantization:
        return f"{error:.6g} step{'' if error == 1 else 's'}"
    return f"{int(error)}" if is_integral(comparison.expected) else f"{error:.3g}"


def _allowance(comparison: TensorComparison) -> str:
    if comparison.by_rounding:
        return "by more than rounding can do"
    if comparison.quantization:
        return f"quantized: lsb={comparison.lsb:g}, in steps of {comparison.quantization.scale:.6g}"
    if is_integral(comparison.expected):
        return "integers must be equal"
    return f"atol={comparison.atol:.3g}, rtol={comparison.rtol:.3g}"


def _element(comparison: TensorComparison, errors: Array, flat: int, side: str) -> str:
    index = tuple(int(i) for i in np.unravel_index(flat, comparison.expected.shape))
    error = errors[flat].item()
    distance = "out of place" if np.isinf(float(error)) else f"off by {amount(error, comparison)}"
    return (
        f"element {list(index)} is {comparison.actual[index]!s} {side} and "
        f"{comparison.expected[index]!s} in the reference, {distance}."
    )


def _layout(comparison: TensorComparison, tolerance: Tolerance) -> str:
    actual, expected = comparison.actual, comparison.expected
    if actual.size != expected.size or actual.size < 2 or actual.dtype.name != expected.dtype.name:
        return ""

    def same(got: Array, wanted: Array, within: Tolerance | None = None) -> bool:
        return compare(got, wanted, within or tolerance, comparison.quantization).passed

    if comparison.errors is not None and same(actual, expected):
        # The tolerance cannot tell these values apart, so any permutation would explain them.
        tolerance = Tolerance(atol=_SHARE_OF_THE_ERROR * comparison.largest, rtol=0, lsb=0)
        if same(actual, expected):
            return ""
    in_order = _sorted(actual), _sorted(expected)
    if not same(*in_order):
        return "No permutation of the layout explains it." if expected.ndim > 1 else ""
    for order in _orders(expected.ndim):
        name = f"{order}" + (", channels-last" if order == (0, 2, 3, 1) else "")
        if same(actual.ravel(), expected.transpose(order).ravel()):
            return f"A layout permutation explains it: the board's values are in dim order {name}."
        if actual.ndim == expected.ndim and same(actual.transpose(order).ravel(), expected.ravel()):
            return (
                "A layout permutation explains it: the board's values are contiguous, "
                f"in a tensor that declares dim order {name}."
            )
    if same(*in_order, replace(tolerance, lsb=0)):
        return "The values are right but misplaced, and not by a permutation of the layout."
    return "No permutation of the layout explains it."


def _sorted(array: Array) -> Array:
    return array.ravel()[np.argsort(widened(array))]


def _orders(rank: int) -> Iterator[tuple[int, ...]]:
    # Dimensions of size one make several orders fit: name the usual one.
    if rank == 4:
        yield (0, 2, 3, 1)
    if rank <= _HIGHEST_RANK_PERMUTED:
        yield from permutations(range(rank))
