"""Steps and drifts in a test's counts, night after night."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from harness._text import percent
from harness.record._history import HistoryPoint
from harness.record._limits import (
    DEFAULT_THRESHOLDS,
    ENOUGH_VALUES,
    assumed_noise,
    is_exact,
    noise_between,
)
from harness.record._result import SOUND_STATUSES, Conditions, RunRecord

Floats: TypeAlias = npt.NDArray[np.float64]

# Stricter than the gate, since every night of the history is a chance to be fooled.
_SIGMAS = 5.5
_MOST_TERMS = 8
# A drift is dated from where it has made this share of its way.
_DRIFT_ONSET = 0.05


@dataclass(frozen=True)
class Shift:
    kind: Literal["step", "drift"]
    index: int
    """The index of the first value that shows the shift."""
    change: float


@dataclass(frozen=True)
class Trend:
    name: str
    kind: Literal["step", "drift"]
    change: float
    first: RunRecord
    before: RunRecord

    def __str__(self) -> str:
        if self.kind == "drift":
            return f"drift of {percent(self.change)} since {self.first.label}"
        return f"step of {percent(self.change)} first in {self.first.label}"


def last_conditions(points: Sequence[HistoryPoint]) -> Conditions:
    return next((point.conditions for point in reversed(points) if point.conditions), Conditions())


def comparable(points: Sequence[HistoryPoint]) -> list[HistoryPoint]:
    """The points made under the same conditions as the last, and those that
    never reached a board.
    """
    conditions = last_conditions(points)
    return [point for point in points if point.conditions in (conditions, None)]


def trends_of(name: str, points: Sequence[HistoryPoint], runs: dict[int, RunRecord]) -> list[Trend]:
    usable = [p for p in comparable(points) if p.count and p.status in SOUND_STATUSES]
    counts = [point.count for point in usable if point.count]
    return [
        Trend(
            name,
            shift.kind,
            shift.change,
            runs[usable[shift.index].run],
            runs[usable[shift.index - 1].run],
        )
        for shift in find_shifts(counts, last_conditions(points).unit)
    ]


def find_shifts(counts: Sequence[int], unit: str) -> list[Shift]:
    """Changes beyond both the noise and the default latency threshold. Counts are positive."""
    if len(set(counts)) < 2:
        return []
    noise = assumed_noise(unit)
    if len(counts) >= ENOUGH_VALUES and not is_exact(unit):
        measured = noise_between(list(pairwise(counts)))
        # Few nights can look quiet by chance. Counts that repeat exactly are not noisy at all.
        noise = measured * (1 + _SIGMAS**2 / len(counts))
    threshold = math.log1p(DEFAULT_THRESHOLDS["latency"])
    jump = max(threshold, _SIGMAS * math.sqrt(2) * noise)
    level = _without_spikes(np.log(np.asarray(counts, dtype=np.float64)), jump)

    changes = np.diff(level, prepend=level[0])
    steps = {int(index): float(changes[index]) for index in np.flatnonzero(abs(changes) > jump)}
    if jump > threshold and len(steps) <= _MOST_TERMS:
        steps, creep = _fit(level, list(steps), noise, threshold)
    else:
        changes[list(steps)] = 0
        creep = np.cumsum(changes)
    shifts = [Shift("step", index, math.expm1(size)) for index, size in sorted(steps.items())]
    drift = float(creep[-1] - creep[0])
    if abs(drift) > (threshold if len(steps) <= _MOST_TERMS else jump):
        behind = np.flatnonzero((creep - creep[0]) / drift < _DRIFT_ONSET)
        shifts.append(Shift("drift", int(behind[-1]) + 1, math.expm1(drift)))
    return shifts


def _without_spikes(level: Floats, jump: float) -> Floats:
    """One odd night between two alike is no step."""
    before, night, after = level[:-2], level[1:-1], level[2:]
    odd = (abs(night - before) > jump / 2) & (abs(night - after) > jump / 2)
    odd &= (night - before) * (night - after) > 0
    odd &= abs(night - (before + after) / 2) > jump / math.sqrt(2)
    return np.concatenate([level[:1], np.where(odd, before, night), level[-1:]])


def _fit(
    level: Floats, jumps: list[int], noise: float, threshold: float
) -> tuple[dict[int, float], Floats]:
    """Add the step or ramp that explains most, for as long as it explains more than noise could.

    Returns the steps above the threshold, and the sum of everything slower or smaller.
    """
    nights = np.arange(len(level), dtype=np.float64)
    terms = [(False, index) for index in jumps]

    def design(chosen: Sequence[tuple[bool, int]]) -> Floats:
        shapes = [np.maximum(nights - k + 1, 0) if ramp else nights >= k for ramp, k in chosen]
        return np.column_stack([np.ones_like(nights), *shapes])

    enough = (_SIGMAS * noise) ** 2
    for _ in range(_MOST_TERMS):
        gain, term = _best_term(level, design(terms))
        if gain <= enough:
            break
        terms.append(term)
        # With the new term in, an earlier one may belong elsewhere, or nowhere.
        for earlier in terms[:-1]:
            terms.remove(earlier)
            gain, term = _best_term(level, design(terms))
            if gain > enough:
                terms.append(term)

    shapes = design(terms)
    sizes = np.linalg.lstsq(shapes, level, rcond=None)[0]
    steps, creep = {}, np.zeros_like(level)
    for (ramp, index), shape, size in zip(terms, shapes.T[1:], sizes[1:], strict=True):
        if not ramp and abs(size) > threshold:
            steps[index] = float(size)
        else:
            creep += size * shape
    return steps, creep


def _best_term(level: Floats, shapes: Floats) -> tuple[float, tuple[bool, int]]:
    """The best term to add: how much it lowers the squared error, whether it is
    a ramp, and where.
    """
    basis = np.linalg.qr(shapes)[0]
    residual = level - basis @ (basis.T @ level)
    left = np.arange(len(level), 0, -1, dtype=np.float64)
    products = np.column_stack([residual, basis])
    gains = []
    # A step's product with a vector is that vector summed from the end; a ramp's, summed twice.
    for squared_length in (left, left * (left + 1) * (2 * left + 1) / 6):
        products = np.cumsum(products[::-1], axis=0)[::-1]
        novel = squared_length - (products[:, 1:] ** 2).sum(axis=1)
        gain = np.where(novel > 1e-3, products[:, 0] ** 2 / np.maximum(novel, 1e-3), 0)
        gain[0] = 0
        gains.append(gain)
    ramp = bool(gains[1].max() > gains[0].max() * (1 + 1e-9))
    index = int(gains[ramp].argmax())
    return float(gains[ramp][index]), (ramp, index)
