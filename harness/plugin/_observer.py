"""What happens where a test runs: its failure is shown, and its results are made and gated."""

from __future__ import annotations

import traceback
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness._text import printable, remarks, steps_taken
from harness.errors import BenchFault, HarnessError, ModelFailure, Unsupported
from harness.plugin._selection import left_out_by_user
from harness.plugin._session import (
    BOARD_FIXTURES,
    KEEP_LAST_RUN,
    OBSERVATIONS,
    RAN_GRAPHS,
    REPLAY,
    SEED,
    our_fixtures,
)

if TYPE_CHECKING:
    from harness.bench import Measurement
    from harness.record import Baseline, Entry, Result, Status

_PACKAGE = str(Path(__file__).parent.parent)
# The attribute of a report that carries a test's results to the recorder, which removes it.
CARRIED = "hil_carried"
# What a pytest-xdist worker tells the recorder at its end.
DESELECTED = "hil_deselected"
MEASURED: pytest.StashKey[list[Measurement]] = pytest.StashKey()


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


@dataclass
class _Test:
    needs_board: bool
    entries: list[Entry] = field(default_factory=list)
    status: Status = "passed"
    message: str = ""
    seconds: float = 0.0
    failed_on_board: bool = False
    regressed: bool = False
    failure: Result | None = None
    """What ended it."""


_TEST = pytest.StashKey[_Test]()
# The results of each attempt. A plugin that retries may never report the earlier ones.
_ATTEMPTS = pytest.StashKey[list[list[str]]]()


class Observer:
    def __init__(self, config: pytest.Config, baseline: Baseline | None) -> None:
        self._config = config
        self._baseline = baseline
        self._steps_reported = steps_taken.copy()
        self.deselected: set[str] = set()

    @cached_property
    def _commit(self) -> str:
        from harness.record import commit_of

        return commit_of(self._config.rootpath)

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self.deselected.update(left_out_by_user(self._config, items))

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[DESELECTED] = sorted(self.deselected)

    # Outermost, so that the gate sees only tests that would otherwise pass.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if (test := self._test_of(item)) is not None:
            _own_thresholds(item)
        # A shared fixture runs in whichever test comes first, and must not renumber its results.
        if in_setup := item.stash.get(OBSERVATIONS, [])[:]:
            item.stash[OBSERVATIONS] = []
        try:
            outcome = yield
        finally:
            if in_setup:
                item.stash[OBSERVATIONS] += in_setup
        if (test := test or self._test_of(item)) is not None:
            self._collect(item, test)
            self._gate(test)
        return outcome

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test = self._test_of(item)
        if test is None or self._config.getoption("setuponly", False):
            return report
        _note_outcome(item, test, report, call.excinfo.value if call.excinfo else None)
        if call.when == "setup":
            setattr(report, CARRIED, {"needs_board": test.needs_board})
        elif call.when == "teardown":
            self._collect(item, test)
            setattr(report, CARRIED, self._to_carry(item, test))
            del item.stash[_TEST]
            if OBSERVATIONS in item.stash:
                del item.stash[OBSERVATIONS]
        return report

    def _test_of(self, item: pytest.Item) -> _Test | None:
        if _TEST not in item.stash:
            fixtures = our_fixtures(item)
            if not fixtures and OBSERVATIONS not in item.stash:
                return None
            item.stash[_TEST] = _Test(needs_board=bool(fixtures & BOARD_FIXTURES))
        return item.stash[_TEST]

    def _collect(self, item: pytest.Item, test: _Test) -> None:
        """Take over the observations made so far, and let go of their programs and tensors."""
        from harness.record import observe, with_names

        if not (observations := item.stash.get(OBSERVATIONS, [])):
            return
        seed, thresholds = item.stash.get(SEED, None), _own_thresholds(item)
        results = [entry.result for entry in test.entries]
        for seen in observations:
            result = observe(item.nodeid, seen.program, seen.run, seen.verdict)
            label = printable(seen.name)
            results.append(replace(result, seed=seed, thresholds=thresholds, label=label))
        observations.clear()
        test.entries = self._judged(with_names(results))

    def _judged(self, results: list[Result]) -> list[Entry]:
        from harness.record import Entry

        if self._baseline is None:
            return list(map(Entry, results))
        gate_native = self._config.option.hil_gate_native
        return self._baseline.judge(results, commit=self._commit, gate_native=gate_native)

    def _gate(self, test: _Test) -> None:
        __tracebackhide__ = True
        from harness.record import raise_if_worse

        test.regressed = any(how and how.outcome == "regressed" for _, how in test.entries)
        raise_if_worse(test.entries, self._config.option.hil_baseline or "")

    def _to_carry(self, item: pytest.Item, test: _Test) -> dict[str, Any]:
        """A test's results in the plain types that pytest-xdist can send."""
        from harness.record import Result, entry_to_json, with_failure, with_names

        failure = test.failure or Result(printable(item.nodeid))
        results = with_names(with_failure([entry.result for entry in test.entries], failure))
        seconds = round(test.seconds, 4)
        results = [
            replace(each, status=test.status, message=test.message, seconds=seconds)
            for each in results
        ]
        ended = list(map(entry_to_json, self._judged(results)))
        attempts = [*item.stash.get(_ATTEMPTS, ()), ended]
        if test.status != "passed":
            item.stash[_ATTEMPTS] = attempts
        steps = steps_taken - self._steps_reported
        self._steps_reported = steps_taken.copy()
        carried = {
            "attempts": attempts,
            "steps": dict(steps),
            "remarks": remarks.take(),
            "ran_graphs": item.stash.get(RAN_GRAPHS, False),
            # A test may pass by expecting the board to refuse a program, and so have no result.
            "used_board": test.needs_board and (test.status == "passed" or test.failed_on_board),
        }
        if measured := item.stash.get(MEASURED, None):
            from harness.bench import to_json

            carried["measured"] = to_json(measured)
            del item.stash[MEASURED]
        return carried


