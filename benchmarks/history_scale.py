"""The database, the gate and the report after a year of nights, on made-up results."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from harness.record import (
    Conditions,
    Entry,
    History,
    Origin,
    Result,
    RunRecord,
    baseline_of,
    read_baseline,
    tensors_in,
)
from harness.run import OpCount

FLOWS = ("float", "int8", "cmsis-nn", "neutron")
CONDITIONS = Conditions("rt700", "cycles", 325_000_000, "code in flash, pools in SRAM")
KERNELS = ("aten::convolution.out", "aten::relu.out", "aten::add.out", "aten::addmm.out")


def profile(test: int, counts: list[int]) -> tuple[OpCount, ...]:
    inputs, outputs = tensors_in(f"int8[1,{test},8,8]"), tensors_in("int8[8]")
    return tuple(
        OpCount(n, KERNELS[n % 4], ticks, "portable", f"blocks.{n}", "", inputs, outputs)
        for n, ticks in enumerate(counts)
    )


class Year:
    """Noise of 0.5%, a new image each night, new programs each week, and some steps and drifts."""

    def __init__(self, tests: int, operators: int) -> None:
        self._random = np.random.default_rng(0)
        self._costs = 10 ** self._random.uniform(3, 6.5, (tests, operators))

    def night(self, day: int) -> list[Result]:
        versions = {"executorch": f"1.6.0.dev{day}", "torch": "2.13.0", "arm-none-eabi-gcc": "14.2"}
        origin = Origin(
            "evk-1", "ABCDEF123456", f"{day:x}".ljust(64, "a"), 900_000, 400_000, versions
        )
        results = []
        for test, costs in enumerate(self._costs):
            slower = 0.08 * (test % 50 == 1 and day > test // 3) + 1e-4 * day * (test % 50 == 2)
            counts = np.rint(costs * (1 + slower + self._random.normal(0, 0.005))).astype(int)
            results.append(
                Result(
                    test=f"tests/suites/test_zoo.py::test_model[net_{test // 4}-{FLOWS[test % 4]}]",
                    seconds=0.25,
                    seed=0,
                    model=f"net_{test // 4}",
                    flow=FLOWS[test % 4],
                    program_hash=f"{day // 7:x}{test:x}".ljust(64, "b"),
                    delegated=KERNELS[:2],
                    fallback=KERNELS[2:],
                    conditions=CONDITIONS,
                    origin=origin,
                    count=int(counts.sum()),
                    repetitions=1,
                    operators=profile(test, counts.tolist()),
                    memory={"program": 90_000, "input": 3072, "planned": test * 64, "method": 4000},
                    matched=True,
                    error=float(self._random.uniform(1e-7, 9e-7)),
                    error_unit="abs",
                    metrics={
                        "cosine": 0.9999999123,
                        "snr_db": 121.53125,
                        "float_snr_db": 30 + test % 17 + day // 7 % 5 / 7,
                        "drift_steps": 1.0,
                        "program_bytes": 90_000.0 + test,
                        "load": round(self._random.normal(40_000 + test, 200)),
                    },
                )
            )
        return results


@contextmanager
def timed(title: str) -> Iterator[None]:
    wall, start = time.perf_counter(), cpu_seconds()
    yield
    print(f"{title}: {time.perf_counter() - wall:.2f} s ({cpu_seconds() - start:.2f} s of CPU)")


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def command(*arguments: object) -> None:
    program = Path(sys.executable).with_name("et-hil")
    subprocess.run([program, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def measure(folder: Path, args: argparse.Namespace) -> None:
    year, file, baseline = Year(args.tests, args.operators), folder / "baseline.toml", None
    with History(folder, write=True) as history:
        for day in range(args.nights):
            started = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)).isoformat()
            gated = file.name if baseline else ""
            run = RunRecord(
                uuid.uuid4().hex, started, "rt700", baseline=gated, finished=started, exit_status=0
            )
            run = history.save_run(run)
            entries = [Entry(r, baseline and baseline.compare(r)) for r in year.night(day)]
            if day < args.nights - 1:
                history.add(run, entries)
            else:
                with timed(f"Recording {args.tests:,} tests, one transaction each"):
                    for entry in entries:
                        history.add(run, [entry])
            if day % 30 == 0:
                baseline = baseline_of(history, run)
    print(f"Database: {history.path.stat().st_size / 1e6:.0f} MB")

    with timed("et-hil baseline"):
        command("baseline", "--results", folder, "--out", file)
    tonight = year.night(args.nights)
    with timed(f"Gate: reading the baseline ({file.stat().st_size / 1e6:.1f} MB) and comparing"):
        baseline = read_baseline(file)
        for result in tonight:
            baseline.compare(result)
    with timed("Opening the database to write, which checks its pages"):
        History(folder, write=True).close()
    with timed("et-hil report"):
        command("report", "--results", folder)
    print(f"Report: {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--tests", type=int, default=1000)
    parser.add_argument("--operators", type=int, default=20, help="in each test")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(args.keep or Path(folder), args)


if __name__ == "__main__":
    main()
