import math
import shlex

import pytest
from playwright.sync_api import expect

from harness.record import History, Result, baseline_of
from harness.run import OpCount
from tests.support.labs import faulty_lab
from tests.support.nights import HOSTILE, SOFTMAX, record, result, write_report
from tests.support.projects import ET_HIL, PYTEST, run


@pytest.fixture
def open_report(open_page, tmp_path):
    def open_it(folder, **device):
        path = tmp_path / "report.html"
        with History(folder) as history:
            write_report(path, history, history.find())
        return open_page(path, **device)

    return open_it


@pytest.fixture(scope="module")
def bad_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    usual = [result("m.py::net[float]", 9_800_000, flow="float"), result("m.py::net[cmsis-nn]")]
    last = record(folder, *[[*usual, result("slow"), result("wrong"), result("gone")]] * 6)
    with History(folder) as history:
        baseline = baseline_of(history, last)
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
        "Not a good run: 1 regression, 1 failure, 2 bench faults, 1 result vanished"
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


def shown_names(page):
    return page.locator("#tests tr[data-test]:visible > td > .name")


def reloaded(page):
    page.reload()
    page.wait_for_selector("body[data-ready]")


def test_filters_order_and_the_open_test_survive_a_reload(open_report, bad_night):
    page = open_report(bad_night)
    page.locator(".tile", has_text="passed").click()
    page.fill("#search", "m.py*net")
    page.locator("#tests th", has_text="Count").click()
    page.locator("#tests tr[data-test]:visible").first.press("Space")
    reloaded(page)
    expect(shown_names(page)).to_have_text(["m.py::net[cmsis-nn]", "m.py::net[float]"])
    expect(page.locator("#verdict")).to_have_value("passed")
    expect(page.locator("#tests .detail .js-plotly-plot").first).to_be_in_viewport()

    page.locator("#regressions .link").click()
    reloaded(page)
    expect(page.locator("#tests [aria-expanded=true] .name")).to_have_text("slow")


