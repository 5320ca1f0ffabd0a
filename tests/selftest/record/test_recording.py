"""pytest in a user's project, on the native board."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from harness import Cause
from harness.cli import main
from harness.plugin._options import _worker_count
from harness.program import compile_model
from harness.record import History
from tests.support.labs import write_lab

# Programs come from files, which spares each of these runs the import of PyTorch.
PRELUDE = """
import dataclasses, os, signal
import numpy as np
import pytest
from harness import BenchFault, Unsupported
from harness.run import Board

def run(board, size=8):
    return board.run(f"{PROGRAMS}/{size}.pte", (np.ones(size, np.float32),), profile=True)
"""
EVERY_ENDING = """
def test_passes(board):
    run(board)
    run(board)

def test_fails(board):
    run(board)
    assert 1 == 2

@pytest.mark.xfail(reason="known")
def test_is_known_to_fail(board):
    assert 1 == 2

@pytest.mark.xfail(raises=Unsupported)
def test_is_unsupported(board):
    raise Unsupported("No kernel.")

@pytest.mark.skip
def test_is_skipped(board):
    pass

def test_loses_the_probe(board):
    raise BenchFault("The probe is gone.")

def test_has_nothing_to_do_with_us():
    pass
"""


class Project:
    def __init__(self, folder, programs):
        self.folder = folder
        self.results = folder / "hil-results"
        self._programs = programs

    def write(self, source):
        header = f"PROGRAMS = {str(self._programs)!r}{PRELUDE}"
        (self.folder / "test_it.py").write_text(header + textwrap.dedent(source))

    def run(self, *command, status):
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "200"}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, text=True, capture_output=True, timeout=900
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def pytest(self, *arguments, status=0):
        return self.run(sys.executable, "-m", "pytest", *arguments, status=status)

    def nightly(self, *arguments, status, workers=("-n0",)):
        program = Path(sys.executable).with_name("et-hil")
        return self.run(program, "nightly", "--", *workers, *arguments, status=status)

    def accept(self):
        arguments = ["--results", str(self.results), "--out", str(self.folder / "b.toml")]
        assert main(["baseline", *arguments]) == 0

    def recorded(self):
        with History(self.results) as history:
            entries = history.entries(history.find())
            return history.runs(), {result.name.split("::")[1]: result for result, _ in entries}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for size in (8, 800):
        program = compile_model(torch.nn.Sigmoid(), (torch.ones(size),))
        (folder / f"{size}.pte").write_bytes(program.pte)
    return folder


@pytest.fixture
def project(tmp_path, programs):
    return Project(tmp_path, programs)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_every_ending_is_recorded_tabulated_and_in_junit(project, workers):
    project.write(EVERY_ENDING)
    output = project.pytest("-n", workers, "--junitxml=junit.xml", status=1)

    [run], results = project.recorded()
    assert (run.board, run.exit_status) == ("native", 1)
    assert {name: result.status for name, result in results.items()} == {
        "test_passes": "passed",
        "test_passes #2": "passed",
        "test_fails": "failed",
        "test_is_known_to_fail": "expected to fail",
        "test_is_unsupported": "unsupported",
        "test_is_skipped": "skipped",
        "test_loses_the_probe": "bench fault",
    }
    passed = results["test_passes"]
    assert [operator.name for operator in passed.operators] == ["aten::sigmoid.out"]
    assert passed.origin.image_hash and passed.memory["planned"] >= 32
    assert "assert 1 == 2" in results["test_fails"].message

    assert re.search(
        r"test_passes +8\.pte \(x2\) +float +passed +not compared +[\d,]+ ns +\d", output
    )
    assert "Bench fault in 1 test: The probe is gone." in output
    assert (
        "1 passed, 1 failed, 1 expected to fail, 1 unsupported, 1 skipped, 1 bench fault" in output
    )
    assert re.search(r"Steps: 0 compiles, \d builds?, \d flash(es)?; 0 resends", output)

    suite = ElementTree.parse(project.folder / "junit.xml").find("testsuite")
    own, case = (
        {each.get("name"): each.get("value") for each in node.find("properties")}
        for node in (suite, suite.find("testcase[@name='test_passes']"))
    )
    assert (case["hil.count"], case["hil.unit"]) == (str(passed.count), "ns")
    assert own["hil.version.runtime"] == case["hil.version.runtime"] != ""
    assert own["hil.run"] == run.uid


REFUSED = """
from harness import ModelFailure
def test_second_model_is_refused(board):
    run(board)
    error = Unsupported("No kernel.").about("sort.pte", "float")
    raise error.because(kind="missing kernel", stage="build", operator="aten::sort.values")

