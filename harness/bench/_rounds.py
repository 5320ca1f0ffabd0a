"""Times on a host, taken in several rounds, since its other work comes and goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.bench._measurement import Measurement

ROUNDS_ON_A_HOST = 5


def quickest(
    first: Sequence[Measurement], again: Callable[[int], Measurement], rounds: int
) -> list[Measurement]:
    """Measures the sides in turn. `first` has each side's first round, and `again` takes a side."""
    best = list(first)
    for side in [*range(len(best))] * (rounds - 1):
        if best[side].total:
            best[side] = _quicker(best[side], again(side))
    return best


def _quicker(best: Measurement, latest: Measurement) -> Measurement:
    """Other work only ever adds time. A round that failed stands, however the others went."""
    if not (best.total and latest.total):
        return latest
    found = latest if latest.total.median < best.total.median else best
    if not found.result or len(best.operators) != len(latest.operators):
        return found
    # Operators are timed in a pass of their own, which may have been quickest in another round.
    pairs = zip(best.operators, latest.operators, strict=True)
    operators = tuple(min(pair, key=lambda op: op.ticks) for pair in pairs)
    result = replace(found.result, operator_counts=tuple(op.ticks for op in operators))
    return replace(found, operators=operators, result=result)
