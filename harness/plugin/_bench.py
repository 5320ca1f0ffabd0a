"""The `bench` fixture, and one table and one set of files for all the tests that use it."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness.errors import HarnessError

if TYPE_CHECKING:
    from harness.bench import Measurement
    from harness.run import Board

_MEASURED = pytest.StashKey["list[Measurement]"]()
# The attribute that carries a test's measurements on its report, also from an xdist worker.
_CARRIED = "hil_bench"


@pytest.fixture
def bench(request: pytest.FixtureRequest, board: Board) -> Callable[..., list[Measurement]]:
    """`bench(model, inputs, shapes=, flows=, repeat=, ...)` times and checks it in each flow."""
    from harness.plugin._bench_call import measure_on_board

    measured: list[Measurement] = []
    request.node.stash[_MEASURED] = measured
    return partial(measure_on_board, request.node, board, measured)


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Collector(), "hil-bench")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.when == "teardown" and item.stash.get(_MEASURED, None):
        from harness.bench._json import to_json

        setattr(report, _CARRIED, to_json(item.stash[_MEASURED]))
        del item.stash[_MEASURED]
    return report


class _Collector:
    def __init__(self) -> None:
        self._by_test: list[tuple[str, str]] = []
        self._summary = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if carried := vars(report).pop(_CARRIED, None):
            self._by_test.append((report.nodeid, carried))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._by_test:
            return
        from harness.bench import table, write_results
        from harness.bench._files import dated_folder
        from harness.bench._json import from_json

        config = session.config
        measurements = [each for _, text in sorted(self._by_test) for each in from_json(text)]
        results = config.invocation_params.dir / Path(config.option.hil_results).expanduser()
        folder = dated_folder(results)
        try:
            write_results(measurements, folder)
            ending = f"Results: {folder}"
        except HarnessError as error:
            ending = str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR
        self._summary = f"{table(measurements)}\n\n{ending}"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.section("benchmarks")
            terminalreporter.line(self._summary)
