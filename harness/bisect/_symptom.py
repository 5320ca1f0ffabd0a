"""How the bad commit differs from the good one, and which of them another commit is like."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from harness._text import percent
from harness.record import SIGMAS, SOUND_STATUSES, Baseline, Result, baseline_from, is_exact

Runs: TypeAlias = Sequence[Sequence[Result]]
"""The results of each time that the tests ran on one commit."""
Side: TypeAlias = Literal["good", "bad", "skip", "unsteady"]

_RUNS_AT_EACH_END = 6
_MOST_RUNS = 15
# A failure, or a pass, is believed once it has come so often.
RUNS_FOR_A_FAILURE = 3
# The noise is estimated from ten degrees of freedom, so this is less sure than it looks.
_SURE_SIGMAS = 4
_SMALLEST_CHANGE = 0.01
# A host's load moves its times by more than runs in a row can show.
_SMALLEST_CHANGE_IN_NS = 0.1


@dataclass(frozen=True)
class Symptom:
    text: str
    side: Callable[[Runs], Side | None]
    """None asks for another run."""
    evidence: Callable[[Runs, Runs], str]
    """What the runs of the culprit's parent, which may be none, and its own show."""


def runs_needed(results: Sequence[Result]) -> int:
    """How many runs each end of the search needs, to know its counts and their noise."""
    return _RUNS_AT_EACH_END if any(map(_is_noisy, results)) else 1


def _is_noisy(result: Result) -> bool:
    return result.conditions is not None and not is_exact(result.conditions.unit)


def find_regression(good: Runs, bad: Runs) -> Symptom | None:
    """The largest slowdown, or else whatever else the gate finds."""
    baseline = baseline_from(good[0])
    return _slower(baseline, good, bad) or _worse(baseline, bad)


def find_failure(good: Runs, bad: Runs) -> Symptom | None:
    """The first test that has come to fail."""

    def failure(runs: Runs, test: str) -> Result | None:
        own = (each for run in runs for each in run if each.test == test)
        return next((each for each in own if each.status in ("failed", "unsupported")), None)

    passing = (each.test for each in good[0] if each.status in SOUND_STATUSES)
    test = next((t for t in passing if failure(bad, t) and not failure(good[:1], t)), None)
    if test is None:
        return None

    def side(runs: Runs) -> Side | None:
        failed = sum(failure([run], test) is not None for run in runs)
        if 0 < failed < len(runs):
            return "unsteady"
        passed = any(each.test == test and each.status in SOUND_STATUSES for each in runs[0])
        if not (failed or passed):
            return "skip"
        if len(runs) < RUNS_FOR_A_FAILURE:
            return None
        return "bad" if failed else "good"

    def evidence(_: Runs, runs: Runs) -> str:
        found = failure(runs, test)
        return found.message if found else ""

    return Symptom(f"{test} fails", side, evidence)


def _slower(baseline: Baseline, good: Runs, bad: Runs) -> Symptom | None:
    def levels(runs: Runs, name: str) -> list[float]:
        conditions = baseline.tests[name].source.conditions
        return [
            math.log(each.count)
            for run in runs
            for each in run
            if each.name == name and each.status in SOUND_STATUSES
            if each.count and each.conditions == conditions
        ]

    steps = []
    for name, reference in baseline.tests.items():
        if (before := levels(good, name)) and (after := levels(bad, name)):
            low, high = statistics.median(before), statistics.median(after)
            noise = math.sqrt(statistics.mean(map(_variance, (before, after))))
            doubt = noise * math.sqrt(1 / len(before) + 1 / len(after))
            least = _SMALLEST_CHANGE_IN_NS if reference.source.unit == "ns" else _SMALLEST_CHANGE
            if high - low > max(math.log1p(least), SIGMAS * doubt):
                steps.append((high - low, name, (low + high) / 2, noise, doubt / 2))
    if not steps:
        return None
    step, name, middle, noise, doubt = max(steps)

    def side(runs: Runs) -> Side | None:
        if not (seen := levels(runs, name)):
            return "skip"
        distance = statistics.median(seen) - middle
        margin = _SURE_SIGMAS * math.hypot(noise / math.sqrt(len(seen)), doubt)
        # One noisy count may be an outlier, however far out it lies.
        sure = not noise or (len(seen) > 1 and abs(distance) > margin)
        if sure or len(runs) >= _MOST_RUNS:
            return "bad" if distance > 0 else "good"
        return None

    def evidence(parent: Runs, runs: Runs) -> str:
        before, after = levels(parent, name) or levels(good, name), levels(runs, name)
        old, new = (math.exp(statistics.median(each)) for each in (before, after))
        unit = baseline.tests[name].source.unit
        text = f"{percent(new / old - 1)}: {old:,.0f} -> {new:,.0f} {unit}"
        if noise:
            text += f" (medians of {len(before)} and {len(after)} runs; noise {noise:.2%})"
        if math.log(new / old) < 0.75 * step:
            text += f"\nOther commits may account for the rest of {percent(math.expm1(step))}."
        return text

    return Symptom(f"{name} is slower by {percent(math.expm1(step))}", side, evidence)


def _variance(levels: Sequence[float]) -> float:
    return statistics.variance(levels) if len(levels) > 1 else 0.0


def _worse(baseline: Baseline, bad: Runs) -> Symptom | None:
    """Whatever else the gate finds: memory, error, delegation, a metric, or one exact kernel."""

    def findings(runs: Runs) -> dict[tuple[str, str], str]:
        return {
            (result.name, finding.measure): finding.text
            for result, comparison in baseline.judge(runs[0])
            for finding in (comparison.findings if comparison else ())
            if finding.worse and (finding.measure != "latency" or not _is_noisy(result))
        }

    if not (found := findings(bad)):
        return None
    (name, measure), text = next(iter(found.items()))

    def side(runs: Runs) -> Side:
        if (name, measure) in findings(runs):
            return "bad"
        judged = (how for each, how in baseline.judge(runs[0]) if each.name == name)
        return "good" if any(how and how.outcome != "not compared" for how in judged) else "skip"

    return Symptom(f"{name} is worse: {text}", side, lambda _, runs: findings(runs)[name, measure])
