"""A run's record from its start to its verdict, which sets it against what came before."""

from __future__ import annotations

import os
import platform
import subprocess
import uuid
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from harness._text import counted, percent, printable
from harness.errors import Cause
from harness.record._baseline import Baseline, baseline_of
from harness.record._gate import CATEGORIES, Category, Comparison, Entry, GateOutcome
from harness.record._history import History
from harness.record._limits import is_exact
from harness.record._result import BAD_STATUSES, SOUND_STATUSES, Result, RunRecord, Status
from harness.record._standing import (
    earlier_nights,
    lost_since_whole_night,
    standing_baseline,
    usual_results,
    vanished,
    vanished_since_last,
)

_INTERRUPTED = 2
_RECENT = "each test's last sound result"
_STANDING = "the references from earlier runs"
_WORST_FIRST: tuple[Status, ...] = (
    *("bench fault", "failed", "regressed", "unsupported", "expected to fail", "skipped", "passed"),
)
_MODEL_FAILED = ("failed", "expected to fail", "unsupported")
_GIT_SECONDS = 20


class Change(NamedTuple):
    result: Result
    comparison: Comparison


class SameCause(NamedTuple):
    cause: Cause
    entries: list[Entry]

    @property
    def title(self) -> str:
        known = self.cause.known_bug
        return f"the known bug {known}" if known else self.cause.summary