def test_flow_has_a_bug(board):
    try:
        {}["planted"]
    except KeyError as error:
        raise ModelFailure("The flow failed.").because(culprit="flow") from error

@pytest.mark.xfail(raises=Unsupported)
def test_has_no_kernel(board):
    error = Unsupported("No kernel.").about("Sorter", "int8")
    raise error.because(kind="missing kernel", operator="aten::sort.values", layer="head")
"""


def test_what_was_refused_has_its_model_flow_and_cause_everywhere(project):
    project.write(REFUSED)
    output = project.pytest("--junitxml=junit.xml", status=1)

    assert re.search(r"refused +sort\.pte +float +failed +missing kernel: aten::sort", output)
    assert re.search(
        r"Sorter +int8 +unsupported +missing kernel: aten::sort.values in layer head", output
    )
    assert "0 passed, 2 failed (1 missing kernel, 1 bad request), 1 unsupported" in output
    assert '{}["planted"]' in output.partition("The cause")[2]
    results = project.recorded()[1]
    assert results["test_second_model_is_refused"].cause is None
    assert results["test_second_model_is_refused #2"].cause == Cause(
        "missing kernel", "executorch", "build", operator="aten::sort.values"
    )
    case = ElementTree.parse(project.folder / "junit.xml").find(".//*[@name='test_has_no_kernel']")
    properties = {each.get("name"): each.get("value") for each in case.find("properties")}
    assert properties["hil.model"] == "Sorter"
    assert properties["hil.cause.operator"] == "aten::sort.values"


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_baseline_fails_what_got_worse_and_lists_the_rest(project, workers):
    project.write("""
        @pytest.mark.parametrize("name", ["grows", "may_grow", "gone", "left_out"])
        def test(board, name):
            run(board)
    """)
    project.pytest()
    project.accept()
    project.write("""
        allowed = pytest.param("may_grow", marks=pytest.mark.thresholds(memory=1000))

        @pytest.mark.parametrize("name", ["grows", allowed, "new", "left_out"])
        def test(board, name):
            run(board, 800)
    """)
    output = project.pytest("--baseline=b.toml", "-k", "not left_out", "-n", workers, status=1)
    assert "1 failed, 2 passed" in output
    assert re.search(r"Worse than the baseline: \w+ memory \+", output)
    assert "1 regressed, 1 unchanged, 1 new, 1 vanished" in output
    runs, results = project.recorded()
    assert runs[-1].vanished == ("test_it.py::test[gone]",)
    assert results["test[grows]"].status == "regressed"


HIDING_PLACES = """
SIZE = 800 if os.path.exists("b.toml") else 8

@pytest.fixture
def afterwards(board):
    yield
    run(board, SIZE)

@pytest.mark.xfail(SIZE == 800, reason="lenient", strict=False)
def test_under_xfail(board):
    run(board, SIZE)

def test_in_teardown(afterwards):
    pass

def test_before_a_skip(board):
    run(board, SIZE)
    if SIZE == 800:
        pytest.skip("later")

def test_loses_support(board):
    if SIZE == 800:
        try:
            raise Unsupported("No kernel.")
        except Unsupported:
            pytest.xfail("unsupported")
    run(board)
