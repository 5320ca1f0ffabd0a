"""Where tests are reported: writes each to the history as it ends, and shows the verdict."""

from __future__ import annotations

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness._text import Remarks, one_line, printable
from harness.errors import HarnessError
from harness.plugin._observer import CARRIED, DESELECTED
from harness.plugin._selection import selection_of
from harness.plugin._session import benches, our_fixtures, results_folder

if TYPE_CHECKING:
    from harness.record import Baseline, Entry, History, Review, RunRecord

_NO_BOARD = "No test reached a board, so this run proves nothing and is not a pass."
_ONLY_LOOKING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
# What chooses tests or workers, or says where results go and what they are compared with.
_NOT_REPEATED_WITH_VALUE = (
    *("-k", "-m", "-n", "--numprocesses", "--dist", "--board", "--lab"),
    *("--results", "--baseline", "--junitxml", "--junit-xml"),
)
_NOT_REPEATED = (*_NOT_REPEATED_WITH_VALUE, "--require-board", "--gate-history", "--hil-all-cores")
_RAN_TO_THE_END = (0, 1, 5)
# harness.upstream sets it on a report, since its tests ask for no board in advance.
_WANTED_BOARD = "hil_wanted_board"


class _Default(str):
    """Tells a setting's default from the same value chosen by the user."""


UNCHOSEN_FAMILY = _Default("xunit2")


def run_starting_now(config: pytest.Config) -> RunRecord:
    from harness.record import new_run

    option = config.option
    try:
        # Its type, whichever of the lab's names for it was given.
        board = benches(config)[0].type.name
    except HarnessError:
        board = str(option.hil_board)
    run = new_run(
        board,
        project=config.rootpath,
        arguments=shlex.join(map(str, config.invocation_params.args)),
        baseline=option.hil_baseline or "",
    )
    placement = f"--weights={option.hil_weights}", *(["--embed"] if option.hil_embed else [])
    return replace(
        run,
        is_night=option.hil_require_board,
        gated_on_history=option.hil_gate_history and not run.baseline,
        setup=printable(shlex.join([*_bench_arguments(config), *placement])),
        repeat_arguments=_repeat_arguments(config),
    )


def _bench_arguments(config: pytest.Config) -> list[str]:
    option, here = config.option, config.invocation_params.dir
    folder = here / option.hil_board
    again = [f"--board={folder if (folder / 'board.toml').is_file() else option.hil_board}"]
    if lab := option.hil_lab or os.environ.get("ET_HIL_LAB"):
        again.append(f"--lab={here / Path(lab).expanduser()}")
    return again


def _repeat_arguments(config: pytest.Config) -> tuple[str, ...]:
    again = _bench_arguments(config)
    given = iter(map(str, config.invocation_params.args))
    for argument in given:
        if argument in _NOT_REPEATED_WITH_VALUE:
            next(given, None)
        elif _option_in(argument) not in _NOT_REPEATED and argument not in config.args:
            again.append(argument)
    return tuple(map(printable, again))


def _option_in(argument: str) -> str:
    """`--lab` of `--lab=FILE`, and `-n` of `-n4`."""
    return argument.partition("=")[0] if argument.startswith("--") else argument[:2]


