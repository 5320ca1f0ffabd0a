"""A pytest plugin that runs only the tests that need a lab's installs, and fails a skip."""

import pytest


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[i for i in items if not i.get_closest_marker("skipif")])
    items[:] = [item for item in items if item.get_closest_marker("skipif")]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"This lab cannot run it. {report.longrepr[2]}"
    return report
