"""One verdict, whoever shows it. The nights are made up; test_recording.py has real ones."""

import math
import re
import shlex
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness.cli import main
from harness.record import (
    History,
    Origin,
    Result,
    Selection,
    baseline_of,
    junit_properties,
    review_of,
    summary_lines,
    with_names,
    write_baseline,
)
from tests.support.nights import EMULATOR, SILICON, record, result
from tests.support.projects import ET_HIL, environment

RESULTS = "hil-results"
A, B = "a.py::test", "b.py::test"
EVERYTHING = Selection(paths=(".",))
REWORDED = EMULATOR._replace(placement="pools in SRAM")


@pytest.fixture
def shown(tmp_path, monkeypatch, capsys):
    """The verdict, once it is certain that every command gives the same."""
    monkeypatch.chdir(tmp_path)

    def verdict(*options):
        status = main(["compare", *options])
        text = capsys.readouterr().out.splitlines()[-1].removesuffix(".")
        troubles = text.partition(": ")[2]
        assert status == bool(troubles) == main(["compare", "--markdown", *options])
        assert capsys.readouterr().out.startswith(f"### qemu-m33: {troubles or 'all is well'}\n")
        main(["report", *options])
        assert f">{text}" in Path(RESULTS, "report.html").read_text()
        return troubles

    return verdict


@pytest.fixture
def gated(shown):
    first = record(RESULTS, [result(A), result(B)])
    with History(RESULTS) as history:
        write_baseline("baseline.toml", baseline_of(history, first))

    def verdict(night, selection=EVERYTHING, **ending):
        record(RESULTS, night, selection=selection, **ending)
        return shown("--baseline", "baseline.toml")

    return verdict


@pytest.mark.parametrize(
    ("other", "troubles"),
    [
        (result(B), ""),
        (result(B, conv=1), ""),
        (result(B, conditions=REWORDED), "1 result not compared"),
        (result(B, count=None, origin=Origin(stand_in="NPU")), "1 result not compared"),
        (result(B, count=None), "1 invalid count"),
        (Result(B, "unsupported"), "1 test no longer supported"),
        (Result(B, "skipped"), "1 result not compared"),
        (result(B, status="expected to fail", matched=False), "1 result not compared"),
        (result(B, 900_000, status="expected to fail"), "1 regression"),
        (result(B, 900_000, status="skipped"), "1 regression"),
        (result("renamed.py::test"), "1 result vanished"),
        (Result(B, "bench fault"), "1 bench fault"),
    ],
)
def test_whatever_passed_in_the_baseline_is_accounted_for(gated, other, troubles):
    assert gated([result(A), other]) == troubles


@pytest.mark.parametrize(
    "selection",
    [
        Selection(("a.py",)),
        Selection((".",), ignored=("b.py",)),
        Selection((".",), ignored_patterns=("b*",)),
        Selection((".",), narrowed=True),
        Selection((".",), flows=("float",)),
    ],
)
def test_what_the_user_left_out_is_not_missed(gated, selection):
    assert gated([result(A)], selection) == ""


def test_a_night_that_compared_nothing_is_red(gated):
    assert gated([result("new.py::test")], Selection(("new.py",))) == "nothing was compared"
    Path("baseline.toml").write_text("version = 1\n[end]\n")
    assert gated([result(A)]) == "nothing was compared"


def test_a_run_that_was_killed_or_only_met_bench_faults_is_red(gated):
    assert "killed" in gated([result(A), result(B)], finished="", exit_status=None)
    faults = [Result(A, "bench fault"), Result(B, "bench fault")]
    assert gated(faults) == "no test reached a board, 2 bench faults"


def test_a_second_attempt_does_not_undo_a_wrong_answer(gated):
    assert gated([result(A), result(B, status="failed", matched=False), result(B)]) == "1 failure"
    with History(RESULTS) as history:
        assert list(baseline_of(history, history.find()).tests) == [A]


def test_pruning_accepts_what_is_gone_or_unsupported(gated, shown):
    assert gated([result("renamed.py::test"), Result(B, "unsupported")])
    main(["baseline", "--prune"])
    assert shown("--baseline", "baseline.toml") == ""


def test_a_stand_in_is_no_fault_where_no_count_is_expected(shown):
    record(RESULTS, [result(A, count=None, origin=Origin(stand_in="NPU"))])
    assert shown() == ""


def test_each_test_is_set_against_its_own_last_sound_result(shown):
    record(RESULTS, [result(A), result(B)], [Result(B, "failed")], [result(A)])
    record(RESULTS, [result(A), result(B, 1_300_000)])
    assert shown() == "1 regression"


def test_a_pass_with_caveats_is_never_a_plain_one(shown, capsys):
    weak = [result(A, warnings=("It is constant.",)), result(B, unchecked=("the lowering",))]
    run = record(RESULTS, [*weak, result("c.py::test")])
    with History(RESULTS) as history:
        table = "\n".join(line for line, _ in summary_lines(review_of(history, run)))
    assert table.count("passed, checked less") == 2 and "3 passed (2 checked less)" in table
    assert dict(junit_properties(weak[0]))["hil.checked_less"] == "It is constant."
    main(["report"])
    page = Path(RESULTS, "report.html").read_text()
    assert "3 tests passed, 2 checked less" in page and page.count(">passed, checked less<") == 3
    for command, words in (
        (["history"], "3 passed (2 checked less)"),
        (["history", "--test", "b.py"], "passed, checked less"),
        (["compare"], "not checked: the lowering"),
        (["compare", "--markdown"], "all is well (2 tests checked less)"),
    ):
        main(command)
        assert words in capsys.readouterr().out.replace("\\", "")


