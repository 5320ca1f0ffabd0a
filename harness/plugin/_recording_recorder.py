"""Where tests are reported: writes each to the history as it ends, and closes the run."""

from __future__ import annotations

import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness.errors import HarnessError
from harness.plugin._observations import our_fixtures
from harness.plugin._options import benches
from harness.plugin._recording_observer import DESELECTED, NEWS

if TYPE_CHECKING:
    from harness.record import Baseline, Entry, History, Result, RunRecord

NO_BOARD = "No test reached a board, so this run proves nothing and is not a pass."


class Recorder:
    def __init__(self, config: pytest.Config, baseline: Baseline | None) -> None:
        self._config = config
        self._baseline = baseline
        self._folder = config.invocation_params.dir / Path(config.option.hil_results).expanduser()
        self._history: History | None = None
        self._run: RunRecord | None = None
        self._fault = ""
        self._running: set[str] = set()
        self._deselected: set[str] = set()
        self._steps: Counter[str] = Counter()
        self._versions: dict[str, set[str]] = {}
        self._needs_board = self._has_result = self._used_board = self._bench_fault = False

    @property
    def _only_looking(self) -> bool:
        options = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
        return any(self._config.getoption(name, False) for name in options)

    @property
    def _no_board(self) -> bool:
        if self._config.option.hil_require_board:
            return not self._has_result
        return self._needs_board and not (self._has_result or self._used_board)

    def pytest_sessionstart(self) -> None:
        if self._config.option.hil_require_board and not self._only_looking:
            self._begin()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._only_looking and any(map(our_fixtures, session.items)):
            self._begin()

    # Before the JUnit writer, which takes the properties from this same report.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        news = vars(report).pop(NEWS, None)
        if news is None:
            if report.failed and report.when not in ("setup", "call", "teardown"):
                self._record_crash(report)
        elif report.when == "setup":
            self._begin()
            self._running.add(report.nodeid)
            self._needs_board |= news["needs_board"]
        else:
            from harness.record._history import entry_from_json

            entries = list(map(entry_from_json, news["entries"]))
            self._steps.update(news["steps"])
            self._used_board |= news["used_board"]
            self._record(report, entries)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._deselected.update(getattr(node, "workeroutput", {}).get(DESELECTED, ()))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._history is None or self._run is None:
            return
        from harness.record._start import now

        if session.exitstatus == pytest.ExitCode.OK and (self._no_board or self._bench_fault):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        try:
            ended = replace(
                self._run,
                finished=now(),
                exit_status=int(session.exitstatus),
                steps=dict(self._steps),
                vanished=self._vanished(session, self._history, self._run),
            )
            self._run = self._history.save_run(ended)
        except HarnessError as error:
            self._fault = self._fault or str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR
        self._add_suite_properties(self._run)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._history is None or self._run is None:
            return
        from harness.plugin._recording_summary import write_summary

        try:
            write_summary(terminalreporter, self._history, self._run)
        except HarnessError as error:
            self._fault = self._fault or str(error)
        for problem in filter(None, (self._fault, NO_BOARD * self._no_board)):
            terminalreporter.write_line(problem, red=True, bold=True)

    def pytest_unconfigure(self) -> None:
        if self._history is not None:
            self._history.close()

    @contextmanager
    def _or_stop(self) -> Iterator[None]:
        """Board time is wasted on results that cannot be kept."""
        try:
            yield
        except HarnessError as error:
            self._fault = str(error)
            pytest.exit(self._fault, returncode=pytest.ExitCode.USAGE_ERROR)

    def _begin(self) -> None:
        if self._history is not None:
            return
        from harness.record import History, new_run

        option = self._config.option
        run = new_run(
            self._board(),
            project=self._config.rootpath,
            arguments=shlex.join(map(str, self._config.invocation_params.args)),
            baseline=option.hil_baseline or "",
        )
        with self._or_stop():
            self._history = History(self._folder, write=True)
            self._run = self._history.save_run(run)

    def _board(self) -> str:
        """Its type, whichever of the lab's names for it was given."""
        try:
            return benches(self._config)[0].type.name
        except HarnessError:
            return str(self._config.option.hil_board)

    def _record(self, report: pytest.TestReport, entries: list[Entry]) -> None:
        assert self._history is not None and self._run is not None
        self._running.discard(report.nodeid)
        with self._or_stop():
            self._history.add(self._run, entries)
        for result, _ in entries:
            self._has_result |= result.conditions is not None
            self._bench_fault |= result.status == "bench fault"
            if self._config.getoption("xmlpath", None):
                report.user_properties = [*report.user_properties, *_properties(result)]
                for name, version in result.origin.versions.items():
                    self._versions.setdefault(name, set()).add(version)

    def _record_crash(self, report: pytest.TestReport) -> None:
        """pytest-xdist reports in this way the test whose worker died."""
        if report.nodeid in self._running:
            from harness._text import printable
            from harness.record import Entry, Result

            message = printable(str(report.longrepr))
            result = Result(printable(report.nodeid), "failed", message=message)
            self._record(report, [Entry(result)])

    def _vanished(
        self, session: pytest.Session, history: History, run: RunRecord
    ) -> tuple[str, ...]:
        """The baseline's tests that this selection would have run, had they still been there."""
        stopped = session.shouldfail or session.shouldstop or session.exitstatus not in (0, 1, 5)
        if self._baseline is None or stopped:
            return ()
        from harness.record._review import missing, without_part

        observer = self._config.pluginmanager.get_plugin("hil-observer")
        deselected = self._deselected.union(observer.deselected if observer else ())
        here = self._config.invocation_params.dir
        selected = [(here / path).resolve() for path in self._config.args if "::" not in path]
        ran = history.names(run)

        def was_selected(name: str) -> bool:
            file = (self._config.rootpath / name.partition("::")[0]).resolve()
            test = without_part(name)
            return test in ran or (
                test not in deselected and any(map(file.is_relative_to, selected))
            )

        absent = missing(self._baseline.tests, (entry.result for entry in history.entries(run)))
        return tuple(filter(was_selected, absent))

    def _add_suite_properties(self, run: RunRecord) -> None:
        properties = {"hil.board": run.board, "hil.run": run.uid, "hil.commit": run.commit}
        for name, versions in sorted(self._versions.items()):
            properties[f"hil.version.{name}"] = ", ".join(sorted(versions))
        # The record_testsuite_property fixture does this too, but not under pytest-xdist.
        for plugin in self._config.pluginmanager.get_plugins():
            if type(plugin).__name__ == "LogXML":
                for name, value in properties.items():
                    plugin.add_global_property(name, value)


def _properties(result: Result) -> Iterator[tuple[str, object]]:
    if result.conditions is None:
        return
    values = {
        "board": result.conditions.board,
        "model": result.model,
        "flow": result.flow,
        "count": "invalid" if result.count is None else result.count,
        "unit": result.conditions.unit,
        "clock_hz": result.conditions.clock_hz or None,
        "error": result.error,
        "error_unit": result.error_unit or None,
        "memory_bytes": sum(result.memory.values()),
        "resends": result.resends or None,
        "recoveries": len(result.recoveries) or None,
        **{f"version.{name}": version for name, version in result.origin.versions.items()},
    }
    prefix = "hil." if result.part == 1 else f"hil.{result.part}."
    for name, value in values.items():
        if value is not None:
            # pytest keeps every report to the end, and most of this text repeats in each.
            yield sys.intern(prefix + name), sys.intern(str(value))
