"""The earlier figures that a result is compared with, and how the two are paired."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from harness._metrics import METRICS
from harness.record._result import Conditions, CountOf, Result, RunRecord

HASH_DIGITS = 12


@dataclass(frozen=True)
class MeasuredOn:
    """The board and conditions under which a baseline's figures were measured."""

    board: str
    unit: str
    clock_hz: int = 0
    placement: str = ""
    date: str = ""
    commit: str = ""
    bench: str = ""
    image: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.board, self.unit, self.clock_hz, self.placement)


@dataclass(frozen=True)
class BaselineEntry:
    source: MeasuredOn
    flow: str = ""
    program: str = ""
    seed: int | None = None
    count: int | None = None
    noise: float = 0.0
    """The standard deviation of `count` from run to run, as a fraction of it."""
    error: float | None = None
    error_unit: str = ""
    error_noise: float = 0.0
    """How much larger the error has been with this very program and image."""
    delegated: tuple[str, ...] = ()
    fallback: tuple[str, ...] = ()
    thresholds: Mapping[str, float] = field(default_factory=dict)
    memory: Mapping[str, int] = field(default_factory=dict)
    operators: Mapping[str, int] = field(default_factory=dict)
    label: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)
    kernels: Mapping[str, int] = field(default_factory=dict)
    count_of: CountOf = ""

    @property
    def is_partial(self) -> bool:
        """Whether `count` is of the operators alone, and not of the whole call."""
        return self.count_of == "warm operator"


def reference_of(result: Result, run: RunRecord) -> BaselineEntry:
    """The figures of a result that reached a board, with nothing yet known of their noise."""
    assert result.conditions is not None
    return BaselineEntry(
        source=MeasuredOn(
            *result.conditions,
            date=run.started[:10],
            commit=run.commit,
            bench=result.origin.bench,
            image=result.origin.image_hash[:HASH_DIGITS],
            versions=result.origin.versions,
        ),
        flow=result.flow,
        program=result.program_hash[:HASH_DIGITS],
        seed=result.seed,
        count=result.count,
        error=result.error,
        error_unit=result.error_unit,
        delegated=result.delegated,
        fallback=result.fallback,
        memory=result.memory,
        operators=result.counts_by_operator(),
        label=result.label,
        metrics={
            name: float(f"{value:.9g}")
            for name, value in result.metrics.items()
            if name in METRICS and not math.isnan(value)
        },
        kernels=result.kernels,
        count_of=result.count_of,
    )


class Identity(NamedTuple):
    name: str
    label: str
    flow: str
    program: str


def with_names(results: Sequence[Result]) -> list[Result]:
    """One test's results, numbered. Among several, one with a label is named after that."""
    labels = Counter(result.label for result in results)
    taken: Counter[str] = Counter()
    named = []
    for part, result in enumerate(results, 1):
        suffix = result.label if len(results) > 1 else ""
        if suffix and (labels[suffix] > 1 or suffix.isdecimal()):
            suffix += f" in {result.flow}"
            taken[suffix] += 1
            suffix += f" ({taken[suffix]})" if taken[suffix] > 1 else ""
        named.append(replace(result, part=part, suffix=suffix))
    return named


def split_name(name: str, label: str = "") -> tuple[str, int]:
    """The test in a result's name, and the result's place in it if the name tells."""
    if label:
        return name.rpartition(f" #{label}")[0] or name, 1
    test, separator, part = name.rpartition(" #")
    return (test, int(part)) if separator and part.isdecimal() else (name, 1)


def match(earlier: Sequence[Identity], later: Sequence[Identity]) -> dict[str, str]:
    """Maps one test's results in `later` to their counterparts in `earlier`, by name."""
    old, new = list(earlier), list(later)
    pairs: dict[str, str] = {}

    def pair_where(alike: Callable[[Identity, Identity], bool]) -> None:
        for one in new[:]:
            if other := next((each for each in old if alike(each, one)), None):
                pairs[one.name] = other.name
                old.remove(other)
                new.remove(one)

    had_labels, has_labels = (any(each.label for each in side) for side in (old, new))
    if len(old) == len(new) == 1:
        pair_where(lambda a, b: True)
    elif had_labels and has_labels:
        pair_where(lambda a, b: a.label == b.label != "" and a.flow == b.flow)
        pair_where(lambda a, b: a.label == b.label)
    elif had_labels or has_labels:
        # Names were given or taken away since. Order counts only if no result came or went.
        pair_where(lambda a, b: a.program == b.program)
        if len(old) == len(new):
            pair_where(lambda a, b: True)
    else:
        pair_where(lambda a, b: a.name == b.name)
    return pairs
