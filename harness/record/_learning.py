"""Baselines made from the history, with the noise that it shows."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise

from harness.errors import BenchFault
from harness.record._baseline import Baseline
from harness.record._history import History, Point
from harness.record._matching import split_name
from harness.record._noise import ENOUGH_VALUES, SIGMAS, assumed_noise, is_exact, noise_between
from harness.record._reference import BaselineEntry, reference_of
from harness.record._result import SOUND_STATUSES, Result, RunRecord

_RUNS_FOR_NOISE = 30
_RUNS_TO_LOOK_BACK = 1000
_TRIES_FOR_A_SOUND_RESULT = 7
# Changes of code may be all that the counts show, so they can raise the assumed noise only so far.
_MOST_NOISE_ACROSS_CHANGES = 2


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    """A pattern is any part of the name, in which `*` and `?` are wildcards and `[` is not."""
    return not patterns or any(
        fnmatchcase(name, f"*{pattern.replace('[', '[[]')}*") for pattern in patterns
    )


def baseline_of(history: History, run: RunRecord, tests: Sequence[str] = ()) -> Baseline:
    """The sound results of `run`, or those among them that match a pattern in `tests`."""
    results = _sound([entry.result for entry in history.entries(run)])
    for pattern in tests:
        if not any(is_chosen(result.name, [pattern]) for result in results):
            raise BenchFault(
                f"No test that passed in {run.label} matches {pattern!r}.",
                hint=f"`et-hil history --run {run.number}` lists its tests.",
            )
    runs = history.runs_up_to(run, _RUNS_FOR_NOISE)
    references = _references([(result, run) for result in results], history.series(runs))
    return Baseline({name: each for name, each in references.items() if is_chosen(name, tests)})


def baseline_from(results: Sequence[Result]) -> Baseline:
    """The sound ones among results that are in no history."""
    nowhere = RunRecord("", "", "")
    return Baseline(_references([(result, nowhere) for result in _sound(results)], {}))


def recent_baseline(history: History, run: RunRecord) -> Baseline:
    """Each test's last sound result before `run`. A night looks to earlier nights first."""
    earlier = [each for each in history.runs_up_to(run, _RUNS_TO_LOOK_BACK) if each.uid != run.uid]
    if run.is_night:
        earlier.sort(key=lambda each: each.is_night)
    tries: Counter[str] = Counter()
    done: set[str] = set()
    settled: set[str] = set()
    found: list[tuple[Result, RunRecord]] = []
    for other in reversed(earlier):
        by_test: dict[str, list[Result]] = {}
        for name in sorted(history.names(other) - done, key=split_name):
            for result, _ in history.entries(other, name):
                if result.test in settled:
                    done.add(name)
                else:
                    by_test.setdefault(result.test, []).append(result)
        for test, results in by_test.items():
            tries[test] += 1
            sound = _sound(results)
            found += [(result, other) for result in sound]
            # That a test is unsupported is news only on the first night.
            given_up = results[0].status == "unsupported"
            if sound or given_up or tries[test] == _TRIES_FOR_A_SOUND_RESULT:
                settled.add(test)
                done.update(result.name for result in results)
    runs = [each for each in earlier if each.is_night == earlier[-1].is_night]
    return Baseline(_references(found, history.series(runs[-_RUNS_FOR_NOISE:])))


def _references(
    found: Sequence[tuple[Result, RunRecord]], series: Mapping[str, list[Point]]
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


def _sound(results: Sequence[Result]) -> list[Result]:
    """Those fit for a baseline. A test that passed only on a second attempt is not."""
    unsound = {result.test for result in results if result.status not in SOUND_STATUSES}
    return [
        result
        for result in results
        if result.test not in unsound and result.count is not None and result.matched is not False
    ]


def _noises(results: Sequence[Result], earlier: Mapping[str, list[Point]]) -> dict[str, float]:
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


def _error_noise(result: Result, earlier: Sequence[Point]) -> float:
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
