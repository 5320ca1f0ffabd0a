"""Where a test runs: turns its observations into results, and fails it if it has regressed."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from harness._progress import steps_taken
from harness.errors import BenchFault, ModelFailure, Unsupported
from harness.plugin._observations import BOARD_FIXTURES, OBSERVATIONS, SEED, our_fixtures

if TYPE_CHECKING:
    from harness.record import Baseline, Entry, Status

# The attribute of a report that carries news to the recorder, which removes it.
NEWS = "hil_news"
# What a pytest-xdist worker tells the recorder at its end.
DESELECTED = "hil_deselected"


@dataclass
class _Test:
    needs_board: bool
    entries: list[Entry] = field(default_factory=list)
    status: Status = "passed"
    message: str = ""
    seconds: float = 0.0
    failed_on_board: bool = False
    regressed: bool = False


_TEST = pytest.StashKey[_Test]()


class Observer:
    def __init__(self, config: pytest.Config, baseline: Baseline | None) -> None:
        self._config = config
        self._baseline = baseline
        self._steps_reported = steps_taken.copy()
        self.deselected: list[str] = []

    @cached_property
    def _commit(self) -> str:
        from harness.record._start import commit_of

        return commit_of(self._config.rootpath)

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        if self._baseline:
            self.deselected += [item.nodeid for item in items]

    def pytest_sessionfinish(self) -> None:
        if self.deselected and hasattr(self._config, "workeroutput"):
            self._config.workeroutput[DESELECTED] = self.deselected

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
        _note_outcome(test, report, call.excinfo.value if call.excinfo else None)
        if call.when == "setup":
            setattr(report, NEWS, {"needs_board": test.needs_board})
        elif call.when == "teardown":
            self._collect(item, test)
            setattr(report, NEWS, self._news(item, test))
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
        from harness.record import Entry, observe

        observations = item.stash.get(OBSERVATIONS, [])
        for seen in observations:
            part = len(test.entries) + 1
            result = observe(item.nodeid, seen.program, seen.run, seen.verdict, part=part)
            result = replace(
                result, seed=item.stash.get(SEED, None), thresholds=_own_thresholds(item)
            )
            test.entries.append(self._judged(Entry(result)))
        observations.clear()

    def _judged(self, entry: Entry) -> Entry:
        from harness.record._review import judge

        if self._baseline is None:
            return entry
        gate_native = self._config.option.hil_gate_native
        comparison = judge(
            self._baseline, entry.result, commit=self._commit, gate_native=gate_native
        )
        return entry._replace(comparison=comparison)

    def _gate(self, test: _Test) -> None:
        __tracebackhide__ = True
        from harness._text import one_line
        from harness.record._gate import INVALID_COUNT

        lines = []
        for result, comparison in test.entries:
            if comparison and comparison.outcome == "regressed":
                label = f"{result.model} (call {result.part}): " * (len(test.entries) > 1)
                first, *others = map(one_line, comparison.explanation())
                lines += [label + first, *(f"  {line}" for line in others)]
        if lines:
            test.regressed = True
            raise ModelFailure(
                "Worse than the baseline: " + "\n".join(lines),
                hint="If this is intended, accept it with `et-hil baseline --out "
                f"{self._config.option.hil_baseline} --test NAME`.",
            )
        if any(how and INVALID_COUNT in how.unchecked for _, how in test.entries):
            raise BenchFault(
                f"This test cannot be gated: {INVALID_COUNT}.",
                hint="Check that nothing else, such as a debugger, stops or resets the counter.",
            )

    def _news(self, item: pytest.Item, test: _Test) -> dict[str, Any]:
        """In the plain types that pytest-xdist can send."""
        from harness._text import printable
        from harness.record import Entry, Result
        from harness.record._history import entry_to_json

        entries = test.entries or [
            self._judged(Entry(Result(printable(item.nodeid), status=test.status)))
        ]
        ending = {"status": test.status, "message": test.message, "seconds": round(test.seconds, 4)}
        steps = steps_taken - self._steps_reported
        self._steps_reported = steps_taken.copy()
        return {
            "entries": [
                entry_to_json(Entry(replace(result, **ending), how))  # type: ignore[arg-type]
                for result, how in entries
            ],
            "steps": dict(steps),
            # A test may pass by expecting the board to refuse a program, and so have no result.
            "used_board": test.needs_board and (test.status == "passed" or test.failed_on_board),
        }


def _own_thresholds(item: pytest.Item) -> dict[str, float]:
    __tracebackhide__ = True
    thresholds: dict[str, float] = {}
    for marker in item.iter_markers("thresholds"):
        from harness.record._checks import parse_thresholds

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


def _note_outcome(test: _Test, report: pytest.TestReport, error: BaseException | None) -> None:
    from harness._text import printable, shorten
    from harness.record._observe import TEXT_LIMIT
    from harness.record._result import BAD_STATUSES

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
    test.message = printable(shorten(_message(report, error), TEXT_LIMIT))


def _message(report: pytest.TestReport, error: BaseException | None) -> str:
    if isinstance(error, ModelFailure | BenchFault):
        return str(error)
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(getattr(report, "wasxfail", "") or (crash.message if crash else report.longrepr))
