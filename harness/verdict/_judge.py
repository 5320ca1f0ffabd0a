"""Every output of every sample against its reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from harness.verdict._compare import TensorComparison, compare
from harness.verdict._metrics import broken_bounds, measure
from harness.verdict._tolerance import Tolerance

if TYPE_CHECKING:
    from harness.program import Array, Quantization

Results: TypeAlias = Sequence[Sequence["Array"]]
"""The outputs of each sample."""
Grids: TypeAlias = Sequence["Quantization | None"]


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
        """Over the outputs that are quantized, if any is."""
        quantized = (c for sample in self.comparisons for c in sample if c.quantization)
        return max((comparison.largest for comparison in quantized), default=None)

    def largest_error(self) -> tuple[float, str]:
        """In steps if every output is quantized; else steps are converted to real values."""
        comparisons = [comparison for sample in self.comparisons for comparison in sample]
        if comparisons and all(comparison.quantization for comparison in comparisons):
            return max(comparison.largest for comparison in comparisons), "lsb"
        return max(map(_absolute, comparisons), default=math.inf), "abs"


def judge(
    actual: Results,
    expected: Results,
    quantizations: Grids | Callable[[int], Grids],
    tolerance: Tolerance,
    labels: Array | None = None,
    first: int = 0,
    allowed: Mapping[int, Sequence[Array]] | None = None,
) -> Judgement:
    """`quantizations` are the outputs' grids, or give them for each sample.

    `allowed` has, by sample, a bound for each element in place of the tolerance.


    `first` is the place of the model's own first output, after the inputs that it writes to.
    """
    grids = quantizations if callable(quantizations) else lambda _: quantizations
    if not expected or len(actual) != len(expected):
        return Judgement((), (), [f"{len(actual)} results for {len(expected)} samples."], {})
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if not len(got) == len(wanted) == len(grids(index)) > 0:
            counts = f"Sample {index} has {len(got)} outputs, and the reference {len(wanted)}."
            return Judgement((), (), [counts], {})
    comparisons = [
        [compare(a, e, tolerance, q) for a, e, q in zip(got, wanted, grids(sample), strict=True)]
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
