"""The results that a run should have had, and has not."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from harness.record._baseline import Baseline
from harness.record._history import History
from harness.record._reference import BaselineEntry, reference_of
from harness.record._result import BAD_STATUSES, SOUND_STATUSES, Result, RunRecord
from harness.record._standing import earlier_nights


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
    """Those that nights had with this very selection, which therefore does not leave them out."""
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
    """Those of `names` that the run before still had, so that each is news only once."""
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
