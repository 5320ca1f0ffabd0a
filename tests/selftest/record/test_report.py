import math
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.record import History, Operator, Result, baseline_of, write_report
from tests.support.nights import HOSTILE, SOFTMAX, record, result

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "These tests need Chromium on PATH (Debian: chromium), or named in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def open_report(browser, tmp_path):
    """Fails the test if the page reports an error or asks for anything but itself."""
    context, trouble = browser.new_context(offline=True), []

    def open_it(folder):
        path = tmp_path / "report.html"
        with History(folder) as history:
            write_report(path, history, history.find())
        page = context.new_page()
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda sent: sent.url != path.as_uri() and trouble.append(sent.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_it
    context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def bad_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    usual = [result("m.py::net[float]", 9_800_000, flow="float"), result("m.py::net[cmsis-nn]")]
    run = record(folder, *[[*usual, result("slow"), result("wrong"), result("gone")]] * 6)
    with History(folder) as history:
        baseline = baseline_of(history, run)
    wrong = {"matched": False, "error": math.inf, "error_profile": (0.0, 3.0, math.inf)}
    tonight = [
        *usual,
        Result("unlucky", "bench fault", message="The probe is gone."),
        Result("unlucky too", "bench fault", message="The probe is gone."),
        result("wrong", status="failed", diverging_operator="aten::pad in stem", **wrong),
        result("slow", 840_000, status="regressed", resends=3),
    ]
    record(folder, tonight, baseline=baseline, vanished=("gone",))
    return folder


def plotted(locator, column):
    return locator.evaluate(f"plot => plot.data.map(trace => trace.{column})")


def test_a_bad_night_says_what_broke_regressions_first(open_report, bad_night):
    page = open_report(bad_night)
    expect(page.locator("h1")).to_have_text(
        "Not a good night: 1 regression, 1 failure, 2 bench faults, 1 result vanished"
    )
    sections = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert sections[:4] == ["regressions", "failures", "bench", "trends"]

    expect(page.locator("#regressions")).to_contain_text("quantized_conv2d.out in conv: +5.00%")
    trend, bars = page.locator("#regressions .js-plotly-plot").all()
    assert plotted(trend, "y") == [[1_000_000] * 6 + [1_040_000]]
    assert plotted(bars, "x") == [[800_000, 200_000], [840_000, 200_000]]
    page.locator("#regressions").get_by_role("button", name="memory").click()
    assert plotted(trend, "y") == [[42_000] * 7]

    expect(page.locator("#failures")).to_contain_text("aten::pad in stem")
    assert plotted(page.locator("#failures .js-plotly-plot"), "customdata") == [
        [0, 3, "not finite"]
    ]
    expect(page.locator("#failures")).not_to_contain_text("probe")
    expect(page.locator("#bench details")).to_have_count(1)
    expect(page.locator("#bench")).to_contain_text("3 requests sent again")
    expect(page.locator("#trends tbody")).to_contain_text("run 7, 2026-01-07")
    expect(page.locator("#changes")).to_contain_text("gone")
    expect(page.locator("#flows .bar")).to_have_text(["10,000,000", "1,000,00010.0\u00d7"])


def test_the_table_sorts_filters_and_opens(open_report, bad_night):
    page = open_report(bad_night)
    names = page.locator("#tests tr[data-test]:visible .name")
    for first in ("m.py::net[cmsis-nn]", "m.py::net[float]"):
        page.locator("#tests th", has_text="Count").click()
        expect(names.first).to_have_text(first)
        expect(names.last).to_contain_text("unlucky")
    page.select_option("#verdict", "bench fault")
    expect(names).to_have_count(2)
    page.select_option("#verdict", "")
    page.fill("#search", "NET[ softmax")
    page.select_option("#flow", "float")
    expect(names).to_have_text(["m.py::net[float]"])
    names.click()
    assert plotted(page.locator(".detail .js-plotly-plot").first, "y") == [[10_000_000] * 7]


def test_names_and_logs_stay_text(open_report, tmp_path):
    operators = (Operator('<a href="x">k</a>', "<b>m"), SOFTMAX)
    odd = {"operators": operators, "model": HOSTILE, "flow": HOSTILE}
    failed = result("b", status="failed", message=HOSTILE, log=HOSTILE, recoveries=(HOSTILE,))
    record(tmp_path, [result(HOSTILE, **odd)], [result(HOSTILE, 900_000, **odd), failed])
    page = open_report(tmp_path)
    for row in page.locator("#tests tr[data-test]").all()[::-1]:
        row.click()
    expect(page.locator("#regressions summary .name")).to_have_text(HOSTILE)
    expect(page.locator("#regressions .ytick", has_text="<a href")).to_have_count(1)
    expect(page.locator("#failures pre")).to_have_text([HOSTILE, HOSTILE])
    expect(page.locator("img, svg a")).to_have_count(0)


@pytest.mark.parametrize(
    ("night", "ending", "headline"),
    [
        ([result()], {}, "A good night: 1 test passed"),
        ([Result("test", "skipped")], {}, "Not a good night: no test reached a board"),
        ([result(count=None)], {}, "Not a good night: 1 invalid count"),
        ([result()], {"finished": "", "exit_status": None}, "Not a good night: the run was killed"),
        ([result()], {"exit_status": 3}, "Not a good night: pytest ended with exit status 3"),
    ],
    ids=["good", "no board", "invalid count", "killed", "crashed"],
)
def test_only_a_good_night_is_called_one(tmp_path, night, ending, headline):
    run = record(tmp_path, night, **ending)
    with History(tmp_path) as history:
        write_report(tmp_path / "report.html", history, run)
    assert f"<h1>{headline}" in (tmp_path / "report.html").read_text()
