"""Nights without a baseline answer for the results of the last whole one."""

import math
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
    recent_baseline,
    with_names,
)
from tests.support.nights import record, result

A, B = result("a.py::test"), result("b.py::test")
THREE = with_names([replace(A, test="c.py::test", label=label) for label in "xyz"])
ALL = [A, B, *THREE]


@pytest.fixture
def night(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def troubles(*results, paths=(".",), board="qemu-m33", arguments="--require-board"):
        run = new_run(board, project=Path(), arguments=arguments)
        run = replace(run, gated_on_history=True, selection=Selection(paths))
        with History("hil-results", write=True) as history:
            baseline = recent_baseline(history, run)
            history.add(run := history.save_run(run), baseline.judge(results))
            return ", ".join(finish_run(history, run, 0, baseline).troubles())

    assert troubles(*ALL) == ""
    return troubles


@pytest.mark.parametrize(
    ("left", "first", "later"),
    [
        ([A], "4 results vanished", ""),
        ([A, Result(B.test, "skipped"), *THREE], "1 result vanished", ""),
        (
            [A, replace(B, status="expected to fail", matched=False), *THREE],
            "1 result vanished",
            "",
        ),
        ([A, B, replace(THREE[0], status="skipped")], "2 results vanished", ""),
        ([A, B, *THREE[:2]], "1 result vanished", ""),
        (
            [A, Result(B.test, "unsupported"), *THREE],
            "1 test no longer supported",
            "1 result vanished",
        ),
    ],
)
def test_a_loss_is_red_every_night_until_it_is_accepted(night, left, first, later):
    assert night(*left) == first
    assert night(*left) == (later or first)
    assert main(["compare"]) == 1
    assert main(["baseline", "--prune"]) == 0
    assert night(*left) == night(*ALL) == ""
    assert night(*left) == first, "what has come back can be lost again"


def test_a_night_that_was_partial_or_met_a_dead_board_hides_no_loss(night):
    assert night(A, paths=("a.py",)) == ""
    assert "3 bench faults" in night(*(Result(each.test, "bench fault") for each in ALL[:3]))
    assert night(A, *THREE) == "1 result vanished"


def test_a_new_result_of_a_red_night_is_missed_too(night):
    assert night(*ALL, result("new.py::test"), Result("d.py::test", "failed")) == "1 failure"
    assert night(*ALL) == "1 result vanished"


def test_experiments_by_day_and_other_boards_are_not_missed(night):
    night(*ALL, result("scratch.py::test"), arguments="--gate-history")
    assert night(A, board="native") == night(*ALL) == ""


def test_what_went_under_an_earlier_release_is_not_missed(night):
    earlier = {"arguments": "--require-board", "gated_on_history": True, "board": "native"}
    record("hil-results", ALL, [A, B], selection=Selection(("a.py", "b.py")), **earlier)
    assert night(A, board="native") == "1 result vanished"


def test_a_plain_run_keeps_the_exit_status_of_pytest(night):
    run = replace(new_run("qemu-m33", project=Path()), cut_short=True)
    with History("hil-results", write=True) as history:
        history.add(
            run := history.save_run(run), [Entry(replace(A, metrics={"accuracy": math.nan}))]
        )
        assert finish_run(history, run, 0).run.exit_status == 0
