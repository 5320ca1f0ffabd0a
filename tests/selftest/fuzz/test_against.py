"""Generated graphs on an old and a new side, and the scripts of their findings."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from harness import BenchFault, Cause, ModelFailure
from harness.cli import main
from harness.fuzz import FuzzOptions, fuzz
from harness.fuzz._attempts import AttemptOutcome
from harness.fuzz._differences import changes_in
from harness.fuzz._draft import Draft
from harness.fuzz._graph import Graph, Leaf, OperatorCall
from harness.fuzz._operators import OPERATORS
from harness.run import open_board
from harness.verdict import check_bundled
from tests.support.labs import firmware, needs_m33_runtime, write_lab
from tests.support.nights import result
from tests.support.packages import edited_package, lab_with_package
from tests.support.projects import ET_HIL, PYTEST, run

# A pass of every flow makes each hardtanh a relu6.
MIXED_TYPES = "exir/passes/remove_mixed_type_operators.py"
_CALL = "    def call_operator(self, op, args, kwargs, meta: NodeMetadata):"
_SLIP = "  # noqa: C901\n        args = (args[0], 0.0, 6.0) if 'hardtanh' in str(op) else args\n"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_plain_lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plain.toml").write_text("version = 1\n")


@pytest.fixture
def drawing(monkeypatch):
    """Has every graph be this chain of operators, whatever the generator would draw."""

    def draw(*names):
        nodes = {0: Leaf("input", (3, 5), offset=-0.5)}
        for name in names:
            arguments = {key: values[0] for key, values in OPERATORS[name].choices((3, 5)).items()}
            nodes[len(nodes)] = OperatorCall(OPERATORS[name], (len(nodes) - 1,), arguments)
        graph = Graph(nodes, (len(names),))
        steering = Mock(next_graph=lambda: (graph, Draft.of(graph), {}))
        monkeypatch.setattr("harness.fuzz._campaign.Steering", lambda *_: steering)

    return draw


def options(**more):
    return FuzzOptions(**{"graphs": 1, "workers": 1, "out": "out", "against": "plain.toml"} | more)


def test_a_wrong_kernel_newly_fails_and_its_script_writes_a_bundle_that_shows_it(
    native, tmp_path, drawing
):
    drawing("relu", "tanh")
    sources = firmware("relu_without_tail.cpp")
    lab = write_lab(tmp_path, faulty={"type": "native", "extra_sources": sources})
    with open_board("faulty", lab=lab) as faulty:
        report = fuzz(faulty, options())
        (finding,) = report.new
        assert (finding.status, finding.operators) == ("newly fails", 1)
        assert "The sides differ in own_sources: none -> relu_without_tail.cpp" in str(report)
        assert re.search(r"(?s): worse.*\| newly fails \|.*    class Model", report.as_markdown())
        with pytest.raises(ModelFailure, match="got worse for 1 cause"):
            report.raise_on_new_causes()
        assert not re.search("harness|check_model", finding.script.read_text())
        status, output = run(sys.executable, finding.script)
        assert status == 0, output
        bundle = finding.script.with_suffix(".bpte")
        assert [check_bundled(x, bundle)[0].passed for x in (native, faulty)] == [True, False]
    mended = fuzz(native, options(against=lab))
    assert mended.verdict == "better" and mended.changes == {"newly passes": finding.occurrences}
    mended.raise_on_new_causes()


def test_equal_sides_lower_each_graph_once_and_differ_in_nothing(native, monkeypatch, drawing):
    from harness.program.compiler import _compile

    def lower(*arguments, lower=_compile.lower):
        with Path("lowered").open("a") as file:
            file.write("x")
        return lower(*arguments)

    monkeypatch.setattr(_compile, "lower", lower)
    drawing("tanh")
    report = fuzz(native, options(graphs=2))
    assert (report.verdict, report.findings, report.passed) == ("no worse", [], 2)
    assert Path("lowered").read_text() == "xx" and "The sides have the same" in str(report)


def test_another_package_is_compiled_with_and_its_script_fails_by_itself(tmp_path, capsys, drawing):
    drawing("hardtanh")
    package = edited_package(tmp_path / "edited", {MIXED_TYPES: (_CALL, _CALL + _SLIP)})
    lab = lab_with_package(tmp_path / "new.toml", package)
    command = ["fuzz", "--flow=float", "--graphs=1", "--workers=1", "--out=out"]
    assert main([*command, "--lab", str(lab), "--against", "plain.toml"]) == 1
    output = capsys.readouterr().out
    assert f"executorch_edits: none -> 1 file ({MIXED_TYPES};" in output
    assert "newly fails" in output and output.endswith("Verdict: worse.\n")
    script = min(Path("out").glob("reproduce_newly_fails*.py"))
    status, output = run(sys.executable, script, PYTHONPATH=str(package))
    assert status == 1 and "is wrong, in output" in output, output


@pytest.mark.parametrize(
    ("text", "words"),
    [(None, "cannot be read"), ('[settings]\nexecutorch_package = "."', "holds no executorch")],
)
def test_an_old_side_that_is_none_is_refused(native, text, words):
    if text:
        Path("old.toml").write_text(text)
    with pytest.raises(BenchFault, match=words):
        fuzz(native, options(against="old.toml"))


def passed(*counts, **fields):
    return AttemptOutcome(result=result("graph", *counts, **fields))


KNOWN = AttemptOutcome(Cause("mismatch", operator="pool", known_bug="ceil-mode-with-padding"))


@pytest.mark.parametrize(
    ("new", "old", "found"),
    [
        (passed(), passed(), []),
        (KNOWN, passed(), [("newly fails", "mismatch in pool")]),
        (passed(), KNOWN, [("newly passes", "ceil-mode-with-padding")]),
        (KNOWN, AttemptOutcome(replace(KNOWN.cause, known_bug="")), []),
        (KNOWN, AttemptOutcome(Cause("crash")), [("fails otherwise", "mismatch in pool")]),
        (passed(), AttemptOutcome(Cause("bench fault", "bench")), []),
        (passed(804_000), passed(), []),
        (passed(800_000, 300_000), passed(), [("slower", "regression in aten::_softmax.out")]),
        (passed(), passed(800_000, 300_000), [("faster", "regression in aten::_softmax.out")]),
        (
            passed(memory={"method": 4000}),
            passed(),
            [("larger", "regression in the method memory")],
        ),
        (passed(error=1.0), passed(), [("less accurate", "regression (unknown, compare)")]),
        (
            passed(delegated=(), count=None),
            passed(count=None),
            [("no longer accelerated", "regression in aten::convolution")],
        ),
    ],
)
def test_only_the_experiment_and_the_gate_decide(new, old, found):
    assert [(x.status, x.cause.summary) for x in changes_in(replace(new, old=old))] == found


_TESTS = """
import torch

