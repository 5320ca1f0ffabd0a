"""A baseline: the figures that later runs must not fall behind."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from harness.errors import BenchFault
from harness.record._gate import Comparison, compare
from harness.record._history import History, Point
from harness.record._noise import ENOUGH_VALUES, SIGMAS, assumed_noise, nightly_noise
from harness.record._reference import Reference, reference_of
from harness.record._result import Result, RunRecord

_RUNS_FOR_NOISE = 30
# A regression was right in its outputs; accepting its figures is what a new baseline is for.
_SOUND = ("passed", "regressed")


@dataclass(frozen=True)
class Baseline:
    tests: Mapping[str, Reference] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)

    def compare(self, result: Result, *, commit: str = "", gate_native: bool = False) -> Comparison:
        return compare(
            self.tests.get(result.name),
            result,
            thresholds=self.thresholds,
            commit=commit,
            gate_native=gate_native,
        )

    def updated(self, newer: Baseline) -> Baseline:
        """With the figures of `newer`, and still the thresholds that were set here."""
        tests = dict(self.tests)
        for name, reference in newer.tests.items():
            thresholds = tests[name].thresholds if name in tests else {}
            tests[name] = replace(reference, thresholds=thresholds)
        return replace(self, tests=tests)


def is_sound(result: Result) -> bool:
    """Whether its figures are fit for a baseline."""
    return result.status in _SOUND and result.count is not None and result.matched is not False


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    """A pattern is any part of the name, in which `*` and `?` are wildcards and `[` is not."""
    return not patterns or any(
        fnmatchcase(name, f"*{pattern.replace('[', '[[]')}*") for pattern in patterns
    )


def baseline_of(history: History, run: RunRecord, tests: Sequence[str] = ()) -> Baseline:
    """The sound results of `run`, or those among them that match a pattern in `tests`."""
    results = [entry.result for entry in history.entries(run) if is_sound(entry.result)]
    for pattern in tests:
        if not any(is_chosen(result.name, [pattern]) for result in results):
            raise BenchFault(
                f"No test that passed in {run.label} matches {pattern!r}.",
                hint=f"`et-hil history --run {run.number}` lists its tests.",
            )
    series = history.series(history.runs_up_to(run, _RUNS_FOR_NOISE))
    earlier = {
        result.name: [
            point
            for point in series[result.name]
            if point.status in _SOUND and point.conditions == result.conditions
        ]
        for result in results
    }
    noises = _noises(results, earlier)
    return Baseline(
        {
            result.name: replace(
                reference_of(result, run),
                noise=float(f"{noises[result.name]:.2g}"),
                error_noise=_error_noise(result, earlier[result.name]),
            )
            for result in results
            if is_chosen(result.name, tests)
        }
    )


def _noises(results: Sequence[Result], earlier: Mapping[str, list[Point]]) -> dict[str, float]:
    """Measured over nights if there are enough, else over repetitions, else assumed."""
    measured: dict[str, float] = {}
    assumed: dict[str, float] = {}
    values = 0
    for result in results:
        counts = [point.count for point in earlier[result.name] if point.count is not None]
        if len(counts) >= ENOUGH_VALUES:
            measured[result.name] = nightly_noise(counts)
            values += len(counts) - 1
        elif result.repetitions >= ENOUGH_VALUES:
            measured[result.name] = result.spread
            values += result.repetitions - 1
        elif result.conditions:
            assumed[result.name] = assumed_noise(result.conditions.unit)
    if not measured:
        return assumed
    # Among many tests some look quiet by chance, so none is taken for quieter than is typical.
    # The factor allows for an estimate from few values, as Student's t does.
    typical = statistics.median(measured.values()) * (1 + (SIGMAS**2 + 1) / (2 * values))
    return {name: max(noise, typical) for name, noise in (assumed | measured).items()}


def _error_noise(result: Result, earlier: Sequence[Point]) -> float:
    errors = [
        point.error
        for point in earlier
        if point.error is not None
        and math.isfinite(point.error)
        and (point.program_hash, point.image_hash)
        == (result.program_hash, result.origin.image_hash)
    ]
    if result.error is None or not errors:
        return 0.0
    return max(max(errors) - result.error, 0.0)
