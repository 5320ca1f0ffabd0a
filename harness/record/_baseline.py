"""Baselines: the figures that later runs must not fall behind, and how the history gives them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby, pairwise

from harness.errors import BenchFault
from harness.record._gate import Comparison, Entry, compare
from harness.record._history import History, HistoryPoint
from harness.record._limits import ENOUGH_VALUES, SIGMAS, assumed_noise, is_exact, noise_between
from harness.record._reference import (
    HASH_DIGITS,
    BaselineEntry,
    Identity,
    match,
    reference_of,
    split_name,
)
from harness.record._result import SOUND_STATUSES, Result, RunRecord

_FAILED = ("failed", "bench fault")
_RUNS_FOR_NOISE = 30
# Changes of code may be all that the counts show, so they can raise the assumed noise only so far.
_MOST_NOISE_ACROSS_CHANGES = 2


@dataclass(frozen=True)
class Baseline:
    tests: Mapping[str, BaselineEntry] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)

    def compare(self, result: Result, *, commit: str = "", gate_native: bool = False) -> Comparison:
        """Compares a result with the entry of the same name."""
        return compare(self.tests.get(result.name), result, self.thresholds, commit, gate_native)

    def judge(
        self, results: Iterable[Result], *, commit: str = "", gate_native: bool = False
    ) -> list[Entry]:
        """Whole tests' results, each with its comparison if it has figures on either side."""
        entries = []
        for result, name in self._paired(results):
            comparison = None
            if name or (result.count is not None and result.matched is not False):
                reference = self.tests[name] if name else None
                comparison = compare(reference, result, self.thresholds, commit, gate_native)
            entries.append(Entry(result, comparison))
        return entries

    def unmatched(self, results: Iterable[Result]) -> list[str]:
        """The entries with no result. Those of a test that failed are not: that is news already."""
        pairs = list(self._paired(results))
        stopped = {result.test for result, _ in pairs if result.status in _FAILED}
        left = self.tests.keys() - {name for _, name in pairs}
        return sorted(name for name in left if self.test_of(name) not in stopped)

    def test_of(self, name: str) -> str:
        return split_name(name, self.tests[name].label)[0]

    def updated(self, newer: Baseline) -> Baseline:
        """This baseline with the figures of `newer`. It keeps its own thresholds."""
        replaced: dict[str, str] = {}
        for test, identities in newer._by_test.items():
            replaced |= match(self._by_test.get(test, ()), identities)
        gone = set(replaced.values())
        tests = {name: each for name, each in self.tests.items() if name not in gone}
        for name, reference in newer.tests.items():
            old = self.tests[replaced[name]] if name in replaced else tests.get(name)
            tests[name] = replace(reference, thresholds=old.thresholds if old else {})
        return replace(self, tests=tests)

    @cached_property
    def _by_test(self) -> Mapping[str, Sequence[Identity]]:
        found: dict[str, list[Identity]] = {}
        for name in sorted(self.tests, key=lambda name: split_name(name, self.tests[name].label)):
            entry = self.tests[name]
            identity = Identity(name, entry.label, entry.flow, entry.program)
            found.setdefault(self.test_of(name), []).append(identity)
        return found

    def _paired(self, results: Iterable[Result]) -> Iterator[tuple[Result, str | None]]:
        for test, group in groupby(results, lambda result: result.test):
            own, earlier = list(group), self._by_test.get(test, ())
            later = {
                r.name: Identity(r.name, r.label, r.flow, r.program_hash[:HASH_DIGITS]) for r in own
            }
            pairs = match(earlier, list(later.values()))
            # A test that never reached the board stands for the first that it had.
            reached = any(result.conditions for result in own)
            fallback = earlier[0].name if earlier and not reached else None
            for result in own:
                yield result, pairs.get(result.name, fallback)


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    """A pattern is any part of the name, in which `*` and `?` are wildcards and `[` is not."""
    return not patterns or any(
        fnmatchcase(name, f"*{pattern.replace('[', '[[]')}*") for pattern in patterns
    )