def _own_thresholds(item: pytest.Item) -> dict[str, float]:
    __tracebackhide__ = True
    thresholds: dict[str, float] = {}
    for marker in item.iter_markers("thresholds"):
        from harness.record import parse_thresholds

        try:
            if marker.args:
                raise ValueError("it takes keywords only")
            thresholds = parse_thresholds(marker.kwargs) | thresholds
        except ValueError as error:
            raise ModelFailure(
                f"The thresholds marker cannot be used: {error}.",
                hint="Write it as @pytest.mark.thresholds(latency=0.05).",
            ) from None
    return thresholds


def _note_outcome(
    item: pytest.Item, test: _Test, report: pytest.TestReport, error: BaseException | None
) -> None:
    from harness.record import BAD_STATUSES, Result, kept_text, observe_failure

    test.seconds += report.duration
    if report.passed or test.status in BAD_STATUSES:
        return
    # pytest.skip and pytest.xfail, called on catching an error, carry it as their context.
    cause = error.__context__ if error and report.skipped and error.__context__ else error
    unsupported = isinstance(error, Unsupported) or isinstance(cause, Unsupported)
    test.failed_on_board |= isinstance(error, ModelFailure) and not unsupported
    if isinstance(error, BenchFault):
        test.status = "bench fault"
    elif report.failed:
        test.status = "regressed" if test.regressed else "failed"
    elif unsupported:
        test.status = "unsupported"
    else:
        test.status = "expected to fail" if hasattr(report, "wasxfail") else "skipped"
    test.message = kept_text(_message(report, error))
    ours = next((each for each in (error, cause) if isinstance(each, HarnessError)), None)
    failure = observe_failure(item.nodeid, ours) if ours else Result(printable(item.nodeid))
    test.failure = replace(failure, replay=failure.replay or printable(item.stash.get(REPLAY, "")))


def _message(report: pytest.TestReport, error: BaseException | None) -> str:
    if isinstance(error, ModelFailure | BenchFault):
        return str(error)
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(getattr(report, "wasxfail", "") or (crash.message if crash else report.longrepr))
