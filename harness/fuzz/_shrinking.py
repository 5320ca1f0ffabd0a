"""Shrinks a finding: has the workers check smaller graphs, and keeps those that still show it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from harness.flows import Flow
from harness.fuzz._attempts import FILE, AttemptOutcome
from harness.fuzz._differences import Difference
from harness.fuzz._draft import Draft, InvalidGraph
from harness.fuzz._findings import Finding
from harness.fuzz._folder import FindingsFolder
from harness.fuzz._graph import Graph
from harness.fuzz._script import script_text
from harness.fuzz._shrink import Search
from harness.fuzz._test_file import ModelTest, model_test
from harness.fuzz._workers import Workers

_MOST_ATTEMPTS = 150


@dataclass(frozen=True)
class Shrinker:
    """What the shrinking of every finding in a run needs."""

    workers: Workers
    flow: Flow
    keywords: Mapping[str, str]
    folder: FindingsFolder
    differences: Callable[[AttemptOutcome], list[Difference]]
    on_change: Callable[[], None]
    has_time: Callable[[], bool] = lambda: True


class Shrinking:
    """The search for one finding. It keeps each smaller graph that still has that finding."""

    def __init__(
        self, shrinker: Shrinker, finding: Finding, graph: Graph, draft: Draft, *, is_thorough: bool
    ) -> None:
        self._shrinker, self._finding = shrinker, finding
        self._search = Search(graph, draft)
        self._tried: set[str] = set()
        self._needs_old = self._old_must_pass = False
        self._candidates = self._search.candidates(is_thorough=is_thorough)

    def start(self, test: ModelTest, outcome: AttemptOutcome, difference: Difference) -> None:
        """`outcome` is that of the whole graph."""
        self._keep(self._search.graph, self._search.draft, test, difference)
        self._needs_old = outcome.old is not None
        if (difference.cause.kind, difference.cause.stage) == ("hang", "lower"):
            return  # Each smaller graph that hangs would cost the whole deadline again.
        workers = self._shrinker.workers
        if workers.has_old_side and not self._needs_old and self._finding.status == "new":
            workers.submit(test, self._note_old_side, first=True, old_if=lambda _: True)
        else:
            self._try_next()

    def _note_old_side(self, outcome: AttemptOutcome) -> None:
        """A failure that needs the user's own code must not shrink into a bug of ExecuTorch's."""
        self._needs_old = self._old_must_pass = bool(outcome.old and not outcome.old.cause)
        self._try_next()

    def _keep(self, graph: Graph, draft: Draft, test: ModelTest, difference: Difference) -> None:
        finding, folder = self._finding, self._shrinker.folder
        search = self._search
        search.graph, search.draft, search.at = graph, draft, difference.outcome.call_in(test)
        layout = difference.outcome.channels_last
        script = partial(script_text, finding, graph, draft, self._shrinker.flow, layout)
        folder.write_test(finding, test, script, is_first=not self._tried)
        self._tried.add(test.text)
        # The text is the same, and so are the lines that the failure names.
        renamed = partial(re.sub, rf"[^\s(]*{re.escape(FILE)}", finding.test.name)
        finding.cause = replace(difference.cause, source=renamed(difference.cause.source))
        finding.message, finding.operators = renamed(difference.message), len(graph.calls)
        if folder.fault:
            finding.message += f"\nIts test could not be written:\n{test.text}"
        self._shrinker.on_change()

    def _try_next(self) -> None:
        try:
            self._submit_next()
        except Exception as error:  # The finding stands as it is.
            self._finding.message += f"\nShrinking it further failed: {error!r}"

    def _submit_next(self) -> None:
        shrinker = self._shrinker
        for graph in self._candidates:
            if (
                len(self._tried) > _MOST_ATTEMPTS
                or not shrinker.has_time()
                or shrinker.folder.fault
            ):
                return
            with suppress(InvalidGraph):
                test = model_test(graph, draft := Draft.of(graph), shrinker.keywords)
                if test.text not in self._tried:
                    self._tried.add(test.text)
                    judge = partial(self._judge, graph, draft, test)
                    old_if = self._may_be_kept if self._needs_old else None
                    shrinker.workers.submit(test, judge, first=True, old_if=old_if)
                    return
        self._finding.is_shrunk = True
        shrinker.on_change()

    def _may_be_kept(self, new: AttemptOutcome) -> bool:
        """Whether the new side's outcome makes it worth asking the old side."""
        finding = self._finding
        has_failed = (finding.accepted_as or finding.status) in (
            "new",
            "newly fails",
            "fails otherwise",
        )
        return bool(new.cause) == has_failed

    def _judge(self, graph: Graph, draft: Draft, test: ModelTest, outcome: AttemptOutcome) -> None:
        if not self._old_must_pass or (outcome.old and not outcome.old.cause):
            for difference in self._shrinker.differences(outcome):
                if difference.key == self._finding.key:
                    self._keep(graph, draft, test, difference)
        self._try_next()