def test_model(check_model):
    check_model(torch.nn.Hardtanh(), torch.randn(1, 8), flow="cmsis-nn")

def test_graphs(fuzz):
    fuzz(flow="cmsis-nn", only="hardtanh", graphs=4, seed=0, workers=1, against="plain.toml")
"""


@needs_m33_runtime
def test_pytest_and_bench_take_the_package_of_a_lab_file(tmp_path):
    package = edited_package(tmp_path / "edited", {MIXED_TYPES: (_CALL, _CALL + _SLIP)})
    lab_with_package(tmp_path / "new.toml", package)
    Path("conftest.py").write_text("import executorch.exir\n")
    Path("test_it.py").write_text(_TESTS)
    board = ["--board", "qemu-m33"]
    status, output = run(*PYTEST, *board, "--lab", "new.toml", "test_it.py")
    assert status == 1 and "2 failed" in output and "newly fails" in output, output
    assert f"package is edited, in 1 file ({MIXED_TYPES};" in output
    bench = [ET_HIL, "bench", "torch.nn:Hardtanh", "--shape=1x8", "--flow=float", *board]
    status, output = run(*bench, "--lab", "new.toml", "--against", "plain.toml")
    assert status == 1 and "Changes: 1 newly fails.\nVerdict: worse" in output, output
