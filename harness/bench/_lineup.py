"""One subject's programs, made and measured in this process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from harness.bench._files import write_for_inspector
from harness.bench._meter import Meter, Outcome
from harness.bench._prepare import Combination
from harness.bench._rounds import quickest


class Lineup(Protocol):
    """A subject in each of its flows and placements. A side is the position of a meter."""

    @property
    def jobs(self) -> Sequence[Combination]: ...

    def operators(self) -> set[str]:
        """Those that its programs need. It returns once they are all lowered."""

    def measure(self, number: int, sides: Sequence[int]) -> list[Outcome]:
        """The job of that number, on each of the sides."""

    def close(self) -> None: ...


class OwnLineup:
    def __init__(self, jobs: Sequence[Combination], meters: Sequence[Meter]) -> None:
        self.jobs, self._meters = jobs, meters

    def operators(self) -> set[str]:
        programs = filter(None, (job.prepared.program for job in self.jobs))
        return {name for program in programs for name in program.operators}

    def measure(self, number: int, sides: Sequence[int]) -> list[Outcome]:
        job, meters = self.jobs[number], [self._meters[side] for side in sides]
        first = [meter.measure(job) for meter in meters]
        for meter, outcome in zip(meters, first, strict=True):
            if meter.inspector and outcome.measurement.total and outcome.program:
                write_for_inspector(outcome.measurement, outcome.program, meter.inspector)
        if not all(meter.takes_rounds for meter in meters):
            return first
        best = quickest(
            [outcome.measurement for outcome in first],
            lambda side: meters[side].measure(job).measurement,
            meters[-1].old,
        )
        return [replace(each, measurement=m) for each, m in zip(first, best, strict=True)]

    def close(self) -> None:
        self.jobs = ()


def made(jobs: Sequence[Combination]) -> list[Combination]:
    """Copies of one subject's jobs, which hold its model and programs only as long as they last."""
    subject = jobs[0].subject.made()
    return [replace(job, subject=subject) for job in jobs]
