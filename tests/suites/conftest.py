"""Which of the suites' tests run, and which are known to fail."""

import pytest

from tests.support import known_bugs
from tests.support.known_bugs import FIXED


def pytest_addoption(parser):
    group = parser.getgroup("suites")
    group.addoption("--full", action="store_true", help="run every case, not the quick subset")
    group.addoption(
        "--upstream", action="store_true", help="also run ExecuTorch's own operator suite"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "full: runs only with --full")
    known_bugs.entries()  # A damaged file stops the run at once.


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "test_upstream.py" and not config.getoption("upstream", False):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("full", False):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(autouse=True)
def _expect_known_bugs(request, board):
    if mark := known_bugs.mark_for(request.node.name, board):
        request.applymarker(mark)


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    if report.skipped and getattr(report, "wasxfail", "").startswith(known_bugs.UNSUPPORTED):
        return "unsupported", "u", "UNSUPPORTED"
    if report.when == "call" and report.passed and FIXED in dict(report.user_properties):
        return FIXED, "!", "FIXED"
    return None


def pytest_terminal_summary(terminalreporter):
    if reports := terminalreporter.stats.get(FIXED):
        terminalreporter.section("known bugs that are fixed")
        for report in reports:
            terminalreporter.line(dict(report.user_properties)[FIXED])