"""


def test_a_night_in_which_no_test_fails_is_red_everywhere_if_it_is_worse(project, capsys):
    project.write(HIDING_PLACES)
    project.pytest()
    project.accept()
    verdict = "Not a good night: 3 regressions, 1 test no longer supported"
    assert verdict in project.nightly("--baseline", "b.toml", "-o", "junit_family=xunit2", status=1)
    assert main(["compare", "--results", str(project.results)]) == 1
    assert verdict in capsys.readouterr().out
    assert verdict in (project.results / "report.html").read_text()
    assert verdict.partition(": ")[2] in (project.results / "summary.md").read_text()
    suite = ElementTree.parse(project.results / "junit.xml").find("testsuite")
    assert [each.get("message") for each in suite.iter("failure")] == [verdict]
    assert suite.get("failures") == "1"
    assert suite.find("testcase/properties") is None, "xunit2 does not allow them"
    assert suite.find("properties/property[@name='test_it.py::test_in_teardown hil.count']").attrib


def test_a_night_without_a_baseline_is_gated_on_the_last_one_and_uses_the_cores(project):
    project.write("def test(board): run(board)")
    project.nightly(status=0)
    project.write("def test(board): run(board, 800)")
    output = project.nightly(status=1, workers=())
    assert "Worse than in earlier runs" in output
    assert (f"{_worker_count()} workers" in output) == (_worker_count() > 1)
    (project.folder / "pytest.ini").write_text("[pytest]\naddopts = --require-board")
    assert "Not a good night: 1 regression" in project.pytest(status=1)
    project.accept()
    project.nightly("--hil-cache", "test_it.py", status=0)


LOSING = """
LOSS = os.environ.get("LOSS")

def test_three(board):
    run(board)
    if LOSS == "skip":
        pytest.skip("The data set is not mounted.")
    run(board)
    run(board)

def test_last(board):
    if LOSS == "exit":
        pytest.exit("The bench is closed.", returncode=0)
    run(board)
