"""Shrinks one finding on the workers, and keeps its file at the smallest so far."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from harness.fuzz._attempt import FILE, Outcome
from harness.fuzz._draft import Draft, InvalidGraph
from harness.fuzz._findings import Finding
from harness.fuzz._findings_folder import FindingsFolder
from harness.fuzz._graph import Graph
from harness.fuzz._shrink import fewer_operators, fewer_samples, plainer
from harness.fuzz._test_file import ModelTest, model_test
from harness.fuzz._workers import Workers

_MOST_ATTEMPTS = 150


class Shrinking:
    def __init__(
        self,
        finding: Finding,
        workers: Workers,
        keywords: Mapping[str, str],
        folder: FindingsFolder,
        on_change: Callable[[], None],
        has_time: Callable[[], bool] = lambda: True,
        *,
        is_thorough: bool = False,
    ) -> None:
        self._finding, self._workers, self._keywords = finding, workers, keywords
        self._folder, self._on_change, self._has_time = folder, on_change, has_time
        # A known bug has its smallest test already, and would cost as much again every night.
        self._is_thorough = is_thorough or finding.status == "new"
        self._tried: set[str] = set()
        self._candidates: Iterator[Graph] = iter(())

    def start_from(self, graph: Graph, draft: Draft, test: ModelTest, outcome: Outcome) -> None:
        """Which fails for the finding's cause."""
        assert outcome.cause
        finding = self._finding
        self._folder.write_test(finding, test, is_first=not self._tried)
        self._tried.add(test.text)
        # The text is the same, and so are the lines that the failure names.
        renamed = partial(re.sub, rf"[^\s(]*{re.escape(FILE)}", finding.test.name)
        finding.cause = replace(outcome.cause, source=renamed(outcome.cause.source))
        finding.message, finding.operators = renamed(outcome.message), len(graph.calls)
        if self._folder.fault:
            finding.message += f"\nIts test could not be written:\n{test.text}"
        self._on_change()
        self._candidates = self._smaller(graph, draft, outcome.call_in(test))
        self._try_next()

    def _smaller(self, graph: Graph, draft: Draft, at: int | None) -> Iterator[Graph]:
        yield from fewer_samples(graph)
        yield from fewer_operators(graph, draft, at)
        if self._is_thorough:
            yield from plainer(graph, draft)

    def _try_next(self) -> None:
        try:
            self._submit_next()
        except Exception as error:  # The finding stands as it is.
            self._finding.message += f"\nShrinking it further failed: {error!r}"

    def _submit_next(self) -> None:
        for graph in self._candidates:
            if len(self._tried) > _MOST_ATTEMPTS or not self._has_time() or self._folder.fault:
                return
            with suppress(InvalidGraph):
                test = model_test(graph, draft := Draft.of(graph), self._keywords)
                if test.text not in self._tried:
                    self._tried.add(test.text)
                    self._workers.submit(test, partial(self._judge, graph, draft, test), first=True)
                    return
        self._finding.is_shrunk = True
        self._on_change()

    def _judge(self, graph: Graph, draft: Draft, test: ModelTest, outcome: Outcome) -> None:
        if outcome.cause and outcome.cause.group == self._finding.cause.group:
            self.start_from(graph, draft, test, outcome)
        else:
            self._try_next()