def test_a_baseline_that_was_accepted_leaves_no_regression_behind(shown):
    both = with_names([result(A), result(A)])
    first = record(RESULTS, [*both, result(B)])
    with History(RESULTS) as history:
        baseline = baseline_of(history, first)
    slower = [replace(each, count=2_000_000, status="regressed") for each in both]
    record(RESULTS, [*slower, result(B)], baseline=baseline)
    assert shown() == "2 regressions"
    main(["baseline"])
    assert shown("--baseline", "baseline.toml") == ""

    record(RESULTS, [*slower, result(B)], baseline=baseline, other_failures=1)
    assert shown("--baseline", "baseline.toml") == "pytest ended with exit status 1"


@pytest.mark.parametrize(
    ("before", "after", "troubles"),
    [
        (0.9, math.nan, "1 regression"),
        (0.9, -math.inf, "1 regression"),
        (math.inf, 80.0, "1 regression"),
        (0.9, math.inf, ""),
        (math.inf, math.inf, ""),
        (-math.inf, -math.inf, ""),
        (math.nan, 0.9, ""),
        (math.nan, math.nan, "1 result with a figure that is no number"),
    ],
)
def test_figures_that_are_not_finite_are_kept_and_judged(shown, before, after, troubles):
    record(RESULTS, [result(A, metrics={"accuracy": before}, error=math.inf)])
    assert main(["baseline"]) == 0
    record(RESULTS, [result(A, metrics={"accuracy": after}, error=math.inf)])
    assert shown("--baseline", "baseline.toml") == troubles


def test_growth_is_listed_and_changes_no_verdict(shown, capsys):
    def sized(test, program, **kernels):
        return result(test, metrics={"program_bytes": program}, kernels=kernels)

    record(RESULTS, [sized(A, 44_000, relu=900, add=0), sized(B, 100, add=0)])
    main(["baseline"])
    grown = sized(A, 1_042_000, clamp=30_000, add=0)
    record(RESULTS, [grown, sized(B, 100, add=0), sized("new.py::test", 757_760)])
    assert shown("--baseline", "baseline.toml") == ""
    main(["compare", "--baseline", "baseline.toml"])
    for text in (capsys.readouterr().out, Path(RESULTS, "report.html").read_text()):
        assert "1 changed, 1 unchanged, 1 new" in text and "1,042,000 bytes" in text
        assert (
            "kernel clamp: new, about 30,000 bytes of flash" in text
            and "relu: gone, about 900" in text
        )
        assert re.search(r"1,000,000 instructions, memory [^,]+, program 740(\.0)? KiB", text)


def test_markdown_has_the_test_under_test_and_advice_for_another_board_works(gated, capsys):
    elsewhere = [result(A, conditions=SILICON), result(B, conditions=SILICON)]
    record(RESULTS, elsewhere, board="rt700")
    main(["compare", "--baseline", "baseline.toml", "--markdown"])
    assert re.search(r"\| a\S*test and 1 more \| the board was", capsys.readouterr().out)
    main(["compare", "--baseline", "baseline.toml"])
    (advised,) = re.findall("`et-hil (.*)`", capsys.readouterr().out)
    assert main(shlex.split(advised)) == main(["compare", "--baseline", "baseline-rt700.toml"]) == 0


def test_a_clock_set_back_does_not_reverse_the_runs(shown):
    record(RESULTS, [result(A)], first_day=100)
    record(RESULTS, [result(A, 900_000)])
    assert shown() == "1 regression"
    assert main(["compare", "previous", "latest"]) == 1


def test_the_history_and_baseline_of_a_real_run_of_the_first_release_still_gate(shown):
    Path(RESULTS).mkdir()
    with closing(sqlite3.connect(Path(RESULTS, "results.sqlite"))) as database:
        database.executescript(Path(__file__).with_name("real_results_version_1.sql").read_text())
    options = "--baseline", str(Path(__file__).with_name("real_baseline_version_1.toml"))
    assert shown() == shown(*options) == ""

    with History(RESULTS) as history:
        small, large, *others = (entry.result for entry in history.entries(history.find()))
    added = replace(large, model="new", program_hash="0" * 64, count=10 * large.count)

    def night(*sweep):
        named = with_names([replace(each, label=each.model) for each in sweep])
        record(RESULTS, [*named, *others], first_day=1000)

    night(added, small, large)
    assert shown() == shown(*options) == ""
    night(added, small, replace(large, count=2 * large.count))
    assert shown() == shown(*options) == "1 regression"


def test_a_reader_that_leaves_early_changes_neither_verdict_nor_output(tmp_path):
    night = [result(f"test_{number}") for number in range(600)]
    record(tmp_path, night, [replace(each, count=2_000_000) for each in night])
    command = [ET_HIL, "compare", "--results", tmp_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)
