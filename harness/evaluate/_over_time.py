"""How the error of a model with state changes with the time since that state was reset."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from harness._text import format_table
from harness.verdict import Noise

# Each stretch is this many times as long as the one before. An error that adds up at random then
# loses 6 dB from one to the next, and half of that is taken for growth.
_FACTOR = 4
_GROWTH_DB = 3
_SHORTEST = 8


@dataclass(frozen=True)
class Stretch:
    first: int
    last: int
    """`first` and `last` count the samples since the state was reset."""
    snr_db: float


class OverTime:
    def __init__(self, utterances: Sequence[range]) -> None:
        self._starts = [each.start for each in utterances]
        self._edges = [max(map(len, utterances))]
        while self._edges[0] // _FACTOR >= _SHORTEST:
            self._edges.insert(0, self._edges[0] // _FACTOR)
        self._noise = [Noise() for _ in self._edges]

    def add(
        self, numbers: range, actual: Sequence[Any], floats: Sequence[Any], quantizations: Any
    ) -> None:
        for number, got, wanted in zip(numbers, actual, floats, strict=True):
            since = number - self._starts[bisect_right(self._starts, number) - 1]
            self._noise[bisect_right(self._edges, since)].add(got, wanted, quantizations)

    def stretches(self) -> tuple[Stretch, ...]:
        return tuple(
            Stretch(start, end - 1, noise.snr_db)
            for (start, end), noise in zip(pairwise([0, *self._edges]), self._noise, strict=True)
            if noise.snr_db is not None
        )


def grows(stretches: Sequence[Stretch]) -> bool:
    return len(stretches) > 1 and stretches[-1].snr_db < stretches[-2].snr_db - _GROWTH_DB


def as_text(stretches: Sequence[Stretch]) -> Iterator[str]:
    if len(stretches) < 2:
        return
    rows = [(f"{each.first:,} to {each.last:,}", f"{each.snr_db:.1f} dB") for each in stretches]
    finding = "The error does not grow with time."
    if grows(stretches):
        finding = "The error grows with time, and has not settled by the last sample."
    elif stretches[-1].snr_db < stretches[0].snr_db - _GROWTH_DB:
        finding = "The error grows at first, and then settles."
    table = format_table(["samples since a reset", "SNR against float"], rows, right=(0, 1))
    yield f"{table}\n{finding}"
