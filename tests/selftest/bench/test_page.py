"""bench.html in a real browser, used as a person uses it, on made-up counts."""

import itertools
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from harness import bench, record
from harness.run import OpCount
from tests.support.nights import HOSTILE, result

PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
AXES = {"channels": range(4, 18), "kernel": range(1, 14), "kind": ("plain", HOSTILE)}
WRONG, FELL_BACK = 0, 9
# Factors on the count of cmsis-nn, by channels, kernel and kind.
CHANGES = {
    (7, 4, HOSTILE): 1.5,
    (4, 1, "plain"): 0.9,
    (8, 1, "plain"): WRONG,
    (9, 2, "plain"): 1.00015,
}


def grid(changes, axes=AXES, name=HOSTILE, flows=("float", "cmsis-nn")):
    """Eleven channels are a cliff on both sides."""
    for flow, *values in itertools.product(flows, *axes.values()):
        point = dict(zip(axes, values, strict=True))
        work = point.get("channels", 9) * point.get("kernel", 1)
        factor = 20 if flow == "float" else changes.get(tuple(values), 1)
        count = round((1000 + 1000 * work) * factor * (1.15 if values[0] == 11 else 1))
        operators = (OpCount(0, "conv", count, "portable" if factor >= FELL_BACK else flow),)
        m = bench.Measurement(
            *(name, "", flow, "qemu-m33", "instructions"),
            "fallback" if factor == FELL_BACK else "ok",
            operators=operators,
            working_engines=(operators[0].engine,),
            grid=name,
            point=point,
            work=work,
            work_unit="MAC",
        )
        if count:
            yield replace(m, result=replace(result(flow=flow), count=count, operators=operators))
        else:
            wrong = result(flow=flow, status="failed", matched=False, count=None, operators=())
            wrong = replace(m, status="mismatch", reason=HOSTILE, operators=(), result=wrong)
            yield replace(wrong, working_engines=())


def written(folder, new, old=None):
    """Returns the page's path, and what the command would end with."""
    new, against, verdict = list(new), None, ""
    if old:
        old = bench.as_results(list(old))
        entries = bench.judge_against(old, bench.as_results(new))
        run = replace(record.new_run("qemu-m33", project=folder), exit_status=0, finished="now")
        review = record.Review(run, tuple(entries), HOSTILE, failed_before=record.failed_tests(old))
        against = bench.Against(HOSTILE, old, entries, ["Unfair."], review)
        verdict = bench.verdict_against(review, new)
    bench.write_results(new, folder, against)
    return folder / "bench.html", verdict


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    return written(tmp_path_factory.mktemp("page"), grid(CHANGES), grid({}))


def selected(page):
    return page.locator("td[aria-selected=true]")


def curves(page, path, number=0):
    return page.locator(".js-plotly-plot").nth(number).evaluate(f"plot => plot.{path}")


def test_the_verdict_leads_to_the_worst_point_and_its_link_survives_a_reload(open_page, comparison):
    path, verdict = comparison
    page = open_page(path)
    expect(page.locator("h1")).to_have_text(verdict.splitlines()[-1])
    expect(page.locator("header")).to_contain_text("364 points in 2 flows")
    expect(page.locator("p.card")).to_have_text("Unfair.")
    assert verdict.splitlines()[-1].startswith("Verdict: worse") and page.title() != "1"
    failure, worst, best, cliff = page.locator("#headlines li").all()
    expect(failure).to_contain_text("channels=8, kernel=1, kind=plain: newly fails")
    expect(best).to_contain_text("-10.00%, from 5,000 to 4,500")
    expect(cliff).to_contain_text("new cliff")
    expect(worst).to_be_in_viewport()

    worst.get_by_role("link").click()
    expect(selected(page)).to_be_focused()
    page.get_by_label("Show", exact=True).select_option(label="instructions")
    page.get_by_role("button", name="Copy link").click()
    assert page.evaluate("navigator.clipboard.readText()") == page.url
    page.reload()
    expect(selected(page)).to_have_text("43,500")
    expect(selected(page)).to_be_in_viewport()
    expect(page.locator("figcaption").first).to_contain_text(f"instructions, at kind={HOSTILE}")
    expect(page.locator("#point")).to_contain_text("Was 29,000: +50%")
    assert curves(page, "data.length") == 13 + 1, "a curve for each kernel, and the cliffs"
    assert curves(page, "data[3].y[3]") == 43_500
    assert len(set(curves(page, "data.map(line => line.line.color)"))) == 14
    assert "log scale" in curves(page, "layout.yaxis.title.text")
    page.go_back()
    expect(selected(page)).to_have_text("+50%")
    assert page.locator("td.new-cliff").all_inner_texts() == ["+50%"]
    assert page.locator("td.old-cliff").count() > 13 and not page.locator("td.cliff").count()

    page.get_by_label("at kind", exact=True).select_option(label="plain")
    expect(page.get_by_label("at kind", exact=True)).to_be_focused()
    expect(selected(page)).to_have_text("=")
    page.goto(f"{path.as_uri()}#grid=gone&at.channels=99&along=no&show=%")
    expect(selected(page)).to_contain_text("WRONG OUTPUT")


