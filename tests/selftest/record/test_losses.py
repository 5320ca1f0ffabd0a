"""Nights without a baseline answer for the results and the figures of earlier ones."""

import math
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from harness.cli import main
from harness.record import (
    Entry,
    History,
    Result,
    Selection,
    finish_run,
    new_run,
    read_baseline,
    standing_baseline,
    with_names,
)
from tests.support.nights import EMULATOR, record, result

A, B = result("a.py::test"), result("b.py::test")
THREE = with_names([replace(A, test="c.py::test", label=label) for label in "xyz"])
ALL = [A, B, *THREE]


@pytest.fixture
def night(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def troubles(*results, paths=(".",), board="qemu-m33", **changes):
        usual = {"is_night": True, "setup": "--board=left", "selection": Selection(paths)}
        run = replace(new_run(board, project=Path()), gated_on_history=True, **usual | changes)
        with History("hil-results", write=True) as history:
            baseline = standing_baseline(history, run)
            history.add(run := history.save_run(run), baseline.judge(results))
            return ", ".join(finish_run(history, run, 0, baseline).troubles())

    assert troubles(*ALL) == ""
    return troubles


@pytest.mark.parametrize(
    ("left", "troubles"),
    [
        ([A], "4 results vanished"),
        ([A, Result(B.test, "skipped"), *THREE], "1 result vanished"),
        ([A, replace(B, status="expected to fail", matched=False), *THREE], "1 result vanished"),
        ([A, B, replace(THREE[0], status="skipped")], "2 results vanished"),
        ([A, B, *THREE[:2]], "1 result vanished"),
        ([A, Result(B.test, "unsupported"), *THREE], "1 test no longer supported"),
    ],
)
def test_a_loss_is_red_every_night_until_it_is_accepted(night, left, troubles):
    assert night(*left) == night(*left) == troubles
    assert main(["compare"]) == 1
    assert main(["baseline", "--prune"]) == 0
    assert night(*left) == night(*ALL) == ""
    assert night(*left) == troubles, "what has come back can be lost again"


def worse(result, by=1.2):
    return replace(result, count=round(result.count * by))


@pytest.mark.parametrize(
    ("changed", "troubles"),
    [
        (worse(A), "1 regression"),
        (replace(A, memory={"planned": 50_000}), "1 regression"),
        (replace(A, error=2.0), "1 regression"),
        (replace(A, delegated=()), "1 regression"),
        (replace(worse(A, 0.5), error=2.0), "1 regression"),
        (replace(worse(A), status="expected to fail"), "1 regression"),
        (replace(A, conditions=EMULATOR._replace(clock_hz=1)), "1 result not compared"),
    ],
)
def test_worse_is_red_until_it_is_gone_or_the_advice_is_taken(night, capsys, changed, troubles):
    assert [night(changed, *ALL[1:]) for _ in range(3)] == [troubles] * 3
    assert night(*ALL) == ""
    assert night(changed, *ALL[1:]) == troubles
    assert main(["compare"]) == 1
    (advised,) = re.findall("`et-hil (.*)`", capsys.readouterr().out)
    assert night(changed, *ALL[1:]) == troubles
    assert main(shlex.split(advised)) == 0
    assert night(changed, *ALL[1:]) == night(changed, *ALL[1:]) == ""


def test_small_steps_add_up_though_another_figure_improves(night):
    def step(n):
        return replace(worse(A, 1 + 0.004 * n), memory={"planned": 40_000 - 2000 * n})

    assert [night(step(n), *ALL[1:]) for n in range(1, 5)] == ["", "", *["1 regression"] * 2]


def test_an_improvement_and_a_new_figure_are_held(night):
    better = replace(worse(A, 0.5), metrics={"accuracy": 0.9})
    assert night(better, *ALL[1:]) == ""
    assert night(replace(better, count=A.count), *ALL[1:]) == "1 regression"
    assert night(replace(better, metrics={"accuracy": 0.5}), *ALL[1:]) == "1 regression"


def test_nothing_that_comes_between_two_nights_ends_a_regression(night):
    slow = [worse(A), B, *THREE[:2], worse(THREE[2])]
    assert night(*slow) == "2 regressions"
    for _ in range(9):
        night(Result(A.test, "failed"), B, replace(THREE[0], status="failed", suffix=""))
    night(B, *THREE[:2])
    night(Result(A.test, "unsupported"), *slow[1:4])
    elsewhere = [replace(each, conditions=EMULATOR._replace(placement="flash")) for each in slow]
    assert night(*elsewhere, setup="--weights=flash") == night(*elsewhere, setup="--weights=flash")
    record("hil-results", slow, first_day=999)
    assert main(["baseline"]) == 0
    record("new machine", slow, first_day=9999, is_night=True, setup="--board=left")
    assert main(["merge", "new machine"]) == 0
    assert night(*slow) == "2 regressions"


def test_one_test_is_accepted_alone_and_a_merge_carries_that(night):
    slow = [worse(A), worse(B), *THREE]
    assert night(*slow) == "2 regressions"
    assert main(["merge", "hil-results", "--results", "copy"]) == 0
    assert main(["baseline", "--test", "a.py", "--results", "copy"]) == 0
    assert main(["merge", "copy"]) == 0
    assert night(*slow) == "1 regression"


def test_pruning_keeps_the_tests_that_the_command_line_left_out(night):
    assert main(["baseline"]) == 0
    assert night(A, paths=("a.py",)) == ""
    assert main(["baseline", "--prune"]) == 0
    assert len(read_baseline("baseline.toml").tests) == len(ALL)


def test_a_night_that_was_partial_or_met_a_dead_board_hides_no_loss(night):
    assert night(A, paths=("a.py",)) == ""
    assert "3 bench faults" in night(*(Result(each.test, "bench fault") for each in ALL[:3]))
    assert night(A, *THREE) == "1 result vanished"


def test_a_new_result_of_a_red_night_is_missed_too(night):
    assert night(*ALL, result("new.py::test"), Result("d.py::test", "failed")) == "1 failure"
    assert night(*ALL) == "1 result vanished"


def test_experiments_by_day_and_other_boards_are_not_missed(night):
    night(*ALL, result("scratch.py::test"), is_night=False)
    assert night(A, board="native") == night(*ALL) == ""


def test_what_went_under_an_earlier_release_is_not_missed(night):
    earlier = {"is_night": True, "gated_on_history": True, "board": "native"}
    record("hil-results", ALL, [A, B], selection=Selection(("a.py", "b.py")), **earlier)
    assert night(A, board="native") == "1 result vanished"


def test_a_plain_run_keeps_the_exit_status_of_pytest(night):
    run = replace(new_run("qemu-m33", project=Path()), cut_short=True)
    with History("hil-results", write=True) as history:
        history.add(
            run := history.save_run(run), [Entry(replace(A, metrics={"accuracy": math.nan}))]
        )
        assert finish_run(history, run, 0).run.exit_status == 0
