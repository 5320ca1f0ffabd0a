"""A fuzz run: graphs go to the workers, and failures become findings."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness._options import given
from harness._text import Remarks, log
from harness.errors import BenchFault, ModelFailure
from harness.flows import Flow, find_flow
from harness.fuzz._attempts import AttemptOutcome
from harness.fuzz._differences import Difference, changes_in, failure_in
from harness.fuzz._draft import Draft
from harness.fuzz._findings import Finding, FindingKey, FuzzOptions, FuzzReport, accepted_in
from harness.fuzz._folder import FindingsFolder
from harness.fuzz._generator import Target
from harness.fuzz._graph import Graph
from harness.fuzz._notes import RunNotes
from harness.fuzz._operators import operators_named
from harness.fuzz._reach import coverage_of
from harness.fuzz._shrinking import Shrinker, Shrinking
from harness.fuzz._sides import Project, Side, side_of_lab, stock_side
from harness.fuzz._steering import Steering, Traits
from harness.fuzz._test_file import ModelTest, keywords_for, model_test
from harness.fuzz._workers import Workers
from harness.program import FlowOptions
from harness.run import Board

# A graph is drawn knowing the outcomes of all but so many before it, however fast they came.
_LEAST_LAG = 12
# The first outcomes teach the most, so the lag starts from this.
_FIRST_LAG = 3
_MOST_BENCH_FAULTS_IN_A_ROW = 10
_SECONDS_BETWEEN_UPDATES = 10
_SECONDS_TO_FINISH_SHRINKING = 60


@dataclass
class _Drawn:
    graph: Graph
    draft: Draft
    traits: Traits
    test: ModelTest
    outcome: AttemptOutcome | None = None


def fuzz(
    board: Board, options: FuzzOptions, *, flow_code: str = "", project: Sequence[Path] = ()
) -> FuzzReport:
    """Checks generated graphs, and writes a test for each cause of failures.

    With `against`, a finding is instead a difference between `board` and the old side.
    `flow_code` is how those tests get the flow, if not by its name. `project` has the folders whose
    conftest.py, and the files, that a process with another ExecuTorch must run to get the flow.
    """
    flow = find_flow(options.flow or "float")
    board.require_flow(flow)
    board.require_attached()
    new = Side(board, flow, Project(flow_code, project))
    old = side_of_lab(new, options.against) if options.against else stock_side(new)
    if old and options.against:
        old.board.require_attached()
    chosen = _flow_options(flow, options)
    flow, keywords = flow.with_options(**chosen), keywords_for(flow, flow_code, chosen)
    target = Target(operators_named(options.only_names), flow.quantizes, flow.backend.accelerates)
    steering = Steering(seed := options.seed or 0, target)
    folder = FindingsFolder(options.out or "fuzz-findings", board)
    accepted = accepted_in(options.known, folder.path) if options.known else set()
    report = FuzzReport(
        board.name, flow.name, seed, folder.path, against=str(options.against or "")
    )
    most = options.workers or len(os.sched_getaffinity(0))
    sides, compares = [new, old] if old else [new], bool(options.against)
    with Workers(sides, most, options.compile_seconds, compares=compares) as workers:
        campaign = _Campaign(options, steering, workers, flow, keywords, report, folder, accepted)
        campaign.run(max(_LEAST_LAG, 2 * most))
    try:
        coverage = coverage_of(campaign.remarks, board.benches[0], flow, target.only)
        report.coverage, report.coverage_lines = coverage.as_json(), coverage.lines()
    except Exception as error:  # The findings stand without it.
        report.coverage_lines = [f"Counting the coverage failed: {error!r}"]
    folder.write_report(report)
    return report


def _flow_options(flow: Flow, options: FuzzOptions) -> dict[str, Any]:
    """Those that the flow has. A wrong one would fail every graph, and so is refused."""
    known = {name: x for name, x in given(options, FlowOptions).items() if name in flow.options}
    try:
        checked = flow.with_options(**known).options
    except ModelFailure as error:
        raise BenchFault(error.message, hint=error.hint) from error
    return {name: checked[name] for name in known}


class _Campaign:
    def __init__(
        self,
        options: FuzzOptions,
        steering: Steering,
        workers: Workers,
        flow: Flow,
        keywords: Mapping[str, str],
        report: FuzzReport,
        folder: FindingsFolder,
        accepted: Collection[FindingKey],
    ) -> None:
        self._steering, self._workers, self._keywords = steering, workers, keywords
        self._report, self._folder, self.remarks = report, folder, Remarks()
        self._started = self._shown = time.monotonic()
        self._graphs, self._seconds = options.limits
        self._drawn: list[_Drawn] = []
        self._faults_in_a_row = 0
        self._accepted, self._notes = accepted, RunNotes()
        differences = changes_in if report.against else failure_in
        self._shrinker = Shrinker(
            workers, flow, keywords, folder, differences, self._save, self._has_time
        )

    def run(self, lag: int) -> None:
        report = self._report
        try:
            while self._draw_up_to(lag) or self._workers.has_work:
                if self._drawn and self._drawn[0].outcome:
                    self._take(self._drawn.pop(0))
                else:
                    self._workers.finish_one()
                if time.monotonic() - self._shown > _SECONDS_BETWEEN_UPDATES:
                    self._shown = time.monotonic()
                    log.info("fuzz: %s", report.progress)
                    self._save()
            report.is_finished = True
        finally:
            self._save()

    def _draw_up_to(self, lag: int) -> bool:
        """Whether any graph is still to be taken."""
        while (
            len(self._drawn) < min(lag, _FIRST_LAG + self._report.graphs // 3)
            and self._report.graphs + len(self._drawn) < self._graphs
            and self._elapsed() < self._seconds
            and self._faults_in_a_row < _MOST_BENCH_FAULTS_IN_A_ROW
            and not self._folder.fault
        ):
            graph, draft, traits = self._steering.next_graph()
            drawn = _Drawn(graph, draft, traits, model_test(graph, draft, self._keywords))
            self._drawn.append(drawn)
            old_if = (lambda _: True) if self._report.against else None
            self._workers.submit(drawn.test, partial(setattr, drawn, "outcome"), old_if=old_if)
        return bool(self._drawn)

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _take(self, drawn: _Drawn) -> None:
        assert drawn.outcome
        report, outcome, cause = self._report, drawn.outcome, drawn.outcome.cause
        old = outcome.old
        if outcome.is_wrong_option and (old is None or old.cause):
            raise BenchFault(outcome.message)
        report.graphs += 1
        self.remarks.add(outcome.remarks)
        if lost := next((each for each in (outcome, old) if each and each.is_lost), None):
            report.bench_faults += 1
            report.last_bench_fault = (
                f"{'' if lost is outcome else 'On the old side: '}{lost.message}"
            )
            self._faults_in_a_row += 1
            return
        self._faults_in_a_row = 0
        self._steering.learn(drawn.traits, bool(cause), outcome.call_in(drawn.test))
        self._notes.add(outcome)
        if cause is None:
            report.weak += outcome.is_weak
            report.passed += not outcome.is_weak
        elif old and old.cause:
            report.failed_on_both += 1
        for difference in self._shrinker.differences(outcome):
            report.changes.update([difference.status] if old else [])
            if finding := next((f for f in report.findings if f.key == difference.key), None):
                finding.occurrences += 1
            else:
                finding = self._new_finding(drawn, difference)
            finding.seen_at.update(filter(None, [difference.cause.operator]))

    def _new_finding(self, drawn: _Drawn, difference: Difference) -> Finding:
        assert drawn.outcome
        report, cause, status = self._report, difference.cause, difference.status
        finding = Finding(cause, status, "", self._folder.test_for(status, cause), report.graphs)
        if finding.fails_the_run and finding.key in self._accepted:
            finding.status, finding.accepted_as = "known", status
        report.findings.append(finding)
        log.info("fuzz: graph %d: %s (%s)", report.graphs, finding.title, finding.status)
        # A known bug has its smallest test already, and counts say most at the drawn sizes.
        is_thorough = finding.status in ("new", "newly fails")
        shrinking = Shrinking(
            self._shrinker, finding, drawn.graph, drawn.draft, is_thorough=is_thorough
        )
        shrinking.start(drawn.test, drawn.outcome, difference)
        return finding

    def _has_time(self) -> bool:
        return self._elapsed() < self._seconds + _SECONDS_TO_FINISH_SHRINKING

    def _save(self) -> None:
        self._report.seconds = round(self._elapsed(), 1)
        self._report.notes = self._notes.lines()
        self._folder.write_report(self._report)