def test_the_keyboard_and_the_pointer_reach_every_cell(open_page, tmp_path):
    axes = {"channels": range(8, 14), "kernel": (1, 3, 5)}
    page = open_page(written(tmp_path, grid({(12, 3): FELL_BACK}, axes, "conv"))[0])
    tooltip = page.get_by_role("tooltip")
    for cell in page.locator("td.cliff, td.lesser-cliff").all():
        cell.hover()
        expect(tooltip).to_contain_text("Cliff: ")
        expect(tooltip).to_be_in_viewport(ratio=1)
    expect(page.locator("#headlines li").last).to_contain_text("runs on portable kernels")
    marker = page.locator(".js-plotly-plot").last.locator(".point").nth(10)
    marker.scroll_into_view_if_needed()
    marker.hover(force=True)
    expect(tooltip).to_contain_text("channels=12, kernel=3 in cmsis-nn\n333,000 instructions")

    page.get_by_label("and", exact=True).focus()
    for key in ("Tab", "Tab", "Home", "PageUp", "ArrowDown", "End", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect(selected(page)).to_be_focused()
    expect(selected(page)).to_have_text("9,250fell back")
    assert "flow=cmsis-nn&at.channels=12&at.kernel=3" in page.url
    row = page.locator("#counts tr", has_text="channels=12, kernel=3").last
    expect(row).to_contain_text("333,000")
    # One scale serves both flows, so the cheaper cell is the paler one, in whichever flow.
    shares = page.locator(".heat td").evaluate_all(
        """cells => cells.map(cell => [
            parseInt(cell.firstChild.data.replace(",", "")),
            parseInt(cell.style.backgroundColor.match(/\\d+%/))])"""
    )
    by_cost = [share for _, share in sorted(shares)]
    assert by_cost == sorted(by_cost) and by_cost[0] < by_cost[-1]
    assert curves(page, "layout.xaxis.tickvals") == [8, 9, 10, 11, 12, 13]


def test_a_phone_shows_the_numbers_of_several_grids(open_page, tmp_path):
    words = {"function": ("relu", "tanh", "hardswish")}
    large = {"channels": range(1, 61), "kernel": range(1, 6)}

    def both(of_words):
        yield from grid({}, large, "conv", ["cmsis-nn"])
        yield from grid(of_words, words, "activation", ["cmsis-nn"])

    page = open_page(written(tmp_path, both({("tanh",): 1.0002}), both({}))[0], **PHONE)
    expect(page.locator("h1")).to_contain_text("Verdict: within the threshold")
    assert page.locator(".heat td").all_inner_texts() == ["=", "+0.02%", "="]
    low, high = curves(page, "layout.yaxis.range")
    assert low < -0.05 and high > 0.05, "a tiny move does not fill the plot"
    page.get_by_label("Grid", exact=True).select_option(label="conv")
    page.get_by_label("Show", exact=True).select_option(label="instructions")
    page.locator(".heat td").last.tap()
    expect(selected(page)).to_have_text("301,000")
    expect(page.locator("#point h3")).to_have_text("channels=60, kernel=5")
    expect(page.locator("#point")).to_be_in_viewport(ratio=0.99)
    page.get_by_role("button", name="Show all 300").click()
    assert page.locator("#counts tbody tr").count() == 300
    page.get_by_label("as", exact=True).select_option(label="an overview")
    page.locator(".heat").scroll_into_view_if_needed()
    for corner in (page.locator(".heat td").first, page.locator(".heat td").last):
        expect(corner).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
