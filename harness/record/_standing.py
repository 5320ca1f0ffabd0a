"""What earlier nights hold a run to: their figures, and the results that it must still have.

A result's reference is set by its first night, and stands until the user accepts other figures.
Each night records the reference that it used, so the next one takes it from there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from harness.record._baseline import Baseline, references_from, sound_results
from harness.record._gate import Comparison, Entry
from harness.record._history import History
from harness.record._reference import BaselineEntry, reference_of, split_name
from harness.record._result import BAD_STATUSES, SOUND_STATUSES, Acceptance, Result, RunRecord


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
    """The nights before `run`. Those most like it come first, and among them the latest."""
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


def vanished(
    baseline: Baseline,
    run: RunRecord,
    results: Iterable[Result],
    deselected: Collection[str] | None = None,
    usual: Collection[str] = (),
) -> tuple[str, ...]:
    """The baseline's results that the run would have had, were they still there.

    Only pytest knows which tests were `deselected`. Later, any of a narrowed run may have been.
    Nothing excuses the `usual` results.
    """
    results, selection = list(results), run.selection
    ran = {result.test for result in results}

    def was_selected(name: str) -> bool:
        test = baseline.test_of(name)
        if selection is None or name in run.vanished or name in usual:
            return True
        if selection.flows and baseline.tests[name].flow not in selection.flows:
            return False
        left_out = selection.narrowed and (deselected is None or test in deselected)
        return test in ran or (selection.covers(test) and not left_out)

    return tuple(filter(was_selected, baseline.unmatched(results)))


def usual_results(history: History, run: RunRecord) -> set[str]:
    """The results that nights had with this very selection, which so cannot have left them out."""
    usual: set[str] = set()
    given_up: set[str] = set()
    tonight = run.selection
    if tonight is None or not tonight.paths:
        return usual
    for night in earlier_nights(history, run):
        given_up.update(night.accepted)
        chosen = night.selection and replace(night.selection, narrowed=tonight.narrowed)
        if chosen and (chosen, chosen.options) == (tonight, tonight.options):
            usual |= history.names(night, SOUND_STATUSES) - given_up
            if night.exit_status == 0:
                break
    return usual


def vanished_since_last(history: History, run: RunRecord, names: Iterable[str]) -> tuple[str, ...]:
    """The `names` that the run before still had, so that each is news only once."""
    earlier = history.runs_before(run)[-1:]
    return tuple(sorted(history.names(earlier[0]).intersection(names))) if earlier else ()


def lost_since_whole_night(
    history: History,
    run: RunRecord,
    results: Iterable[Result],
    deselected: Collection[str] | None = None,
    *,
    reported: Sequence[Result] = (),
) -> tuple[str, ...]:
    """What nights had and `run` lacks, but for the `reported` results, which are news already."""
    kept = [r for r in results if _is_right(r) or r.status in BAD_STATUSES or r in reported]
    return vanished(_expected(history, run), run, kept, deselected, usual_results(history, run))


def accept_losses(history: History, run: RunRecord) -> tuple[str, ...]:
    """Later nights will not miss what this one lacks. Returns those results' names."""
    lost = lost_since_whole_night(history, run, (each.result for each in history.entries(run)))
    history.save_run(replace(history.find(run.uid), accepted=lost))
    return lost


def _is_right(result: Result) -> bool:
    return result.conditions is not None and result.matched is not False


def _expected(history: History, run: RunRecord) -> Baseline:
    """The results of the last whole night on this board, and those that nights have gained since.

    A night that was red or partial may itself lack results, so it cannot stand for that one.
    """
    expected: dict[str, BaselineEntry] = {}
    found: set[str] = set()
    lost: set[str] = set()
    settled: set[str] = set()
    for night in earlier_nights(history, run):
        new = history.names(night, SOUND_STATUSES) - settled
        results = [result for name in sorted(new) for result, _ in history.entries(night, name)]
        for result in results:
            # A later night has the test's results under today's names, but for those that it lost.
            if _is_right(result) and (result.test not in found or result.name in lost):
                expected[result.name] = reference_of(result, night)
        found.update(result.test for result in results if _is_right(result))
        settled.update(new, night.accepted)
        lost.update(night.vanished)
        if _is_whole(night, run):
            break
    return Baseline(expected)


def _is_whole(night: RunRecord, tonight: RunRecord) -> bool:
    """Whether it had all that is expected of the tests that `tonight` has selected."""
    if night.exit_status != 0:
        return False
    chosen = night.selection
    if chosen is None or night.is_complete:
        return True
    return chosen.is_everything or (chosen == tonight.selection and not chosen.narrowed)
