"""Many failures read as few causes."""

import pytest
from playwright.sync_api import expect

from harness.errors import Cause
from harness.record import History, Result, as_markdown, review_of, summary_lines
from tests.support.nights import HOSTILE, record, result, write_report


def failed(test, **cause):
    return result(test, status="failed", message="It is wrong.", cause=Cause(**cause))


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    cat = {"kind": "mismatch", "operator": "aten::cat.out"}
    results = [
        failed("odd", kind="crash", operator=HOSTILE),
        *(failed(f"cat{n}", **cat, layer=f"layer{n}") for n in range(120)),
        failed("old", **cat, known_bug="dim-order"),
        failed("old too", kind="refused", known_bug="dim-order"),
        Result("plain", "failed", message="assert 1 == 2"),
        result("expected", status="expected to fail", cause=Cause(**cat)),
    ]
    record(folder, results)
    with History(folder) as history:
        yield history


def test_the_terminal_and_markdown_give_each_cause_once(night):
    review = review_of(night, night.find())
    lines = [line for line, _ in summary_lines(review)]
    start = lines.index("Causes of 123 failures (3):")
    assert lines[start + 1 : start + 5] == [
        "  120 tests: mismatch in aten::cat.out",
        "      cat0 and 119 more",
        "  2 tests: the known bug dim-order",
        "      old and 1 more",
    ]
    markdown = as_markdown(review)
    assert "| cat0 and 119 more | 120 tests: mismatch in aten::cat.out |" in markdown
    assert "| plain | assert 1 == 2 |" in markdown and "<img" not in markdown


def test_a_common_cause_does_not_crowd_the_others_out_of_the_report(night, open_page, tmp_path):
    write_report(tmp_path / "report.html", night, night.find())
    page = open_page(tmp_path / "report.html")
    expect(page.locator("#failures h2")).to_contain_text("123 failures from 3 causes, and 1 with")
    expect(page.locator("#failures h3")).to_have_text(
        [
            "mismatch in aten::cat.out 120 tests",
            "the known bug dim-order 2 tests",
            f"crash in {HOSTILE} 1 test",
            "Other failures",
        ]
    )
    expect(page.locator("#failures pre")).to_have_text([*["It is wrong."] * 3, "assert 1 == 2"])
    page.get_by_text("More with this cause").first.click()
    page.locator("#failures a[href='#test=cat119']").click()
    expect(page.locator("#tests tr[aria-expanded=true]")).to_contain_text("cat119")
