"""How failures are shown: a bench fault is an error of the run, never the test's result."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

from harness.errors import BenchFault, HarnessError
from harness.plugin._observations import SEED

_PACKAGE = str(Path(__file__).parent.parent)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    error = call.excinfo.value if call.excinfo else None
    brief = isinstance(error, HarnessError) and not item.config.getoption("fulltrace", False)
    if brief and call.excinfo:
        _leave_out_our_frames(call.excinfo)
    report = yield
    if isinstance(error, BenchFault):
        # Not even xfail may excuse it.
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)
        if report.when == "call":
            # pytest, its JUnit file and other plugins all tell an error from a failure by this.
            report.when = "setup"
    elif report.failed and SEED in item.stash:
        seed = item.stash[SEED]
        report.sections.append(("Seed", f"{seed} (repeat with --hil-seed {seed})"))
    return report


def _leave_out_our_frames(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    """The message says it all. --full-trace shows the rest."""
    theirs = excinfo.traceback.filter(lambda entry: not str(entry.path).startswith(_PACKAGE))
    excinfo.traceback = theirs or excinfo.traceback
    excinfo.value.__cause__ = None
    excinfo.value.__suppress_context__ = True