"""


def test_only_the_command_line_excuses_a_result_that_is_missing(project, monkeypatch):
    project.write(LOSING)
    (project.folder / "more").mkdir()
    shutil.copy(project.folder / "test_it.py", project.folder / "more/test_more.py")
    settings = project.folder / "pytest.ini"
    settings.write_text("[pytest]")
    project.pytest()
    project.accept()
    assert "vanished" not in project.pytest("--baseline=b.toml", "--ignore-glob=m*", "-k", "three")

    settings.write_text("[pytest]\ntestpaths = test_it.py\naddopts = -k three")
    monkeypatch.setenv("LOSS", "skip")
    assert "Not a good run: 7 results vanished" in project.pytest("--baseline=b.toml", status=1)


def test_an_option_excuses_only_the_tests_that_it_leaves_out(project):
    project.write(LOSING)
    (project.folder / "conftest.py").write_text(
        textwrap.dedent("""
            import os

            def pytest_addoption(parser):
                parser.addoption("--tier")

            def pytest_collection_modifyitems(config, items):
                if config.option.tier == "smoke" or "DROP" in os.environ:
                    config.hook.pytest_deselected(items=[items.pop()])
        """)
    )
    project.pytest("--require-board", "--tier", "all")
    project.pytest("--require-board", "--tier", "smoke")
    dropping = "env", "DROP=1", sys.executable, "-m", "pytest", "--require-board"
    for arguments in (["-k", "test"], ["--tier", "all"]):
        assert "1 result vanished" in project.run(*dropping, *arguments, status=1)


def test_a_night_that_pytest_exit_ends_is_red(project, monkeypatch):
    project.write(LOSING)
    monkeypatch.setenv("LOSS", "exit")
    assert "Not a good night: pytest was stopped early" in project.nightly(status=1)
    assert main(["baseline", "--prune", "--results", str(project.results)]) == 2


def test_a_night_on_two_boards_keeps_the_files_of_both_and_has_one_verdict(project, capsys):
    project.write("def test(board): assert board.benches[0].name == 'large' and run(board)")
    write_lab(project.folder, small={"type": "native"}, large={"type": "native"})
    boards = ["--lab=lab.toml", "--board", "small", "--board=large"]
    verdict = "Not a good night: on small, no test reached a board, 1 failure"
    assert project.nightly(*boards, status=1).rstrip().endswith(f"{verdict}.")

    for board, heading in {"small": "Not a good night", "large": "A good night"}.items():
        own = project.results / "boards" / board
        assert f"<h1>{heading}" in (own / "report.html").read_text()
        assert (own / "junit.xml").exists() and (own / "summary.md").exists()
    assert "<h1>Not a good night" in (project.results / "report.html").read_text()
    assert (project.results / "summary.md").read_text().startswith(f"## {verdict}\n")
    suites = ElementTree.parse(project.results / "junit.xml").iter("testsuite")
    assert {each.get("name"): each.get("failures") for each in suites} == {
        "small": "1",
        "large": "0",
    }

    results = "--results", str(project.results)
    for command in (["compare"], ["compare", "--markdown"], ["compare", "latest"]):
        assert main([*command, *results]) == 1
        assert "on small, no test reached a board, 1 failure" in capsys.readouterr().out
    assert main(["report", *results]) == 0 and verdict in capsys.readouterr().out

    project.nightly(*boards, "--results", "on-{board}", status=1)
    assert main(["compare", "--results", str(project.folder / "on-large")]) == 1
    assert verdict in (project.folder / "on-large/summary.md").read_text()

    assert "a pytest run has one board" in project.pytest(*boards, status=4)
    assert main(["nightly", "--", *boards, "--baseline=b.toml"]) == 2
    for wrong in (["nightly", "--board", "x"], ["history", *boards[1:]]):
        with pytest.raises(SystemExit):
            main(wrong)
    said = capsys.readouterr().err
    assert "{board}" in said and "come after `--`" in said and "takes one board" in said


def test_a_wrong_answer_counts_though_a_plugin_retries_it_unseen(project):
    (project.folder / "conftest.py").write_text(
        textwrap.dedent("""
            from _pytest.runner import runtestprotocol

            def pytest_runtest_protocol(item, nextitem):
                runtestprotocol(item, log=False, nextitem=nextitem)
                item._initrequest()
                runtestprotocol(item, nextitem=nextitem)
                return True
        """)
    )
    project.write("""
        ANSWERS = iter([False, True])

        def test(board):
            run(board)
            assert next(ANSWERS)
    """)
    assert "Not a good run: 1 failure" in project.pytest(status=1)


def test_an_invalid_count_is_shown_as_such_and_is_an_error_under_the_gate(project):
    project.write("""
        def test(board, monkeypatch):
            if os.path.exists("b.toml"):
                real = Board.run_sequence
                spoiled = lambda *a, **k: [dataclasses.replace(real(*a, **k)[0], ticks_valid=False)]
                monkeypatch.setattr(Board, "run_sequence", spoiled)
            run(board)
    """)
    project.pytest()
    project.accept()
    output = project.pytest("--baseline=b.toml", status=1)
    assert re.search(r"bench fault +invalid", output)
    assert "1 error" in output
    assert project.recorded()[1]["test"].count is None


def test_a_shared_fixture_does_not_renumber_a_tests_own_results(project):
    project.write("""
        @pytest.fixture(scope="module")
        def warmed(board):
            run(board, 800)

        def test(board, warmed):
            run(board)
    """)
    project.pytest()
    assert {name: r.model for name, r in project.recorded()[1].items()} == {
        "test": "8.pte",
        "test #2": "800.pte",
    }


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_run_in_which_no_board_test_ran_is_not_green(project, workers):
    project.write("""
        @pytest.mark.skip
        def test_on_the_board(board):
            pass

        def test_on_the_host():
            pass
    """)
    assert "No test reached a board" in project.pytest("-n", workers, status=1)


def test_a_project_with_its_own_board_fixture_sees_nothing_of_us(project):
    (project.folder / "test_it.py").write_text(
        textwrap.dedent("""
            import sys, pytest

            @pytest.fixture
            def board():
                return "chess"

            def test(board):
                assert not {"harness.record", "numpy"} & set(sys.modules)
        """)
    )
    assert "Verdicts" not in project.pytest()
    assert not project.results.exists()


def test_collecting_records_nothing(project):
    project.write(EVERY_ENDING)
    project.pytest("--collect-only")
    assert not project.results.exists()


def test_the_test_that_kills_its_worker_is_recorded(project):
    project.write("""
        def test_dies(board):
            os._exit(1)
    """)
    project.pytest("-n", "1", status=1)
    assert "crashed" in project.recorded()[1]["test_dies"].message


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_damaged_database_stops_the_run_and_is_kept(project, workers):
    project.write(EVERY_ENDING)
    project.results.mkdir()
    (project.results / "results.sqlite").write_text("precious")
    assert "results.sqlite is not an SQLite database" in project.pytest("-n", workers, status=4)
    assert (project.results / "results.sqlite").read_text() == "precious"


def test_a_misspelt_threshold_fails_its_test(project):
    project.write("""
        @pytest.mark.thresholds(latnecy=0.1)
        def test(board):
            pass
    """)
    assert "Did you mean latency" in project.pytest(status=1)


def test_a_night_that_is_killed_keeps_what_it_had_and_still_reports(project):
    project.write("""
        def test_first(board):
            run(board)

        def test_second(board):
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    project.nightly(status=137)
    assert list(project.recorded()[1]) == ["test_first"]
    assert "the run was killed" in (project.results / "report.html").read_text()

    project.write("def test(board): run(board)\ndef test_ends_all(): os._exit(0)")
    assert "the run was killed" in project.nightly(status=1)

    assert "missing.toml cannot be read" in project.nightly("--baseline=missing.toml", status=4)
    assert "pytest was stopped early" in (project.results / "report.html").read_text()
    assert "pytest was stopped early" in (project.results / "junit.xml").read_text()