@dataclass(frozen=True)
class Review:
    run: RunRecord
    entries: tuple[Entry, ...]
    against: str = ""
    """What the run was compared with, in words; empty if with nothing."""
    vanished: tuple[str, ...] = ()
    strict: bool = True
    """Whether the user chose what to compare with, so that all of it must be accounted for."""
    is_against_baseline: bool = False
    """Whether the run was compared with a baseline, and not with an earlier run."""
    baseline_file: str = ""
    results_folder: str = ""
    explains_exit: bool = False
    """Whether only another gate made pytest fail, so that its exit status is no trouble here."""
    is_alone: bool = False
    """Whether the user asked about its board only, and not about its whole night."""

    failed_before: Collection[str] = ()
    """The tests that did not pass in the run that it is compared with."""

    @cached_property
    def turned(self) -> dict[str, Category]:
        """The tests that newly fail or newly pass."""
        passed_before = {result.test for result, how in self.entries if how and how.reference}
        found: dict[str, Category] = {}
        for test, status in self.statuses.items():
            if test in self.failed_before:
                found |= {test: "newly passes"} if status in SOUND_STATUSES else {}
            elif test in passed_before and status == "failed":
                found[test] = "newly fails"
        return found

    def in_category(self, category: Category) -> list[Change]:
        """The results with a finding of the gate's in that category."""
        changes = (*self.changes("regressed"), *self.changes("improved"))
        return [each for each in changes if category in each.comparison.categories]

    @property
    def categories(self) -> Counter[Category]:
        """How many tests turned, and how many results the gate put in each other category."""
        gated = {category: len(self.in_category(category)) for category in CATEGORIES}
        return Counter(self.turned.values()) + Counter(gated)

    def changes(self, outcome: GateOutcome) -> list[Change]:
        """The largest change of count first."""
        found = [
            Change(result, comparison)
            for result, comparison in self.entries
            if comparison and comparison.outcome == outcome
        ]
        return sorted(found, key=lambda each: (-abs(each.comparison.change or 0), each.result.name))

    def small_moves(self) -> list[tuple[str, str]]:
        """The results whose exact count moved by less than the gate allows, and by how much."""
        return [
            (result.name, f"{percent(how.change)}: {old.count:,} -> {result.count:,}")
            for outcome in ("regressed", "improved", "changed", "unchanged")
            for result, how in self.changes(outcome)
            if how.change and (old := how.reference) and is_exact(old.source.unit)
            if not any(finding.measure == "latency" for finding in how.findings)
        ]

    @cached_property
    def statuses(self) -> dict[str, Status]:
        """Each test's worst status. No xfail, skip or second attempt hides a regression."""
        worst: dict[str, Status] = {}
        for result, comparison in self.entries:
            found: list[Status] = [result.status, worst.get(result.test, "passed")]
            if comparison and comparison.outcome == "regressed":
                found.append("regressed")
            worst[result.test] = min(found, key=_WORST_FIRST.index)
        return worst

    def status_of(self, entry: Entry) -> Status:
        """The status of the entry's test, but a result is not called regressed
        for another's sake.
        """
        status, own = self.statuses[entry.result.test], entry.result.status
        if status != "regressed" or (entry.comparison and entry.comparison.outcome == "regressed"):
            return status
        return "passed" if own == "regressed" else own

    @property
    def tally(self) -> Counter[str]:
        return Counter(self.statuses.values())

    def tests(self, status: str) -> list[Entry]:
        """One entry for each test that ended so: the one that tells most about why."""
        chosen: dict[str, Entry] = {}
        for entry in self.entries:
            known = chosen.get(entry.result.test)
            if entry.result.status == status and not (known and known.result.matched is False):
                chosen[entry.result.test] = entry
        return list(chosen.values())

    def failures_by_cause(self) -> list[SameCause]:
        """The most frequent first. A test that the harness did not fail is in none."""
        groups: dict[Hashable, SameCause] = {}
        for entry in self.tests("failed"):
            if cause := entry.result.cause:
                groups.setdefault(cause.group, SameCause(cause, [])).entries.append(entry)
        return sorted(groups.values(), key=lambda each: (-len(each.entries), each.title))

    def unchecked(self) -> dict[str, list[str]]:
        """The results that were not compared, by the reason why."""
        reasons: dict[str, list[str]] = {}
        for result, comparison in self.entries:
            for reason in (
                comparison.unchecked if comparison and result.test not in self.turned else ()
            ):
                reasons.setdefault(reason, []).append(result.name)
        return reasons

    def escaped(self) -> list[Change]:
        """Results that were sound before, cannot be compared now, and fail in no other way."""
        return [
            Change(result, comparison)
            for result, comparison in self.changes("not compared")
            if comparison.reference
            and self.statuses[result.test] not in BAD_STATUSES
            and not result.count_is_invalid
            and (
                self.strict
                or result.status == "unsupported"
                or (self.run.repeats_setup and Entry(result, comparison).has_other_conditions)
            )
        ]

    def checked_less(self) -> list[Result]:
        """The results with caveats, of tests that passed."""
        results = (result for result, _ in self.entries)
        return [each for each in results if each.caveats and self.statuses[each.test] == "passed"]

    def undefined(self) -> list[Result]:
        """Results with a figure that is no number, and that are not bad in any other way."""
        return [
            result
            for result, _ in self.entries
            if result.undefined_metrics and self.statuses[result.test] not in BAD_STATUSES
        ]

    @property
    def counts_vanished(self) -> bool:
        """Whether a result that has vanished is a trouble, and not only news."""
        return (self.strict and bool(self.against)) or self.run.held_to_nights

    @property
    def outcomes(self) -> Counter[str]:
        """A test that turned counts as that, in place of its results that could not be compared."""
        gated = (
            how.outcome
            for result, how in self.entries
            if how and not (result.test in self.turned and how.outcome in ("new", "not compared"))
        )
        return Counter([*self.turned.values(), *gated])

    @property
    def compared(self) -> int:
        return self.outcomes.total() - self.outcomes["new"] - self.outcomes["not compared"]

    @property
    def lacks_board(self) -> bool:
        """Whether tests were to give results from a board, and none did."""
        return self.run.needs_results and not any(result.conditions for result, _ in self.entries)

    def troubles(self) -> list[str]:
        """Why the run was not a good one, the worst first; nothing if it was."""
        run, tally, escaped = self.run, self.tally, self.escaped()
        unsupported = sum(result.status == "unsupported" for result, _ in escaped)
        gated = self.strict and bool(self.against)
        is_judged = gated or not run.is_plain
        numbers = {
            ("regression", ""): self.outcomes["regressed"],
            ("failure", ""): tally["failed"],
            ("bench fault", ""): tally["bench fault"],
            ("invalid count", ""): sum(result.count_is_invalid for result, _ in self.entries),
            ("result", " with a figure that is no number"): len(self.undefined())
            if is_judged
            else 0,
            ("test", " no longer supported"): unsupported,
            ("result", " not compared"): len(escaped) - unsupported,
            ("result", " vanished"): len(self.vanished) if self.counts_vanished else 0,
        }
        troubles = [counted(n, noun) + rest for (noun, rest), n in numbers.items() if n]
        if self.lacks_board:
            troubles.insert(0, "no test reached a board")
        elif gated and not self.compared and not any(tally[bad] for bad in BAD_STATUSES):
            troubles.insert(0, "nothing was compared")
        if not run.finished:
            troubles.append("the run was killed, or is still going")
        elif run.exit_status == _INTERRUPTED:
            troubles.append("the run was interrupted")
        elif run.cut_short and is_judged:
            troubles.append("pytest was stopped early")
        elif run.exit_status and not troubles and not self.explains_exit:
            troubles.append(f"pytest ended with exit status {run.exit_status}")
        return troubles

    def troubles_by_board(self) -> dict[str, Sequence[str]]:
        """What keeps this board, and each other board of its night, from being green."""
        found: dict[str, Sequence[str]] = {}
        for board in self.run.night:
            if board.run == self.run.uid:
                found[board.name] = self.troubles()
            elif not self.is_alone:
                found[board.name] = board.troubles
        return found or {self.run.board: self.troubles()}

    @property
    def is_good(self) -> bool:
        return not any(self.troubles_by_board().values())

    @property
    def verdict(self) -> str:
        noun = "night" if self.run.is_night else "run"
        return verdict_on(self.troubles_by_board(), noun, naming_boards=bool(self.run.night))


