"""What a run without a baseline is compared with.

A result's reference is set by its first night, and stands until the user accepts other figures.
Each night records the reference that it used, so the next one takes it from there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from harness.record._baseline import Baseline
from harness.record._gate import Comparison, Entry
from harness.record._history import History
from harness.record._learning import references_from, sound_results
from harness.record._matching import split_name
from harness.record._reference import BaselineEntry
from harness.record._result import SOUND_STATUSES, Acceptance, RunRecord


def standing_baseline(history: History, run: RunRecord) -> Baseline:
    """The references of a gated run. A plain one gets each test's last sound result."""
    earlier = history.runs_before(run)
    found: dict[str, tuple[Entry, RunRecord]] = {}
    done: set[str] = set()
    settled: set[str] = set()
    lost: set[str] = set()
    for other, accepted in _sources(earlier, run):
        names = history.names(other, SOUND_STATUSES) if accepted is None else set(accepted)
        entries = [
            entry
            for name in sorted(names - done, key=split_name)
            for entry in history.entries(other, name)
        ]
        sound = {result.name for result in sound_results([result for result, _ in entries])}
        tests = set()
        for entry in entries:
            result = entry.result
            # A later run has the test's results under today's names, but for those that it lost.
            if result.test in settled and result.name not in lost:
                done.add(result.name)
            elif result.name not in sound:
                continue
            elif accepted is not None or run.is_plain:
                found[result.name] = Entry(result), other
                tests.add(result.test)
            elif not (entry.has_other_conditions and (other.repeats_setup or other.baseline)):
                found[result.name] = entry, other
                tests.add(result.test)
        done.update(found, other.accepted)
        if accepted is None:
            settled |= tests
            lost.update(other.vanished)
        else:
            settled |= names - sound
    like = [each for each in earlier if _answers_to(each, run)]
    fresh = references_from(history, like, [(entry.result, at) for entry, at in found.values()])
    return Baseline({name: _carried(fresh[name], found[name][0]) for name in found})


def accept_figures(history: History, run: RunRecord, names: Collection[str]) -> None:
    """Makes these results of `run` the references. One that is not sound leaves its test none."""
    # It is kept with the latest run, so that it overrides the runs that came after `run`.
    latest = history.runs(run.board)[-1]
    acceptances = (*latest.acceptances, Acceptance(run.uid, tuple(sorted(names))))
    history.save_run(replace(latest, acceptances=acceptances))


def earlier_nights(history: History, run: RunRecord) -> list[RunRecord]:
    """Those most like `run` come first, and among them the latest."""
    nights = [each for each in reversed(history.runs_before(run)) if each.is_night]
    return sorted(nights, key=lambda each: _distance(each, run))


def _answers_to(other: RunRecord, run: RunRecord) -> bool:
    """Experiments by day are nothing to a night."""
    return other.is_night or not run.is_night


def _distance(other: RunRecord, run: RunRecord) -> tuple[bool, ...]:
    """A run that was not gated, or another machine's first night, must not end a regression."""
    return (
        other.is_plain and not run.is_plain,
        other.merged_from != run.merged_from,
        other.setup != run.setup,
    )


def _sources(
    earlier: Sequence[RunRecord], run: RunRecord
) -> Iterator[tuple[RunRecord, Sequence[str] | None]]:
    """The nearest and latest runs first, and between them the names that were accepted of one."""
    by_uid = {each.uid: each for each in earlier}
    sources: list[tuple[RunRecord, Sequence[str] | None]] = []
    for other in earlier:
        sources.append((other, None))
        if not run.is_plain:
            sources += [(by_uid[uid], names) for uid, names in other.acceptances if uid in by_uid]
    sources.reverse()
    for source in sorted(sources, key=lambda each: _distance(each[0], run)):
        if _answers_to(source[0], run):
            yield source


def _carried(fresh: BaselineEntry, entry: Entry) -> BaselineEntry:
    """The reference after a run that measured `fresh`. Only what improved, or is new, moves."""
    comparison = entry.comparison or Comparison("new")
    if comparison.reference is None or entry.has_other_conditions:
        return fresh
    old = replace(comparison.reference, label=fresh.label, thresholds={})
    if comparison.outcome == "regressed":
        return old
    better = {finding.pool or finding.measure for finding in comparison.findings}
    counts = fresh if "latency" in better or old.count is None else old
    error_is_new = fresh.error is not None and old.error_unit != fresh.error_unit
    errors = fresh if "error" in better or error_is_new else old
    delegation = fresh if "delegation" in better else old
    return replace(
        fresh if better else old,
        count=counts.count,
        count_of=counts.count_of,
        operators=counts.operators,
        noise=fresh.noise,
        error=errors.error,
        error_unit=errors.error_unit,
        error_noise=errors.error_noise,
        delegated=delegation.delegated,
        fallback=delegation.fallback,
        memory={**fresh.memory, **{k: v for k, v in old.memory.items() if k not in better}},
        metrics={**fresh.metrics, **{k: v for k, v in old.metrics.items() if k not in better}},
    )
