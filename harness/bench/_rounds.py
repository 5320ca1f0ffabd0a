"""Times on a host, taken in several rounds, since its other work comes and goes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from harness.bench._measurement import Measurement
from harness.bench._meter import Outcome

_ROUNDS = 5


class Side:
    """What a sweep measured: old, new, or the only one. `add` is its `on_outcome`."""

    def __init__(self) -> None:
        self.measurements: list[Measurement] = []
        self._again: list[Callable[[], Measurement] | None] = []

    def add(self, outcome: Outcome) -> None:
        self.measurements.append(outcome.measurement)
        self._again.append(outcome._again)

    def _take_round(self) -> None:
        for number, (best, again) in enumerate(zip(self.measurements, self._again, strict=True)):
            if again and best.total:
                self.measurements[number] = _quicker(best, again())


def take_rounds(sides: Iterable[Side]) -> None:
    """Measures what ran on a host again, the sides in turn. Their boards must still be open."""
    for side in [*sides] * (_ROUNDS - 1):
        side._take_round()


def _quicker(best: Measurement, latest: Measurement) -> Measurement:
    """Other work only ever adds time. A round that failed stands, however the others went."""
    if not (best.result and latest.result and latest.total):
        return latest
    found = latest if (latest.result.count or 0) < (best.result.count or 0) else best
    if not (found.point and found.result):
        return found
    # A point's count is no median of whole calls, so their spread says only how quiet it can be.
    spread = min(best.result.spread, latest.result.spread)
    return replace(found, result=replace(found.result, spread=spread))