def verdict_on(troubles: Mapping[str, Sequence[str]], noun: str, *, naming_boards: bool) -> str:
    """`troubles` are by board."""
    bad = {board: ", ".join(own) for board, own in troubles.items() if own}
    if not naming_boards:
        return f"Not a good {noun}: {''.join(bad.values())}" if bad else f"A good {noun}"
    if bad:
        return f"Not a good {noun}: " + "; ".join(f"on {b}, {own}" for b, own in bad.items())
    return f"A good {noun} on {' and '.join(troubles)}"


def review_as_recorded(history: History, run: RunRecord) -> Review:
    """Reviews a run with what the gate said at the time, if there was a gate."""
    against = _STANDING if run.gated_on_history else ""
    if run.baseline:
        against = f"the baseline {run.baseline}"
    entries, has_file = tuple(history.entries(run)), bool(run.baseline)
    return Review(
        run,
        entries,
        against,
        run.vanished,
        strict=has_file,
        is_against_baseline=has_file,
        baseline_file=run.baseline,
        results_folder=str(history.path.parent.absolute()),
    )


def review_of(history: History, run: RunRecord, *, gate_native: bool = False) -> Review:
    """Reviews a run as it was gated. One without a gate is set against earlier runs."""
    gated = not run.is_plain and not gate_native
    if gated:
        return review_as_recorded(history, run)
    last = [each for each in history.runs_before(run) if each.is_benchmark == run.is_benchmark][-1:]
    failed = failed_tests(result for each in last for result, _ in history.entries(each))
    if not (recent := standing_baseline(history, run)).tests and not failed:
        return review_as_recorded(history, run)
    against = _RECENT if run.is_plain else _STANDING
    found = review(history, run, recent, against=against, gate_native=gate_native)
    gone = run.vanished if run.held_to_nights else vanished_since_last(history, run, found.vanished)
    return replace(
        found, vanished=gone, strict=False, is_against_baseline=False, failed_before=failed
    )


def failed_tests(results: Iterable[Result]) -> set[str]:
    """The tests whose models failed, whether or not that was expected."""
    return {each.test for each in results if each.status in _MODEL_FAILED}


