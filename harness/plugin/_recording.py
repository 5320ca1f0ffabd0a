"""Options for the history and the gate, and the two plugins that serve them.

The observer lives where tests run, the recorder where they are reported. Without pytest-xdist
that is one process; with it, results travel on the reports, so a run is still one run.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness.errors import HarnessError
from harness.plugin._observer import Observer
from harness.plugin._recorder import UNCHOSEN_FAMILY, Recorder, results_folder, run_starting_now

if TYPE_CHECKING:
    from harness.record import Baseline


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("executorch-hil")
    group.addoption(
        "--baseline",
        dest="hil_baseline",
        metavar="FILE",
        help="fail the tests that are worse than in this file, written by `et-hil baseline`",
    )
    group.addoption(
        "--gate-history",
        dest="hil_gate_history",
        action="store_true",
        help="without --baseline, fail the tests that are worse than in earlier runs, until that is"
        " accepted",
    )
    group.addoption(
        "--gate-native",
        dest="hil_gate_native",
        action="store_true",
        help="under a gate, also gate on the native board's times, which are noisy",
    )
    group.addoption(
        "--hil-profile",
        dest="hil_profile",
        action="store_true",
        help="record per-operator counts in check_model (a gate implies it)",
    )
    group.addoption(
        "--require-board",
        dest="hil_require_board",
        action="store_true",
        help="make the run a night: record and gate it whatever happens, and fail it unless a "
        "board returned a result",
    )
    parser.addini(
        "junit_family", "Emit XML for schema: one of legacy|xunit1|xunit2", default=UNCHOSEN_FAMILY
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "thresholds(latency=, kernel=, memory=, error=, METRIC=): by how much this test may be "
        "worse than its --baseline",
    )
    config.option.hil_gate_history |= config.option.hil_require_board
    try:
        baseline = _baseline(config)
    except HarnessError as error:
        raise pytest.UsageError(str(error)) from error
    config.option.hil_profile |= baseline is not None
    config.pluginmanager.register(Observer(config, baseline), "hil-observer")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config, baseline), "hil-recorder")


def _baseline(config: pytest.Config) -> Baseline | None:
    if config.option.hil_baseline is None and not config.option.hil_gate_history:
        return None
    from harness.record import History, read_baseline, standing_baseline

    if (file := config.option.hil_baseline) is not None:
        return read_baseline(config.invocation_params.dir / Path(file).expanduser())
    # A reader is spared the check of every page, which takes seconds after a year.
    folder = results_folder(config)
    with History(folder, write=not History.exists(folder)) as history:
        return standing_baseline(history, run_starting_now(config))