def baseline_of(history: History, run: RunRecord, tests: Sequence[str] = ()) -> Baseline:
    """The sound results of `run`, or those among them that match a pattern in `tests`."""
    results = sound_results([entry.result for entry in history.entries(run)])
    for pattern in tests:
        if not any(is_chosen(result.name, [pattern]) for result in results):
            raise BenchFault(
                f"No test that passed in {run.label} matches {pattern!r}.",
                hint=f"`et-hil history --run {run.number}` lists its tests.",
            )
    runs = [*history.runs_before(run), run]
    references = references_from(history, runs, [(result, run) for result in results])
    return Baseline({name: each for name, each in references.items() if is_chosen(name, tests)})


def baseline_from(results: Sequence[Result]) -> Baseline:
    """The sound ones among results that are in no history."""
    nowhere = RunRecord("", "", "")
    return Baseline(_references([(result, nowhere) for result in sound_results(results)], {}))


def references_from(
    history: History, runs: Sequence[RunRecord], found: Sequence[tuple[Result, RunRecord]]
) -> dict[str, BaselineEntry]:
    """Baseline entries for results, each given with its run.

    The last of `runs` give their noise.
    """
    return _references(found, history.series(runs[-_RUNS_FOR_NOISE:]))


def _references(
    found: Sequence[tuple[Result, RunRecord]], series: Mapping[str, list[HistoryPoint]]
) -> dict[str, BaselineEntry]:
    earlier = {
        result.name: [
            point
            for point in series.get(result.name, ())
            if point.status in SOUND_STATUSES and point.conditions == result.conditions
        ]
        for result, _ in found
    }
    noises = _noises([result for result, _ in found], earlier)
    return {
        result.name: replace(
            reference_of(result, run),
            noise=float(f"{noises.get(result.name, 0):.2g}"),
            error_noise=_error_noise(result, earlier[result.name]),
        )
        for result, run in found
    }


def sound_results(results: Sequence[Result]) -> list[Result]:
    """The results that are fit for a baseline. One that passed only on a second attempt is not."""
    unsound = {result.test for result in results if result.status not in SOUND_STATUSES}
    return [
        result
        for result in results
        if result.test not in unsound and result.count is not None and result.matched is not False
    ]


def _noises(
    results: Sequence[Result], earlier: Mapping[str, list[HistoryPoint]]
) -> dict[str, float]:
    """Measured over nights if there are enough, else over repetitions, else assumed."""
    measured: dict[str, float] = {}
    assumed: dict[str, float] = {}
    ceilings: dict[str, float] = {}
    values = 0
    for result in results:
        if not result.conditions or is_exact(result.conditions.unit):
            continue
        usual = assumed_noise(result.conditions.unit)
        steps = [
            (old.count, new.count, old.code == new.code)
            for old, new in pairwise(earlier[result.name])
            if old.count is not None and new.count is not None
        ]
        unchanged = [(old, new) for old, new, same_code in steps if same_code]
        if len(unchanged) >= ENOUGH_VALUES - 1:
            measured[result.name] = noise_between(unchanged)
            values += len(unchanged)
        elif len(steps) >= ENOUGH_VALUES - 1:
            measured[result.name] = noise_between([step[:2] for step in steps])
            ceilings[result.name] = _MOST_NOISE_ACROSS_CHANGES * usual
            values += len(steps)
        elif result.repetitions >= ENOUGH_VALUES:
            measured[result.name] = result.spread
            values += result.repetitions - 1
        else:
            assumed[result.name] = usual
    if not measured:
        return assumed
    # Among many tests some look quiet by chance, so none is taken for quieter than is typical.
    # The factor allows for an estimate from few values, as Student's t does.
    typical = statistics.median(measured.values()) * (1 + (SIGMAS**2 + 1) / (2 * values))
    return {
        name: min(max(noise, typical), ceilings.get(name, math.inf))
        for name, noise in (assumed | measured).items()
    }


def _error_noise(result: Result, earlier: Sequence[HistoryPoint]) -> float:
    errors = [
        point.error
        for point in earlier
        if point.error is not None
        and math.isfinite(point.error)
        and point.code == (result.program_hash, result.origin.image_hash)
    ]
    if result.error is None or not errors:
        return 0.0
    return max(max(errors) - result.error, 0.0)
