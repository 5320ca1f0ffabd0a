"""Tests written as ExecuTorch's are, with the testers that its wheel holds."""

import importlib.util
import os
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

from harness.record import History
from tests.support.labs import faulty_lab, needs_m33_runtime
from tests.support.projects import CHECKOUT, PYTEST, run

BACKENDS = Path(importlib.util.find_spec("executorch.backends").submodule_search_locations[0])

pytestmark = pytest.mark.skipif(
    not (BACKENDS / "nxp" / "tests" / "nsys_testing.py").exists(),
    reason="this ExecuTorch install does not hold its backends' tests",
)

TESTS = """
import numpy as np, pytest, torch
from executorch.backends.cortex_m.test.tester import CortexMTester
from executorch.backends.nxp.tests import model_output_comparator as comparators, nsys_testing
from executorch.exir import to_edge
from harness import BenchFault
from harness.run import Board

X = (torch.linspace(-2, 2, 12).reshape(1, 12),)

def through_arms_tester(model):
    tester = CortexMTester(model, X).export().to_edge().run_passes().to_executorch().serialize()
    tester.run_method_and_compare_outputs(inputs=X)

def test_sound():
    through_arms_tester(torch.nn.ReLU())

def test_faulty_kernel():
    through_arms_tester(torch.nn.Sigmoid())

@pytest.mark.xfail
def test_bench_fault_that_is_swallowed(monkeypatch):
    def unplugged(*_, **__):
        raise BenchFault("The probe is gone.")
    monkeypatch.setattr(Board, "run_sequence", unplugged)
    with pytest.raises(Exception):
        through_arms_tester(torch.nn.ReLU())

@pytest.fixture
def seeded():
    torch.manual_seed(23)

def test_own_seed(seeded):
    assert torch.initial_seed() == 23

class Difference(torch.nn.Module):
    def forward(self, a, b):
        return a - b, b.sigmoid()

@pytest.mark.parametrize("name", ["it's_delegated", "it's_non_delegated"])
def test_nxps_runner(tmp_path, name):
    def pair():
        return tuple(torch.randn(1, 3, 4, 5).to(memory_format=torch.channels_last) for _ in "ab")
    def stored(tensor):
        return tensor.permute(0, 2, 3, 1).flatten().numpy()
    pte = tmp_path / f"{name}.pte"
    pte.write_bytes(to_edge(torch.export.export(Difference(), pair())).to_executorch().buffer)
    samples = {"first": pair(), "second": pair()}
    for sample, inputs in samples.items():
        (tmp_path / sample).mkdir()
        for number, tensor in enumerate(inputs):
            stored(tensor).tofile(tmp_path / sample / f"{number:02}.bin")
    nsys_testing.assert_NSYS()
    nsys_testing.execute_cmd(
        f"{nsys_testing.NEUTRON_TEST_PATH} --model {pte} --inputs {tmp_path}/first,"
        f"{tmp_path}/second      --output {tmp_path}/out --nsys {nsys_testing.NSYS_PATH}"
    )
    for sample, inputs in samples.items():
        for number, wanted in enumerate(Difference()(*inputs)):
            got = np.fromfile(tmp_path / "out" / sample / f"{number:04}.bin", np.float32)
            np.testing.assert_allclose(got, stored(wanted), atol=1e-6, err_msg=f"output {number}")

def last_sample_only(self, cpu, npu, specs):
    self.compare_sample("b", *[[("0000.bin", np.ones(4))]] * 2)

@pytest.fixture(scope="module")
def older_comparator():
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(comparators.BaseOutputComparator, "compare_results", last_sample_only)
        yield

@pytest.mark.parametrize("first", [1, 2])
def test_every_sample(tmp_path, older_comparator, first):
    for folder, value in {"cpu/a": 1, "npu/a": first, "cpu/b": 1, "npu/b": 1}.items():
        (tmp_path / folder).mkdir(parents=True)
        np.full(4, value, np.float32).tofile(tmp_path / folder / "0000.bin")
    comparator = comparators.AllCloseOutputComparator()
    comparator.compare_results(tmp_path / "cpu", tmp_path / "npu", [torch.ones(4)])
"""


def run_upstream(folder, *arguments):
    double = CHECKOUT / "tests" / "support" / "neutron_double"
    _, output = run(
        *(*PYTEST, "-p", "harness.upstream", "--junitxml=junit.xml", *arguments),
        cwd=folder,
        PYTHONPATH=f"{CHECKOUT}{os.pathsep}{double}",
    )
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    problems = {
        case.get("name"): " ".join(f"{each.tag}: {each.get('message')}" for each in problem)
        for case in cases
        if (problem := [*case.iter("failure"), *case.iter("error")])
    }
    with History(folder / "hil-results") as history:
        entries = history.entries(history.find())
        results = {result.test.partition("::")[2]: result for result, _ in entries}
    return output, problems, results


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    (folder / "test_backend.py").write_text(TESTS)
    return run_upstream(folder, "--lab", faulty_lab(folder), "--board", "faulty")


def test_executorchs_own_comparisons_decide(session):
    output, problems, results = session
    assert len(results) == 8, output
    assert problems.keys() == {
        "test_faulty_kernel",
        "test_bench_fault_that_is_swallowed",
        "test_nxps_runner[it's_delegated]",
        "test_every_sample[2]",
    }, output
    assert "does not match reference output" in problems["test_faulty_kernel"]
    assert "output 1" in problems["test_nxps_runner[it's_delegated]"]
    assert "Maximum absolute difference: 1.0" in problems["test_every_sample[2]"]


def test_a_bench_fault_is_an_error_whatever_the_test_makes_of_it(session):
    _, problems, results = session
    assert problems["test_bench_fault_that_is_swallowed"].startswith("error:")
    assert results["test_bench_fault_that_is_swallowed"].status == "bench fault"


def test_only_what_ran_on_the_board_has_a_count(session):
    output, _, results = session
    assert {name: result.status for name, result in results.items() if result.count} == {
        "test_sound": "passed",
        "test_faulty_kernel": "failed",
        "test_nxps_runner[it's_delegated]": "failed",
    }
    assert "Sent none: 3 passed, 1 failed" in output


@needs_m33_runtime
def test_a_file_of_the_cortex_m_suite_runs_for_the_boards_cpu_and_no_other(tmp_path):
    suite = BACKENDS / "cortex_m" / "test"
    chosen = [suite / "ops" / "test_maximum.py", f"--rootdir={suite}", "--board", "qemu-m33"]
    chosen += ["-k", "implementation and tensor_small"]
    output, problems, results = run_upstream(tmp_path, *chosen)
    assert not problems, output
    result = results["test_implementation_maximum[cortex-m33-tensor_small]"]
    assert result.conditions.unit == "instructions" and result.count
    assert result.delegated == ("cortex_m::maximum.out",)
    output, _, results = run_upstream(tmp_path, *chosen, "--cortex-m-target=cortex-m55")
    assert "Not a good run: no test reached a board" in output
    assert [(each.status, each.count) for each in results.values()] == [("skipped", None)]