def test_back_the_keyboard_and_the_measure_follow_links_and_a_dead_one_says_so(
    open_report, bad_night
):
    page = open_report(bad_night)
    tile = page.locator(".tile", has_text="bench faults")
    tile.press("Enter")
    expect(page.locator("#tests")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#search")).to_be_focused()
    page.go_back()
    expect(tile).to_be_focused()
    expect(tile).to_be_in_viewport()
    expect(shown_names(page)).to_have_count(6)

    page.locator("#regressions .link").press("Enter")
    expect(page.locator("#tests [aria-expanded=true]")).to_be_focused()
    page.go_back()
    expect(page.locator("#tests .detail")).to_have_count(0)
    expect(page.locator("#regressions .link")).to_be_in_viewport()

    page.locator("#regressions").get_by_role("button", name="memory").click()
    page.locator("#regressions .link").click()
    pressed = page.locator("#tests .detail [aria-pressed=true]")
    expect(pressed).to_have_text("memory")
    page.locator("#tests .detail").get_by_role("button", name="method pool").click()
    assert page.url.endswith("#test=slow&measure=method+pool")
    expect(page.locator("#notice")).to_be_hidden()

    page.evaluate("location.hash = 'test=<b>gone'")
    expect(page.locator("#notice")).to_have_text("This run has no result named <b>gone.")
    expect(page.locator("#notice")).to_be_in_viewport()


def test_charts_keep_labels_apart_and_what_is_unchanged_together(open_report, tmp_path):
    snr = {"float_snr_db": 42.6242035509047}
    record(tmp_path, *([result("a", metrics=snr), result("absent", n)] for n in (1, 1, 9**6, 9**6)))
    record(tmp_path, [result("a", 2_000_000, metrics=snr), Result("b", "bench fault")])
    page = open_report(tmp_path)
    trend = page.locator("#regressions .js-plotly-plot").first
    below, above = (each.bounding_box() for each in trend.locator(".shape-label-text").all())
    assert above["y"] + above["height"] <= below["y"] + 1

    page.locator("#regressions").get_by_role("button", name="SNR against float").click()
    assert trend.evaluate("plot => plot.layout.shapes[0].y0") == plotted(trend, "y")[0][-1]
    expect(page.locator(".tile", has_text="bench fault")).to_have_text("1bench fault")
    page.locator("#trends tr", has_text="absent").click()
    counts = plotted(page.locator("#trends .js-plotly-plot").first, "y")
    assert counts == [[200_001, 200_001, 731_441, 731_441]]


def test_header_tiles_strip_and_table_agree(open_report, tmp_path):
    record(tmp_path, [result("a"), result("b")], [result("a", 900_000), result("b", 1)])
    page = open_report(tmp_path)
    expect(page.locator("h1")).to_have_text("Not a good run: 1 regression")
    expect(page.locator(".strip i")).to_have_class(["good", "bad"])
    for label, names in {"regressed": "a", "passed": "b", "improved": "b", "skipped": ""}.items():
        tile = page.locator(".tile", has_text=label)
        expect(tile.locator("b")).to_have_text(str(len(names)))
        tile.click()
        expect(shown_names(page)).to_have_text(list(names))


def test_every_operator_can_be_found_and_sorting_starts_at_the_top(open_report, tmp_path):
    operators = tuple(
        OpCount(n, "aten::add.out", 40 - n, "portable", f"blocks.{n}") for n in range(40)
    )
    deep = {"operators": operators}
    record(tmp_path, [result("deep", **deep), *(result(f"t{n}") for n in range(60))])
    page = open_report(tmp_path)
    box = page.locator("#tests > .scroll")
    assert box.evaluate("box => { box.scrollTop = 500; return box.scrollTop }") == 500
    page.locator("#tests th", has_text="Count").click()
    assert box.evaluate("box => box.scrollTop") == 0
    page.fill("#search", "blocks.39")
    shown_names(page).click()
    expect(page.locator(".operators tbody tr")).to_have_count(40)
    expect(page.locator(".operators .found .name")).to_have_text("aten::add.out in blocks.39")


def test_trends_show_bad_nights_every_step_and_one_unit_or_pool_at_a_time(open_report, tmp_path):
    record(tmp_path, [result(error=0.5, error_unit="abs")], [Result(result().test, "failed")])
    record(tmp_path, [result(status="failed", matched=False, error=math.inf)])
    record(tmp_path, [], finished="", exit_status=None)
    record(tmp_path, *([result(conv=800_000 + 100_000 * (n // 2))] for n in range(12)))
    record(tmp_path, [result(conv=1_300_000, memory={"planned": 40_000, "method": 2_100})])
    page = open_report(tmp_path)
    trend = page.locator("#regressions .js-plotly-plot").first
    assert plotted(trend, "y")[0][-2:] == [2_000, 2_100]

    page.locator("#regressions").get_by_role("button", name="error", exact=True).click()
    assert plotted(trend, "y")[0][:4] == [None, None, None, 0]
    reasons = [text.partition("<br>")[0] for text in plotted(trend, "text")[1]]
    assert reasons == ["failed", "infinite error", "the run did not finish"]
    page.locator("#regressions").get_by_role("button", name="error in abs").click()
    assert plotted(trend, "y")[0][:4] == [0.5, None, None, None]

    page.locator("#regressions").get_by_role("button", name="count").click()
    expect(trend.locator(".annotation")).to_have_count(5)
    expect(trend.locator(".annotation").first).to_have_text("step +10.00%, 2026-01-07")


def test_accuracy_size_and_acceleration_are_shown_and_a_loss_of_snr_is_drawn(open_report, tmp_path):
    def night(snr):
        return [result(metrics={"float_snr_db": snr, "accuracy": 0.9, "program_bytes": 4096})]

    record(tmp_path, night(40), night(14))
    page = open_report(tmp_path)
    assert plotted(page.locator("#regressions .js-plotly-plot").first, "y") == [[40, 14]]
    expect(page.locator("#metrics td.number")).to_have_text(["14 dB", "0.9", "4,096 bytes"])
    cells = ["aten::_softmax", "0 of 1", "aten::convolution", "1 of 1"]
    expect(page.locator("#acceleration td")).to_have_text(cells)


@pytest.mark.parametrize("width", [390, 768])
def test_it_reads_on_a_phone_and_in_the_dark(open_report, bad_night, width):
    screen = {"viewport": {"width": width, "height": 800}, "has_touch": True, "is_mobile": True}
    page = open_report(bad_night, color_scheme="dark", **screen)
    shown_names(page).last.click()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert all(name.bounding_box()["height"] < 20 for name in shown_names(page).all())
    for chart in page.locator(".js-plotly-plot .main-svg:visible").all():
        box = chart.bounding_box()
        assert 250 < box["width"] <= width - box["x"]
    colours = page.evaluate("(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))")
    paper, ink = (int(colour[4:].partition(",")[0]) for colour in colours)
    assert paper < 40 < 200 < ink

    bars = page.locator("#regressions .js-plotly-plot").last
    legend, area = page.locator("#regressions .legend").last.bounding_box(), bars.bounding_box()
    assert legend["y"] + legend["height"] <= area["y"] + 1
    bars.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    box, before = bars.locator(".nsewdrag").bounding_box(), page.evaluate("scrollY")
    touch = page.context.new_cdp_session(page)
    for kind, rise in (("touchStart", 0), ("touchMove", 40), ("touchMove", 120)):
        points = [{"x": box["x"] + 20, "y": box["y"] + 40 - rise}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.evaluate("new Promise(done => setTimeout(done, 200))")
    assert page.evaluate("scrollY") > before


def copied(page, title):
    page.locator(".command", has_text=title).first.get_by_role("button").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    return shlex.split(page.evaluate("navigator.clipboard.readText()"))


def test_a_regression_has_its_bisect_command_filled_in(open_report, tmp_path):
    where = {"project": "/my project", "repeat_arguments": ("--board=left", "--full")}
    record(tmp_path, [result()], [result(conv=900_000)], **where)
    assert copied(open_report(tmp_path), "Find the commit") == [
        *("et-hil", "bisect", "--repo", "/my project", "--good", "c000eeeeeeee"),
        *("--bad", "c001eeeeeeee", "--", "--board=left", "--full"),
        "/my project/test_a.py::test_net",
    ]


def test_the_replay_command_on_the_page_fails_again_on_the_labs_board(open_report, tmp_path):
    project = tmp_path / "my project"
    project.mkdir()
    (project / "test_it.py").write_text(
        "import torch\n"
        "def test(check_model): check_model(torch.nn.Sigmoid(), (torch.linspace(-2, 2, 12),))"
    )
    options = ["--lab", faulty_lab(project).name, "--board", "faulty", "-k", "test", "--tb=line"]
    assert run(*PYTEST, *options, "test_it.py", cwd=project)[0] == 1
    with History(project / "hil-results") as history:
        assert history.find().repeat_arguments == (
            *("--board=faulty", f"--lab={project / 'lab.toml'}", *PYTEST[-2:], "--tb=line"),
        )
    program, *arguments = copied(open_report(project / "hil-results"), "Replay")
    status, output = run(ET_HIL.with_name(program), *arguments, cwd=tmp_path)
    assert (status, "aten::sigmoid" in output) == (1, True), output


def test_names_and_logs_stay_text(open_report, tmp_path):
    operators = (OpCount(0, '<a href="x">k</a>', 800_000, "portable", "<b>m"), SOFTMAX)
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
        ([result()], {}, "A good run: 1 test passed"),
        ([Result("test", "skipped")], {}, "Not a good run: no test reached a board"),
        ([result(count=None)], {}, "Not a good run: 1 invalid count"),
        ([result()], {"finished": "", "exit_status": None}, "Not a good run: the run was killed"),
        ([result()], {"exit_status": 3}, "Not a good run: pytest ended with exit status 3"),
    ],
    ids=["good", "no board", "invalid count", "killed", "crashed"],
)
def test_only_a_good_night_is_called_one(tmp_path, night, ending, headline):
    last = record(tmp_path, night, **ending)
    with History(tmp_path) as history:
        write_report(tmp_path / "report.html", history, last)
    assert f"<h1>{headline}" in (tmp_path / "report.html").read_text()
