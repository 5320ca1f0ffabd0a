import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import pytest

from harness.cli import main
from harness.record import Origin, Result, read_baseline
from tests.support.nights import HOSTILE, SILICON, record, result

RESULTS = "hil-results"


@pytest.fixture
def et_hil(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(list(arguments)) == status
        return "".join(capsys.readouterr())

    return run


def counts():
    return {name: each.count for name, each in read_baseline("baseline.toml").tests.items()}


def test_a_baseline_is_written_whole_or_for_chosen_tests_and_keeps_its_thresholds(et_hil):
    record(RESULTS, [result("t[a]"), result("t[b]"), result("gone"), result("breaks")])
    record(RESULTS, [result("t[a]", 1, 1), result("t[b]", 2, 2), Result("breaks", "failed")])
    et_hil("baseline", "--run", "1")
    file = Path("baseline.toml")
    file.write_text(file.read_text().replace('"t[a]"]', '"t[a]"]\nthresholds.error = 3'))

    et_hil("baseline", "--test", "t[a]")
    assert counts() == {"breaks": 10**6, "gone": 10**6, "t[a]": 2, "t[b]": 10**6}
    assert "kept (--prune drops them): 1" in et_hil("baseline")
    et_hil("baseline", "--prune")
    assert counts() == {"breaks": 10**6, "t[a]": 2, "t[b]": 4}
    assert read_baseline(file).tests["t[a]"].thresholds == {"error": 3}


def test_a_baseline_is_not_replaced_by_nothing_or_by_another_board(et_hil):
    record(RESULTS, [result()])
    et_hil("baseline")
    before = Path("baseline.toml").read_bytes()
    assert "matches 'typo'" in et_hil("baseline", "--test", "typo", status=2)
    record(RESULTS, [result("other")], finished="", exit_status=None)
    assert "did not finish" in et_hil("baseline", "--prune", status=2)
    record(RESULTS, [Result("test", "bench fault")])
    assert "No test passed" in et_hil("baseline", status=2)
    record(RESULTS, [result(conditions=SILICON)], board="rt700")
    assert "is for qemu-m33" in et_hil("baseline", status=2)
    assert Path("baseline.toml").read_bytes() == before


def test_a_benchmark_in_between_is_not_taken_for_a_run_of_the_tests(et_hil):
    record(RESULTS, [result("t")])
    record(RESULTS, [result("et-hil bench::b")], is_benchmark=True)
    et_hil("baseline")
    assert list(counts()) == ["t"]
    et_hil("baseline", "--run", "2", "--prune")
    assert list(counts()) == ["et-hil bench::b", "t"]
    record(RESULTS, [result("t")])
    assert "Against run 1" in et_hil("compare", "previous")


def test_compare_lists_every_kind_of_change_regressions_first(et_hil):
    record(RESULTS, [result(name) for name in ("slow", "fast", "gone", "same", "broken")])
    broken = Result("broken", "failed", message="HardFault in conv")
    record(
        RESULTS, [result("fast", 1), result("slow", 900_000), result("new"), result("same"), broken]
    )
    lines = et_hil("compare", "previous", status=1).splitlines()
    assert lines[1].endswith(
        "1 newly fails, 1 regressed, 1 improved, 1 unchanged, 1 new, 1 vanished"
    )
    assert lines[5:10] == [
        "Slower (1):",
        "  slow",
        "      latency +10%: 1,000,000 -> 1,100,000 instructions (limit 1.00%)",
        "      operator cortex_m::quantized_conv2d.out in conv: +12%, 800,000 -> 900,000",
        "      differs in commit: c000eeeeee -> c001eeeeee",
    ]
    for title, name in {"Newly fails": "broken", "Faster": "fast", "Vanished": "gone"}.items():
        assert lines[lines.index(f"{title} (1):") + 1] == f"  {name}"
    assert "5 unchanged" in et_hil("compare", "1", "1")
    et_hil("baseline", "--run", "1")
    assert "1 regressed" in et_hil("compare", "--baseline", "baseline.toml", status=1)


@pytest.mark.parametrize("runs", [("1", "2"), ()])
def test_compare_says_which_tests_turned_and_that_executorch_is_edited(et_hil, runs):
    edited = Origin(versions={"executorch_edits": "1 file (exir/pass_base.py)"})
    record(RESULTS, [Result("mended", "failed"), result("broken"), Result("still", "failed")])
    broken = Result("broken", "failed", origin=edited)
    record(RESULTS, [result("mended"), broken, Result("still", "failed")])
    output = et_hil("compare", *runs, status=1)
    assert ": 1 newly fails, 1 newly passes\n" in output and "Not compared" not in output
    for title, name in {
        "Newly fails": "broken",
        "Newly passes": "mended",
        "Failed": "still",
    }.items():
        assert f"{title} (1):\n  {name}\n" in output
    assert "differs in executorch_edits: none -> 1 file" in output
    assert "package is edited, in 1 file (exir/pass_base.py)." in output


def test_compare_lists_each_change_of_a_result_in_its_own_category(et_hil):
    record(RESULTS, [result("t", kernels={"relu": 400, "add": 900})])
    own = replace(result().origin, versions={"own_sources": "relu.cpp"})
    changes = {"memory": {"planned": 20_000}, "error": 1.0, "delegated": (), "origin": own}
    record(RESULTS, [result("t", 900_000, kernels={"relu": 1200, "add": 900}, **changes)])
    sections = dict(re.findall(r"^(\w.*) \(1\):\n  t\n +(.*)", et_hil("compare", status=1), re.M))
    assert {title: text.split()[0] for title, text in sections.items()} == {
        "Slower": "latency",
        "Less accurate": "largest",
        "No longer accelerated": "no",
        "Smaller": "planned",
    }
    grown = re.findall("kernel .*", et_hil("compare", status=1))
    assert grown == ["kernel relu: its code grew, +200%, 400 -> 1,200 bytes of flash"]


def test_compare_says_why_two_boards_do_not_compare(et_hil):
    record(RESULTS, [result()])
    record(RESULTS, [result(conditions=SILICON)], board="rt700")
    output = et_hil("compare", "1", "2", status=1)
    assert "nothing could be compared" in output
    assert "the board was 'qemu-m33' and is now 'rt700'" in output


def test_markdown_fits_a_pull_request_and_holds_no_markup_of_a_tests(et_hil):
    names = [f"{HOSTILE}{number}" for number in range(400)]
    record(RESULTS, [result(name) for name in names], [result(name, 900_000) for name in names])
    output = et_hil("compare", "--markdown", status=1)
    assert output.startswith("### qemu-m33: 400 regressions")
    assert "more tests." in output
    assert len(output) < 65_536
    assert "<img" not in output


def test_history_shows_the_first_night_of_a_step_and_a_drift(et_hil):
    def night(n):
        return [result("steps", 800_000 + 50_000 * (n >= 6)), result("drifts", 800_000 + 2000 * n)]

    record(RESULTS, *map(night, range(12)))
    output = et_hil("history")
    assert "steps on qemu-m33: step of +5.00% first in run 7 (2026-01-07" in output
    assert "drifts on qemu-m33: drift of +2.20% since run 2" in output
    assert "drifts on" not in et_hil("history", "--test", "steps")


def test_csv_holds_no_formula_and_no_invalid_count(et_hil):
    record(RESULTS, [result(HOSTILE, count=None)])
    [row] = csv.DictReader(io.StringIO(et_hil("history", "--run", "latest", "--csv")))
    assert (row["test"], row["count"], row["unit"]) == (f"'{HOSTILE}", "invalid", "instructions")


def test_merge_checks_every_source_before_it_writes(et_hil):
    record("one", [result()])
    record("two", [result()], [result()])
    assert "typo" in et_hil("merge", "one", "typo", status=2)
    assert not Path(RESULTS).exists()
    assert "Added 2 runs, 2 results" in et_hil("merge", "one", "two/results.sqlite")
    assert len(et_hil("history").splitlines()) == 4


def test_a_report_replaces_only_a_report_that_nobody_has_edited(et_hil):
    record(RESULTS, [result()])
    Path("index.html").write_text("mine")
    for file in (f"{RESULTS}/results.sqlite", "index.html"):
        assert "Nothing was replaced" in et_hil("report", "--out", file, status=2)
    assert Path("index.html").read_text() == "mine"
    et_hil("report")
    record(RESULTS, [result()])
    assert ".orig" not in et_hil("report")
    Path(RESULTS, "report.html").write_text("edited")
    assert "is now hil-results/report.html.orig" in et_hil("report")
    assert Path(RESULTS, "report.html.orig").read_text() == "edited"


def test_the_doctor_refuses_a_file_of_the_users_before_it_begins(et_hil):
    Path("notes.txt").write_text("mine")
    said = et_hil("doctor", "--board", "native", "--out", "notes.txt", status=2)
    assert said.startswith("et-hil: ") and Path("notes.txt").read_text() == "mine"
