"""The hooks that put the board where ExecuTorch's tests expect a simulator."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Generator, Iterator

import pytest

from harness._graphs import listing_operators_once
from harness.errors import HarnessError
from harness.run import open_board
from harness.upstream import _cortex_m, _nxp
from harness.upstream._runner import Runner

_CPU = pytest.StashKey[str]()
_RUNNER = pytest.StashKey[Runner]()
# An attribute of a report, which pytest-xdist carries from a worker.
_REACHED_BOARD = "hil_reached_board"
# Another, which tells the recorder that a skipped test was one for a board.
_WANTED_BOARD = "hil_wanted_board"
# A property of each test of OpInfo: how many of its samples ended in which way.
SAMPLE_OUTCOMES = "opinfo_samples"
FEW_SAMPLES = 3


def _sample_count(text: str) -> int:
    if text.casefold() == "all":
        return sys.maxsize
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number from 1, or all")
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("executorch-hil").addoption(
        "--opinfo-samples",
        dest="hil_opinfo_samples",
        metavar="N",
        type=_sample_count,
        default=FEW_SAMPLES,
        help="in harness.upstream.opinfo, so many samples of each operator and dtype, or all "
        f"(default: {FEW_SAMPLES})",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    try:
        with open_board(config.option.hil_board, lab=config.option.hil_lab) as board:
            config.stash[_CPU] = board.cpu
    except HarnessError as error:
        raise pytest.UsageError(str(error)) from error
    patches = pytest.MonkeyPatch()
    config.add_cleanup(patches.undo)
    _cortex_m.configure(config, board.cpu)
    _nxp.configure(patches)


@pytest.fixture(autouse=True)
def _hil_upstream(request: pytest.FixtureRequest) -> Iterator[None]:
    runner = request.node.stash[_RUNNER] = Runner(request, request.config.stash[_CPU])
    with pytest.MonkeyPatch.context() as patches, listing_operators_once():
        _cortex_m.redirect(patches, runner)
        _nxp.redirect(patches, runner)
        yield


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    try:
        return (yield)
    finally:
        # ExecuTorch's tests wrap or expect errors. A fault of the lab must not become a result.
        if (runner := item.stash.get(_RUNNER, None)) and runner.bench_fault:
            raise runner.bench_fault


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.when == "call" and (runner := item.stash.get(_RUNNER, None)):
        setattr(report, _REACHED_BOARD, runner.reached_board)
        setattr(report, _WANTED_BOARD, runner.lowered_for_another)
        del item.stash[_RUNNER]
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    _count_samples(terminalreporter)
    _count_tests(terminalreporter)


def _count_samples(terminalreporter: pytest.TerminalReporter) -> None:
    tally: Counter[str] = Counter()
    for report in (each for reports in terminalreporter.stats.values() for each in reports):
        if getattr(report, "when", "") == "call":
            tally.update(dict(report.user_properties).get(SAMPLE_OUTCOMES, {}))
    if tally:
        terminalreporter.section("OpInfo's samples")
        terminalreporter.line(", ".join(f"{n:,} {outcome}" for outcome, n in tally.most_common()))


def _count_tests(terminalreporter: pytest.TerminalReporter) -> None:
    outcomes: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    for outcome, reports in terminalreporter.stats.items():
        for report in reports:
            if outcome and hasattr(report, _REACHED_BOARD):
                outcomes[getattr(report, _REACHED_BOARD)][outcome] += 1
    if not outcomes[True] and not outcomes[False]:
        return
    board = terminalreporter.config.option.hil_board
    terminalreporter.section("ExecuTorch's tests")
    for reached, label in ((True, f"Sent a program to {board}"), (False, "Sent none")):
        counts = ", ".join(f"{n} {outcome}" for outcome, n in outcomes[reached].most_common())
        terminalreporter.line(f"{label}: {counts or 'none'}")