def review(
    history: History,
    run: RunRecord,
    baseline: Baseline,
    *,
    against: str = "the baseline",
    gate_native: bool = False,
    baseline_file: str = "",
) -> Review:
    """Judged anew: what the run's own gate said of it no longer counts."""
    recorded = review_as_recorded(history, run)
    results = [
        replace(result, status="passed", message="", cause=None)
        if result.status == "regressed"
        else result
        for result, _ in recorded.entries
    ]
    by_gate = replace(recorded, run=replace(run, exit_status=0)).troubles()
    return Review(
        run,
        tuple(baseline.judge(results, commit=run.commit, gate_native=gate_native)),
        against,
        vanished(baseline, run, results),
        is_against_baseline=True,
        baseline_file=baseline_file,
        results_folder=recorded.results_folder,
        explains_exit=run.exit_status == 1 and bool(by_gate) and not run.other_failures,
    )


def compare_runs(
    history: History, before: RunRecord, after: RunRecord, *, gate_native: bool = False
) -> Review:
    baseline = baseline_of(history, before)
    found = review(history, after, baseline, against=before.label, gate_native=gate_native)
    unsound = {r.name: r for r, _ in history.entries(before) if r.name not in baseline.tests}
    entries = []
    for result, comparison in found.entries:
        if comparison and comparison.outcome == "new" and (old := unsound.get(result.name)):
            cause = "an invalid count" if old.count_is_invalid else f"no figures ({old.status})"
            comparison = Comparison("not compared", unchecked=(f"the earlier run has {cause}",))
        entries.append(Entry(result, comparison))
    failed = failed_tests(unsound.values())
    return replace(found, entries=tuple(entries), is_against_baseline=False, failed_before=failed)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def new_run(board: str, *, project: Path, arguments: str = "", baseline: str = "") -> RunRecord:
    return RunRecord(
        uid=uuid.uuid4().hex,
        started=now(),
        board=printable(board),
        host=printable(platform.node()),
        commit=commit_of(project),
        arguments=printable(arguments),
        baseline=printable(baseline),
        project=printable(str(project)),
    )


def finish_run(
    history: History,
    run: RunRecord,
    exit_status: int,
    baseline: Baseline | None = None,
    deselected: Collection[str] = (),
    failed_before: Collection[str] = (),
) -> Review:
    """Gives the verdict and records it, with an exit status that agrees with it.

    `baseline` is what the run was gated on, if it got as far as its last test. `failed_before` has
    the tests that failed on the old side of a benchmark.
    """
    run = replace(run, finished=now(), exit_status=exit_status)
    if run.gated_on_history:
        setups = {night.setup for night in earlier_nights(history, run)}
        run = replace(run, repeats_setup=run.setup in setups - {""})
    found = review_as_recorded(history, run)
    found = replace(found, failed_before={*found.failed_before, *failed_before})
    results = [entry.result for entry in found.entries]
    if baseline and run.baseline:
        usual = usual_results(history, run)
        found = replace(found, vanished=vanished(baseline, run, results, deselected, usual))
    elif baseline:
        run, reported = replace(run, held_to_nights=True), [each.result for each in found.escaped()]
        gone = lost_since_whole_night(history, run, results, deselected, reported=reported)
        found = replace(found, run=run, vanished=gone)
    troubles = tuple(found.troubles())
    status = exit_status or int(bool(troubles))
    run = replace(run, vanished=found.vanished, troubles=troubles, exit_status=status)
    return replace(found, run=history.save_run(run))


def commit_of(project: Path) -> str:
    """The project's commit, or empty outside a git checkout."""
    try:
        status = subprocess.run(
            ["git", "status", "--porcelain=v2", "--branch", "--untracked-files=no"],
            cwd=project,
            # Without this, git takes the index's lock and can fail the user's own commands.
            env=os.environ | {"GIT_OPTIONAL_LOCKS": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return ""
    commit = next((line.split()[2] for line in status if line.startswith(b"# branch.oid")), b"")
    if not commit.isalnum():
        return ""
    dirty = any(not line.startswith(b"#") for line in status)
    return f"{commit.decode()}-dirty" if dirty else commit.decode()
