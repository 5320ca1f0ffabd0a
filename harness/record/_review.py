"""A whole run set against a baseline or another run, and whether it was a good one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from harness._text import counted
from harness.record._baseline import Baseline, baseline_of
from harness.record._gate import Comparison, Outcome
from harness.record._history import Entry, History
from harness.record._result import BAD_STATUSES, Result, RunRecord

_INTERRUPTED = 2


class Change(NamedTuple):
    result: Result
    comparison: Comparison


@dataclass(frozen=True)
class Review:
    run: RunRecord
    entries: tuple[Entry, ...]
    against: str = ""
    """What the run was compared with, in words; empty if with nothing."""
    vanished: tuple[str, ...] = ()

    def changes(self, outcome: Outcome) -> list[Change]:
        """The largest change of count first."""
        found = [
            Change(result, comparison)
            for result, comparison in self.entries
            if comparison and comparison.outcome == outcome
        ]
        return sorted(found, key=lambda each: (-abs(each.comparison.change or 0), each.result.name))

    def tests(self, status: str) -> list[Entry]:
        """One entry for each test that ended so: the one that tells most about why."""
        chosen: dict[str, Entry] = {}
        for entry in self.entries:
            known = chosen.get(entry.result.test)
            if entry.result.status == status and not (known and known.result.matched is False):
                chosen[entry.result.test] = entry
        return list(chosen.values())

    def unchecked(self) -> dict[str, list[str]]:
        """For each reason why something was not compared, the results it applies to."""
        reasons: dict[str, list[str]] = {}
        for result, comparison in self.entries:
            for reason in comparison.unchecked if comparison else ():
                reasons.setdefault(reason, []).append(result.name)
        return reasons

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(entry.comparison.outcome for entry in self.entries if entry.comparison)

    @property
    def compared(self) -> int:
        return sum(self.outcomes[outcome] for outcome in ("regressed", "improved", "unchanged"))

    def troubles(self) -> list[str]:
        """Why the run was not a good one, the worst first; nothing if it was."""
        statuses = Counter(result.status for result, _ in self.entries if result.part == 1)
        numbers = {
            "regression": self.outcomes["regressed"],
            "failure": statuses["failed"],
            "bench fault": statuses["bench fault"],
            "invalid count": sum(result.count_is_invalid for result, _ in self.entries),
        }
        troubles = [counted(number, noun) for noun, number in numbers.items() if number]
        if not any(result.conditions for result, _ in self.entries):
            troubles.insert(0, "no test reached a board")
        if not self.run.finished:
            troubles.append("the run was killed, or is still going")
        elif self.run.exit_status == _INTERRUPTED:
            troubles.append("the run was interrupted")
        elif self.run.exit_status and not troubles:
            troubles.append(f"pytest ended with exit status {self.run.exit_status}")
        return troubles


def review_as_recorded(history: History, run: RunRecord) -> Review:
    """With what the gate said at the time, if there was one."""
    return Review(run, tuple(history.entries(run)), recorded_against(run), run.vanished)


def recorded_against(run: RunRecord) -> str:
    return f"the baseline {run.baseline}" if run.baseline else ""


def review(
    history: History,
    run: RunRecord,
    baseline: Baseline,
    *,
    against: str = "the baseline",
    gate_native: bool = False,
) -> Review:
    entries = tuple(
        Entry(result, judge(baseline, result, commit=run.commit, gate_native=gate_native))
        for result, _ in history.entries(run)
    )
    return Review(run, entries, against, missing(baseline.tests, (each.result for each in entries)))


def compare_runs(
    history: History, before: RunRecord, after: RunRecord, *, gate_native: bool = False
) -> Review:
    baseline = baseline_of(history, before)
    found = review(history, after, baseline, against=before.label, gate_native=gate_native)
    earlier = {result.name: result for result, _ in history.entries(before)}
    entries = []
    for result, comparison in found.entries:
        if comparison and comparison.outcome == "new" and (old := earlier.get(result.name)):
            cause = "an invalid count" if old.count_is_invalid else f"no figures ({old.status})"
            comparison = Comparison("not compared", unchecked=(f"the earlier run has {cause}",))
            if old.status in BAD_STATUSES and result.status == "passed":
                comparison = replace(comparison, unchecked=(f"it was fixed ({old.status} before)",))
        entries.append(Entry(result, comparison))
    vanished = missing(earlier, (entry.result for entry in entries))
    return replace(found, entries=tuple(entries), vanished=vanished)


def judge(
    baseline: Baseline, result: Result, *, commit: str, gate_native: bool
) -> Comparison | None:
    """None for a test that has no figures on either side, which is not news."""
    if result.name not in baseline.tests and (not result.conditions or result.matched is False):
        return None
    return baseline.compare(result, commit=commit, gate_native=gate_native)


def missing(names: Mapping[str, object], results: Iterable[Result]) -> tuple[str, ...]:
    """Those of `names` with no result. The later parts of a test that stopped early are not."""
    present, stopped = set(), set()
    for result in results:
        present.add(result.name)
        if result.status not in ("passed", "regressed"):
            stopped.add(result.test)
    return tuple(sorted(n for n in names if n not in present and without_part(n) not in stopped))


def without_part(name: str) -> str:
    test, separator, part = name.rpartition(" #")
    return test if separator and part.isdecimal() else name
