"""A fuzz run: graphs go to the workers, and failures become findings."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness._coverage import Coverage
from harness._options import given
from harness._text import Remarks, log
from harness.errors import BenchFault, ModelFailure
from harness.flows import Flow, find_flow
from harness.fuzz._attempts import AttemptOutcome, Workers
from harness.fuzz._draft import Draft
from harness.fuzz._findings import Finding, FuzzOptions, FuzzReport
from harness.fuzz._generator import Steering, Traits
from harness.fuzz._graph import Graph
from harness.fuzz._operators import operators_named
from harness.fuzz._shrink import Shrinking
from harness.fuzz._test_file import FindingsFolder, ModelTest, keywords_for, model_test
from harness.program import FlowOptions
from harness.run import Board

# A graph is drawn knowing the outcomes of all but so many before it, however fast they came.
_LEAST_LAG = 12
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


def fuzz(board: Board, options: FuzzOptions, *, flow_code: str = "") -> FuzzReport:
    """Checks generated graphs, and writes a test for each cause of failures.

    `flow_code` is how those tests get the flow, if not by its name.
    """
    flow = find_flow(options.flow or "float")
    board.require_flow(flow)
    board.require_attached()
    keywords = keywords_for(flow, flow_code, _flow_options(flow, options))
    steering = Steering(seed := options.seed or 0, operators_named(options.only_names))
    folder = FindingsFolder(options.out or "fuzz-findings", board)
    report = FuzzReport(board.name, flow.name, seed, folder.path)
    most = options.workers or len(os.sched_getaffinity(0))
    with Workers(board, flow, most, options.compile_seconds) as workers:
        campaign = _Campaign(options, steering, workers, keywords, report, folder)
        campaign.run(max(_LEAST_LAG, 2 * most))
    try:
        coverage = Coverage.of(campaign.remarks, board.benches[0])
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
        keywords: Mapping[str, str],
        report: FuzzReport,
        folder: FindingsFolder,
    ) -> None:
        self._steering, self._workers, self._keywords = steering, workers, keywords
        self._report, self._folder, self.remarks = report, folder, Remarks()
        self._started = self._shown = time.monotonic()
        self._graphs, self._seconds = options.limits
        self._drawn: list[_Drawn] = []
        self._faults_in_a_row = 0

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
            len(self._drawn) < lag
            and self._report.graphs + len(self._drawn) < self._graphs
            and self._elapsed() < self._seconds
            and self._faults_in_a_row < _MOST_BENCH_FAULTS_IN_A_ROW
            and not self._folder.fault
        ):
            graph, draft, traits = self._steering.next_graph()
            drawn = _Drawn(graph, draft, traits, model_test(graph, draft, self._keywords))
            self._drawn.append(drawn)
            self._workers.submit(drawn.test, partial(setattr, drawn, "outcome"))
        return bool(self._drawn)

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _take(self, drawn: _Drawn) -> None:
        assert drawn.outcome
        report, outcome, cause = self._report, drawn.outcome, drawn.outcome.cause
        if outcome.is_wrong_option:
            raise BenchFault(outcome.message)
        report.graphs += 1
        self.remarks.add(outcome.remarks)
        if cause and cause.culprit == "bench":
            report.bench_faults += 1
            report.last_bench_fault = outcome.message
            self._faults_in_a_row += 1
            return
        self._faults_in_a_row = 0
        self._steering.learn(drawn.traits, bool(cause), outcome.call_in(drawn.test))
        if cause is None and outcome.is_weak:
            report.weak += 1
            return
        if cause is None:
            report.passed += 1
            return
        if finding := next((f for f in report.findings if f.cause.group == cause.group), None):
            finding.occurrences += 1
        else:
            file = self._folder.test_for(cause)
            finding = Finding(cause, outcome.status, "", file, report.graphs)
            report.findings.append(finding)
            log.info("fuzz: graph %d: %s (%s)", report.graphs, cause.summary, finding.status)
            shrinking = Shrinking(
                finding, self._workers, self._keywords, self._folder, self._save, self._has_time
            )
            shrinking.start_from(drawn.graph, drawn.draft, drawn.test, outcome)
        finding.seen_at.update(filter(None, [cause.operator]))

    def _has_time(self) -> bool:
        return self._elapsed() < self._seconds + _SECONDS_TO_FINISH_SHRINKING

    def _save(self) -> None:
        self._report.seconds = round(self._elapsed(), 1)
        self._folder.write_report(self._report)
