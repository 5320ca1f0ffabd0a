"""The plugin in a project that is not this checkout."""

import re
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from harness.record import History
from tests.support.labs import faulty_lab
from tests.support.projects import PYTEST, run

TESTS = """
import numpy as np, pytest, torch

X = (torch.linspace(-2, 2, 12).reshape(1, 12),)

def layer():
    torch.manual_seed(0)
    return torch.nn.Linear(12, 8)

class Unexportable(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

def test_each_flow(check_model, flow):
    assert check_model(layer(), X, flow=flow).outputs[0].shape == (1, 8)

def test_corrupted_output(check_model):
    check_model(torch.nn.Sigmoid(), X)

def test_wrong_reference(check_model):
    check_model(layer(), X, expected=[(np.ones((1, 8), np.float32),)])

def test_unexportable(check_model):
    check_model(Unexportable(), X)

def test_flow_the_board_lacks(check_model):
    check_model(layer(), X, flow="neutron")

def test_wrong_shape(board, compile_model):
    board.run(compile_model(layer(), X), (torch.zeros(2, 12),))

def test_own_assertion(board, compile_model):
    assert board.run(compile_model(layer(), X), X).outputs[0].sum() == 1234

def test_board_is_still_usable(board, compile_model):
    run = board.run(compile_model(layer(), X), X, repeat=3, profile=True)
    assert len(run.ticks) == 3 and run.ops and run.unit == board.unit
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "test_models.py").write_text(TESTS)
    options = ["--lab", faulty_lab(folder), "--board", "faulty", "--results", "my results"]
    _, output = run(*PYTEST, *options, "--junitxml=junit.xml", cwd=folder)
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    outcomes = {case.get("name"): [*case.iter("failure"), *case.iter("error")] for case in cases}
    return folder, output, outcomes


def test_sound_tests_pass_in_each_flow_of_the_board(session):
    _, output, outcomes = session
    passed = {name for name, problems in outcomes.items() if not problems}
    flows = {"test_each_flow[float]", "test_each_flow[int8]"}
    assert passed == {*flows, "test_board_is_still_usable"}, output


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("test_corrupted_output", "aten::sigmoid"),
        ("test_wrong_reference", "8 of 8"),
        ("test_unexportable", "export"),
        ("test_flow_the_board_lacks", "neutron"),
        ("test_wrong_shape", r"2, 12"),
    ],
)
def test_bad_input_gets_one_message_and_no_frame_of_ours(session, test, message):
    (problem,) = session[2][test]
    assert re.search(message, problem.text)
    assert not re.search(r"harness/\S+\.py:\d+", problem.text)


def test_the_run_ends_in_a_table(session):
    assert re.search(r"model +flow +verdict +largest error +count +memory", session[1]), session[1]
    assert re.search(r"int8 +pass.* ns ", session[1])


@pytest.mark.parametrize("test", ["corrupted_output", "wrong_reference", "own_assertion"])
def test_a_failing_test_keeps_its_own_folder(session, test):
    (folder,) = (session[0] / "my results/failures").glob(f"*{test}*")
    assert (folder / "failure.json").exists()
    assert folder.name in session[1]


def test_a_project_that_does_not_use_us_imports_nothing_heavy(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_plain():\n"
        "    assert not {'torch', 'pyocd', 'numpy', 'serial', 'jinja2'} & set(sys.modules)\n"
    )
    status, output = run(*PYTEST, "-p", "no:hypothesispytest", "-p", "no:labgrid", cwd=tmp_path)
    assert status == 0, output
    assert not (tmp_path / "hil-results").exists()


def test_files_outside_the_project_do_not_change_which_tests_run_or_their_names(tmp_path):
    (tmp_path / "project/suite").mkdir(parents=True)
    (tmp_path / "project/pytest.ini").write_text("[pytest]\ntestpaths = suite")
    (tmp_path / "project/suite/test_in.py").write_text("def test_it(): pass")
    (tmp_path / "project/test_out.py").write_text("def test_it(): pass")
    options = ["--lab", faulty_lab(tmp_path), "--results", tmp_path, "--collect-only", "-q"]
    output = run(*PYTEST, *options, cwd=tmp_path / "project")[1]
    assert re.findall(r"\S+::\S+", output) == ["suite/test_in.py::test_it"]


def test_a_program_that_calls_pytest_runs_once_and_in_its_own_project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/pytest.ini").touch()
    (tmp_path / "project/conftest.py").write_text(
        "print('conftest')\ndef pytest_addoption(parser): parser.addoption('--own')"
    )
    (tmp_path / "project/test_it.py").write_text("def test_it(): pass")
    wrapper = "import pytest; print('before', flush=True); print('after', int(pytest.main()))"
    options = ["--lab", faulty_lab(tmp_path), "--own=1", "-sv"]
    output = run(sys.executable, "-c", wrapper, *options, cwd=tmp_path / "project")[1]
    assert re.findall(r"^(before|conftest|after 0)$", output, re.MULTILINE) == [
        *("before", "conftest", "after 0")
    ], output
    assert "\ntest_it.py::test_it PASSED" in output


def test_an_unknown_board_lists_the_known(tmp_path):
    status, output = run(*PYTEST, "--board", "rt600", cwd=tmp_path)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert re.search(r"native.*qemu-m33.*rt700", output)


def test_a_bench_fault_is_an_error_that_xfail_cannot_excuse(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest\n@pytest.mark.xfail\ndef test_it(board): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "--board", "qemu-m33"]
    status, output = run(*command, cwd=tmp_path, EXECUTORCH_M33_PREFIX="")
    assert (status, "1 error" in output) == (1, True), output
    assert "What to do: Set EXECUTORCH_M33_PREFIX" in output


def test_no_flow_or_option_of_a_project_is_mistaken_for_one_of_ours(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--labels')"
    )
    (tmp_path / "test_it.py").write_text(
        """
import pytest
from harness import ModelFailure
from harness.flows import Flow, find_flow

LAYOUTS = ["contiguous", "channels-last"]

@pytest.mark.flows(*(find_flow("int8").with_options(layout=each) for each in LAYOUTS))
def test_marked(flow):
    assert find_flow(flow).options["layout"] == LAYOUTS.pop(0)

@pytest.mark.parametrize("flow", [Flow("int8", base="int8", passes=[print])])
def test_impostor(compile_model, flow):
    with pytest.raises(ModelFailure, match="another name"):
        compile_model(None, ())
"""
    )
    output = run(*PYTEST, "--flow=int8", "--labels=cats", "-ktest_", cwd=tmp_path)[1]
    assert "3 passed" in output, output
    with History(tmp_path / "hil-results") as history:
        assert history.find().repeat_arguments[-2:] == ("--flow=int8", "--labels=cats")