class Recorder:
    def __init__(self, config: pytest.Config, baseline: Baseline | None) -> None:
        self._config = config
        self._baseline = baseline
        self._history: History | None = None
        self._run: RunRecord | None = None
        self._review: Review | None = None
        self._junit: Any = None
        self._fault = self._benchmarks = ""
        self._running: set[str] = set()
        self._attempts: Counter[str] = Counter()
        self._steps: Counter[str] = Counter()
        self._remarks = Remarks()
        self._measured: dict[str, str] = {}
        self._deselected: set[str] = config.pluginmanager.get_plugin("hil-observer").deselected  # type: ignore[union-attr]
        self._needs_board = self._used_board = self._ran_graphs = self._cut_short = False
        self._other_failures = 0

    def pytest_sessionstart(self) -> None:
        if self._config.option.hil_require_board or self._config.option.hil_baseline:
            self._begin()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if any(map(our_fixtures, session.items)):
            self._begin()

    # Before the JUnit writer, which takes the properties from this same report.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        carried = vars(report).pop(CARRIED, None)
        self._needs_board |= getattr(report, _WANTED_BOARD, False)
        if carried is None:
            if report.failed and report.when not in ("setup", "call", "teardown"):
                self._record_crash(report)
            elif report.failed and report.nodeid not in self._running:
                self._other_failures += 1
        elif report.when == "setup":
            self._begin()
            self._running.add(report.nodeid)
            self._needs_board |= carried["needs_board"]
        else:
            from harness.record import entry_from_json

            self._steps.update(carried["steps"])
            self._remarks.add(carried["remarks"])
            self._used_board |= carried["used_board"]
            self._ran_graphs |= carried["ran_graphs"]
            if "measured" in carried:
                self._measured[report.nodeid] = carried["measured"]
            *earlier, last = carried["attempts"]
            for attempt in [*earlier[self._attempts[report.nodeid] :], last]:
                self._record(report, list(map(entry_from_json, attempt)))
            self._attempts[report.nodeid] = len(earlier) + 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._deselected.update(getattr(node, "workeroutput", {}).get(DESELECTED, ()))

    def pytest_keyboard_interrupt(self) -> None:
        """Notes that the run was cut short. pytest.exit calls this too, with any exit status."""
        self._cut_short = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._other_failures += report.failed

    # After the JUnit file is written, and before the terminal's summary.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._history is None or self._run is None:
            return
        from harness.record import add_to_junit, finish_run

        status = int(session.exitstatus)
        with self._noting_faults():
            self._write_benchmarks()
        status = status or pytest.ExitCode.INTERNAL_ERROR * bool(self._fault)
        stopped = session.shouldfail or session.shouldstop or status not in _RAN_TO_THE_END
        unused = self._needs_board and not self._used_board
        run = replace(
            self._run,
            steps=dict(self._steps),
            selection=selection_of(self._config, self._deselected),
            cut_short=self._cut_short or bool(session.shouldfail),
            other_failures=self._other_failures,
            needs_results=(self._config.option.hil_require_board or unused)
            and not self._ran_graphs,
        )
        gate = None if stopped or self._cut_short else self._baseline
        with self._noting_faults():
            self._review = finish_run(self._history, run, status, gate, self._deselected)
            status = self._review.run.exit_status or 0
            if self._junit:
                apart = self._junit.family == "xunit2"
                add_to_junit(Path(self._junit.logfile), self._review, tests_too=apart)
        session.exitstatus = status or pytest.ExitCode.INTERNAL_ERROR * bool(self._fault)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminal, review = terminalreporter, self._review
        if self._benchmarks:
            terminal.section("benchmarks")
            terminal.write_line(self._benchmarks)
        if self._history and self._config.option.hil_coverage:
            from harness._coverage import Coverage

            with self._noting_faults():
                covered = Coverage.of(self._remarks, benches(self._config)[0])
                terminal.section("coverage")
                terminal.write_line("\n".join(covered.lines()))
        if self._history and review:
            from harness.record import summary_lines

            terminal.section(one_line(f"results on {review.run.board}"))
            *lines, verdict = summary_lines(review, self._config.get_verbosity())
            place = one_line(f"Recorded as run {review.run.number} in {self._history.path}")
            notes = [*((line, "yellow") for line in self._remarks.lines()), (place, "")]
            for line, tone in (*lines, *notes, verdict):
                terminal.write_line(line, **({tone: True} if tone else {}))
            if review.lacks_board:
                terminal.write_line(_NO_BOARD, red=True, bold=True)
        if self._fault:
            terminal.write_line(self._fault, red=True, bold=True)

    def pytest_unconfigure(self) -> None:
        if self._history is not None:
            self._history.close()

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except (HarnessError, OSError) as error:
            self._fault = self._fault or str(error)

    @contextmanager
    def _or_stop(self) -> Iterator[None]:
        """Board time is wasted on results that cannot be kept."""
        try:
            yield
        except HarnessError as error:
            self._fault = str(error)
            pytest.exit(self._fault, returncode=pytest.ExitCode.USAGE_ERROR)

    def _begin(self) -> None:
        config = self._config
        if self._history or any(config.getoption(name, False) for name in _ONLY_LOOKING):
            return
        from harness.record import History

        with self._or_stop():
            self._history = History(results_folder(config), write=True)
            self._run = self._history.save_run(run_starting_now(config))
        # pytest has no public way to its JUnit writer.
        plugins = config.pluginmanager.get_plugins()
        self._junit = next((each for each in plugins if type(each).__name__ == "LogXML"), None)
        if self._junit and config.getini("junit_family") is UNCHOSEN_FAMILY:
            self._junit.family = "xunit1"  # The only one in which a test may have properties.

    def _record(self, report: pytest.TestReport, entries: list[Entry]) -> None:
        assert self._history is not None and self._run is not None
        from harness.record import junit_properties

        self._running.discard(report.nodeid)
        with self._or_stop():
            self._history.add(self._run, entries)
        if self._junit and self._junit.family != "xunit2":
            # pytest keeps every report to the end, and most of this text repeats in each.
            added = [
                (sys.intern(name), sys.intern(value))
                for result, _ in entries
                for name, value in junit_properties(result)
            ]
            report.user_properties = [*report.user_properties, *added]

    def _record_crash(self, report: pytest.TestReport) -> None:
        """pytest-xdist reports in this way the test whose worker died."""
        if report.nodeid in self._running:
            from harness.record import Entry, Result

            message = printable(str(report.longrepr))
            result = Result(printable(report.nodeid), "failed", message=message)
            self._record(report, [Entry(result)])

    def _write_benchmarks(self) -> None:
        if self._measured:
            from harness.bench import dated_folder, from_json, shown, table, write_results

            texts = [text for _, text in sorted(self._measured.items())]
            measurements = [each for text in texts for each in from_json(text)]
            self._benchmarks = table(measurements)
            if points := [each for each in measurements if each.point]:
                self._benchmarks += f"\n\n{shown(points)}"
            write_results(measurements, folder := dated_folder(results_folder(self._config)))
            self._benchmarks += f"\n\nResults: {folder}"
