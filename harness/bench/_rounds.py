"""Times on a host, taken in several rounds, since its other work comes and goes."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.bench._against import OPERATORS_ALONE, judge_against
from harness.bench._measurement import Measurement
from harness.bench._results import as_results
from harness.record import Result, kept_operators

_ROUNDS = 5
# A busy spell can outlast those, so a change of time must also survive these, spread over a while.
_ROUNDS_TO_CONFIRM = 20
_PAUSE_SECONDS = 0.05


def quickest(
    first: Sequence[Measurement], again: Callable[[int], Measurement], old: Sequence[Result]
) -> list[Measurement]:
    """Measures the sides in turn. `first` has each side's first round, and `again` takes a side.

    `old` is the earlier run that a single side is set against, if any.
    """
    best = list(first)
    for number in range(1, _ROUNDS + _ROUNDS_TO_CONFIRM):
        if number >= _ROUNDS:
            if not _has_moved(as_results(best[:-1]) or old, best[-1]):
                break
            time.sleep(_PAUSE_SECONDS)
        best = [_quicker(m, again(side)) if m.total else m for side, m in enumerate(best)]
    return best


def _has_moved(old: Sequence[Result], new: Measurement) -> bool:
    ((_, comparison),) = judge_against(old, as_results([new]))
    findings = comparison.findings if comparison else ()
    return any(each.measure in ("latency", OPERATORS_ALONE) for each in findings)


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
    result = replace(
        found.result,
        operators=kept_operators(operators),
        # The quickest counts are about as steady as the quietest round.
        spread=min(each.result.spread for each in (best, latest) if each.result),
    )
    return replace(found, operators=operators, result=result)
