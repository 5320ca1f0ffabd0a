"""How failures are shown: a bench fault is an error of the run, never the test's result."""

from __future__ import annotations

import traceback
from collections.abc import Generator
from pathlib import Path

import pytest

from harness.errors import BenchFault, HarnessError, Unsupported
from harness.plugin._observations import KEEP_LAST_RUN, REPLAY, SEED

_PACKAGE = str(Path(__file__).parent.parent)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    error = call.excinfo.value if call.excinfo else None
    brief = isinstance(error, HarnessError) and not item.config.getoption("fulltrace", False)
    left_out = ""
    if brief and call.excinfo and isinstance(error, HarnessError):
        left_out = _what_caused(error)
        _leave_out_our_frames(call.excinfo)
        if brief := _ends_in_pytest(call.excinfo):
            # Rendering pytest's own frames, only to drop them, takes a quarter of a second.
            call.excinfo.traceback = call.excinfo.traceback[:0]
    report = yield
    if brief and report.failed:
        report.longrepr = f"{type(error).__name__}: {error}"
    if left_out and report.failed:
        report.sections.append(("The cause", left_out))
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
    if call.when == "call" and (keep := item.stash.get(KEEP_LAST_RUN, None)):
        del item.stash[KEEP_LAST_RUN]
        if report.failed and not isinstance(error, BenchFault | Unsupported):
            kept = keep(cause=error.cause if isinstance(error, HarnessError) else None)
            report.sections.append(("The last run", kept.message))
            item.stash[REPLAY] = kept.replay
    return report


def _what_caused(error: HarnessError) -> str:
    """A bug in a flow or in the harness needs its traceback. For the rest, the message will do."""
    if (cause := error.__cause__) is None or isinstance(cause, HarnessError | OSError):
        return ""
    if error.cause.culprit in ("flow", "harness"):
        return "".join(traceback.format_exception(cause))
    return f"{type(cause).__name__}. Run pytest with --full-trace for its traceback."


def _ends_in_pytest(excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
    """A fixture or the gate raised it, so no line of the user's can be shown."""
    module = str(excinfo.traceback[-1].frame.f_globals.get("__name__"))
    return module.startswith(("_pytest.", "pluggy."))


def _leave_out_our_frames(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    """The message says it all. --full-trace shows the rest."""
    # The frames themselves are unlinked, because pytest rebuilds its traceback from them.
    kept = excinfo.tb
    while following := kept.tb_next:
        if following.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            kept.tb_next = following.tb_next
        else:
            kept = following
    excinfo.traceback = type(excinfo.traceback)(excinfo.tb)
    excinfo.value.__cause__ = None
    excinfo.value.__suppress_context__ = True
