"""False alarms and the smallest change caught, on simulated noise like silicon's.

The counts are made up; the history, the baseline, the gate and the trend search are the real ones.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.record import Baseline, Conditions, Entry, History, Result, baseline_of, new_run
from harness.record._trends import find_shifts

COUNT = 1_000_000
CHANGES = (0.01, 0.02, 0.03, 0.035, 0.04, 0.045, 0.05, 0.055, 0.06, 0.08)
TEMPLATE = Result("", conditions=Conditions("rt700", "cycles", 325_000_000), repetitions=1)
Draw = Callable[[int], np.ndarray]


def night(noise: np.ndarray, change: float = 0) -> list[Result]:
    counts = np.rint(COUNT * (1 + change) * (1 + noise))
    return [replace(TEMPLATE, test=f"test_{n}", count=int(c)) for n, c in enumerate(counts)]


def make_baseline(draw: Draw, tests: int, nights: int) -> Baseline:
    with tempfile.TemporaryDirectory() as folder, History(folder, write=True) as history:
        for _ in range(nights):
            run = history.save_run(new_run("rt700", project=Path(folder)))
            history.add(run, map(Entry, night(draw(tests))))
        return baseline_of(history, run)


def alarms(baseline: Baseline, results: list[Result]) -> int:
    return sum(baseline.compare(result).outcome == "regressed" for result in results)


def measure_gate(title: str, draw: Draw, history: int, args: argparse.Namespace) -> None:
    baselines = [make_baseline(draw, args.tests, history) for _ in range(args.baselines)]
    quiet = [alarms(b, night(draw(args.tests))) for b in baselines for _ in range(args.nights)]
    caught = {
        change: np.mean([alarms(b, night(draw(args.tests), change)) for b in baselines])
        / args.tests
        for change in CHANGES
    }
    print(f"{title}, baseline after {history} night(s)")
    print(
        f"  false alarms: {sum(quiet)} in {len(quiet) * args.tests:,} comparisons, "
        f"in {np.count_nonzero(quiet)} of {len(quiet)} nights"
    )
    print("  caught:", ", ".join(f"{100 * c:g}%: {share:.1%}" for c, share in caught.items()))


def measure_trends(draw: Draw, series: int) -> None:
    nights = np.arange(365)
    shapes = {
        "no change": np.zeros(365),
        "1.5% step at night 200": 0.015 * (nights >= 200),
        "2% step at night 200": 0.02 * (nights >= 200),
        "2% step 3 nights ago": 0.02 * (nights >= 362),
        "1.5% drift over the year": 0.015 * nights / 364,
        "3% drift over the last 100 nights": 0.03 * np.maximum(nights - 264, 0) / 100,
    }
    print(f"History of 365 nights, {series:,} series each")
    for title, shape in shapes.items():
        counts = (np.rint(COUNT * (1 + shape) * (1 + draw(365))) for _ in range(series))
        found = [find_shifts([int(count) for count in each], "cycles") for each in counts]
        line = ", ".join(
            f"{kind} in {np.mean([any(s.kind == kind for s in shifts) for shifts in found]):.1%}"
            for kind in ("step", "drift")
        )
        if "step" in title:
            first = int(np.flatnonzero(shape)[0])
            dated = [any(s.kind == "step" and s.index == first for s in each) for each in found]
            line += f", the very night in {np.mean(dated):.1%}"
        print(f"  {title}: {line}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noise", type=float, default=0.005)
    parser.add_argument("--tests", type=int, default=1000)
    parser.add_argument("--baselines", type=int, default=10)
    parser.add_argument("--nights", type=int, default=50, help="unchanged ones, for each baseline")
    args = parser.parse_args()
    random = np.random.default_rng(0)

    def normal(size: int) -> np.ndarray:
        return random.normal(0, args.noise, size)

    def heavy_tailed(size: int) -> np.ndarray:
        return random.standard_t(5, size) * args.noise * np.sqrt(3 / 5)

    for history in (1, 30):
        measure_gate("Normal noise", normal, history, args)
    measure_gate("Heavy-tailed noise (Student's t, 5 degrees of freedom)", heavy_tailed, 30, args)
    measure_trends(normal, args.tests)


if __name__ == "__main__":
    main()
