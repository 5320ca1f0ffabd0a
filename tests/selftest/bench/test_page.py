"""bench.html in a real browser, on made-up counts."""

import itertools
from dataclasses import replace

from playwright.sync_api import expect

from harness import bench
from harness.run import OpCount
from tests.support.nights import HOSTILE, result


def grid(changed):
    """`changed` has factors for some places of (channels, kernel)."""
    for flow, channels, kernel, kind in itertools.product(
        ("float", "cmsis-nn"), range(4, 9), (1, 3), ("plain", HOSTILE)
    ):
        work = channels * kernel * (2 if kind == HOSTILE else 1)
        count = round((1000 + 100 * work) * changed.get((channels, kernel), 1))
        m = bench.Measurement(
            *(HOSTILE, "", flow, "qemu-m33", "instructions", "ok"),
            operators=(OpCount(0, "conv", count, flow),),
            grid=HOSTILE,
            point={"channels": channels, "kernel": kernel, "kind": kind},
            work=work,
            work_unit="MAC",
        )
        if count:
            yield replace(m, result=replace(result(flow=flow), count=count, operators=m.operators))
        else:
            wrong = result(flow=flow, status="failed", matched=False, count=None, operators=())
            yield replace(m, status="mismatch", reason=HOSTILE, operators=(), result=wrong)


def test_the_page_maps_ratios_marks_cliffs_and_follows_its_controls(open_page, tmp_path):
    old, new = bench.as_results(list(grid({}))), list(grid({(7, 3): 1.5, (4, 1): 0.9, (8, 1): 0}))
    entries = bench.judge_against(old, bench.as_results(new))
    bench.write_results(new, tmp_path, bench.Against(HOSTILE, old, entries, ["Unfair."]))
    page = open_page(tmp_path / "bench.html")
    plots = page.locator(".js-plotly-plot")

    def drawn(plot, path):
        return plots.nth(plot).evaluate(f"plot => plot.{path}")

    expect(page.locator("h2")).to_have_text(HOSTILE)
    expect(page.locator("nav")).to_contain_text("4slower")
    expect(page.locator(".cliff").first).to_contain_text("channels=7 takes 37% longer than 8")
    expect(page.locator("p.card")).to_have_text("Unfair.")
    assert page.title() != "1"
    assert plots.count() == 3, "curves, and a heat map for each flow"
    assert drawn(1, "data[0].text") == [
        ["\u221210%", "=", "=", "=", ""],
        ["=", "=", "=", "+50%", "="],
    ]
    assert drawn(1, "data[1].text")[0][4] == "WRONG OUTPUT"
    assert drawn(1, "layout.shapes.map(box => [Math.round(box.x0), Math.round(box.y0)])") == [
        [3, 1]
    ]

    page.get_by_label("Show", exact=True).select_option(label="instructions")
    page.get_by_label("along", exact=True).select_option(label="kernel")
    page.get_by_label("and", exact=True).select_option(label="nothing")
    page.get_by_label("at channels", exact=True).select_option(label="7")
    page.get_by_label("at kind", exact=True).select_option(index=1)
    assert drawn(0, "data.map(line => [line.name, line.x, line.y])") == [
        ["float", [1, 3], [2400, 7800]],
        ["cmsis-nn", [1, 3], [2400, 7800]],
        ["cliff", [3, 3], [7800, 7800]],
    ]