def test_a_night_in_the_background_stops_on_sigterm_and_still_reports(project):
    project.write("""
        import time

        def test_first(board):
            run(board)

        def test_second():
            os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(30)
    """)
    # A shell starts its background jobs with SIGINT ignored.
    in_background = [
        "sh",
        "-c",
        '"$0" nightly -- -n0 & wait $!',
        Path(sys.executable).with_name("et-hil"),
    ]
    project.run(*in_background, status=pytest.ExitCode.INTERRUPTED)
    assert project.recorded()[1]["test_first"].status == "passed"
    assert (project.results / "report.html").exists()


def test_a_night_without_a_result_from_a_board_is_red_and_leaves_every_file(project):
    project.write("def test(): pass")
    (folder := project.folder / "else where").mkdir()
    mine = ["boards", "junit.xml", "report.html", "summary.md"]
    for name in mine:
        (folder / name).write_text("mine")
    for _ in range(2):
        project.nightly("--results", "else where", status=1)
    kept = {file.name: file.read_text() for file in folder.rglob("*.orig*")}
    assert kept == {f"{name}.orig": "mine" for name in mine}
    assert "no test reached a board" in (folder / "summary.md").read_text()
    assert (folder / "junit.xml").exists() and (folder / "report.html").exists()


def test_a_sequence_is_a_result_and_no_call_is_recorded_twice(project):
    project.write("""
        PROGRAM, SAMPLE = f"{PROGRAMS}/8.pte", (np.arange(8, dtype=np.float32),)

        def test_sequence(board):
            board.run_sequence(PROGRAM, [SAMPLE, SAMPLE])

        def test_each_kind(board, check_model, bench):
            check_model(PROGRAM, SAMPLE)
            bench(PROGRAM, SAMPLE)
            run(board)
    """)
    project.pytest("--require-board", "-k", "test_sequence")
    assert project.recorded()[1]["test_sequence"].count > 0

    project.pytest("-k", "test_each_kind")
    assert [result.matched for result in project.recorded()[1].values()] == [True, True, None]
