"""Options for the history and the gate, and the two plugins that serve them.

The observer lives where tests run, the recorder where they are reported. Without pytest-xdist
that is one process; with it, results travel on the reports, so a run is still one run.
"""

from __future__ import annotations

from pathlib import Path

import pytest

from harness.errors import HarnessError
from harness.plugin._recording_observer import Observer
from harness.plugin._recording_recorder import Recorder


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("executorch-hil")
    group.addoption(
        "--baseline",
        dest="hil_baseline",
        metavar="FILE",
        help="fail the tests that are worse than in this file, written by `et-hil baseline`",
    )
    group.addoption(
        "--gate-native",
        dest="hil_gate_native",
        action="store_true",
        help="with --baseline, also gate on the native board's times, which are noisy",
    )
    group.addoption(
        "--hil-profile",
        dest="hil_profile",
        action="store_true",
        help="record per-operator counts in check_model (--baseline implies it)",
    )
    group.addoption(
        "--require-board",
        dest="hil_require_board",
        action="store_true",
        help="record the run whatever happens, and fail it unless a board returned a result",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "thresholds(latency=, kernel=, memory=, error=): by what fraction this test may be "
        "worse than its --baseline",
    )
    baseline = None
    if config.option.hil_baseline is not None:
        from harness.record import read_baseline

        config.option.hil_profile = True
        path = config.invocation_params.dir / Path(config.option.hil_baseline).expanduser()
        try:
            baseline = read_baseline(path)
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from error
    config.pluginmanager.register(Observer(config, baseline), "hil-observer")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config, baseline), "hil-recorder")
