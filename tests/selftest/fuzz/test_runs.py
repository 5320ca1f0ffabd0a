import json
import re
import runpy
import subprocess
import time

import pytest
import torch
from torch import nn

from harness import BenchFault, ModelFailure
from harness.flows import Flow, register_flow
from harness.fuzz import FuzzOptions, fuzz, shrink
from harness.program import Sample, compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support import planted_bugs
from tests.support.labs import write_lab
from tests.support.projects import ET_HIL, PYTEST, descendants, environment, is_alive, run


def run_test(file, board, flow):
    def check_model(model, samples, **_):
        check(board, compile_model(model, samples, flow=flow), samples).raise_on_mismatch()

    runpy.run_path(str(file))[file.stem](check_model)


def test_a_wrong_pass_is_one_finding_whose_test_fails_while_it_lives(native, tmp_path, monkeypatch):
    planted_bugs.draw_for_planted_bugs(monkeypatch)
    flow = planted_bugs.WRONG_PASS
    options = FuzzOptions(flow=flow, graphs=8, only="hardtanh", out=tmp_path, workers=1, seed=5)
    report = fuzz(native, options)
    (finding,) = report.new
    assert finding.cause.wrong_pass == "ForgetsUpperBound"
    assert (finding.operators, finding.is_shrunk) == (1, True) and finding.occurrences > 1
    assert "nn.Hardtanh(min_val=0.0" in finding.test.read_text()
    with pytest.raises(ModelFailure, match=re.escape(f"{finding.test}:")):
        run_test(finding.test, native, flow)
    run_test(finding.test, native, "float")
    with pytest.raises(ModelFailure, match="1 new cause") as raised:
        report.raise_on_new_causes()
    assert raised.value.cause == finding.cause
    saved = json.loads((tmp_path / "findings.json").read_text())
    assert (saved["version"], saved["graphs"], saved["is_finished"]) == (1, 8, True)
    assert saved["passed"] + saved["weak"] + finding.occurrences == 8
    assert "aten::hardtanh.out" in saved["coverage"]["kernels"]["aten"]["ran"]


@pytest.mark.parametrize(("operator", "kind"), [("sin", "crash"), ("cos", "hang")])
def test_a_run_goes_on_past_a_compiler_that_never_returns(
    native, tmp_path, monkeypatch, operator, kind
):
    monkeypatch.setattr("harness.fuzz._shrinking._MOST_ATTEMPTS", 0)
    limit = {"compile_seconds": 3} if kind == "hang" else {}
    options = FuzzOptions(
        flow=planted_bugs.UNSTEADY, graphs=2, only=operator, out=tmp_path, **limit
    )
    assert [(each.cause.kind, each.occurrences) for each in fuzz(native, options).new] == [
        (kind, 2)
    ]


def test_graphs_without_a_verdict_are_a_bench_fault(tmp_path):
    (source := tmp_path / "broken.cpp").write_text("this is not C++")
    lab = write_lab(tmp_path, broken={"type": "native", "extra_sources": [source]})
    with open_board("broken", lab=lab) as board:
        report = fuzz(board, FuzzOptions(graphs=1, out=tmp_path, only="relu"))
    assert not report.findings
    with pytest.raises(BenchFault, match="1 of 1 graph got no verdict"):
        report.raise_on_new_causes()


@pytest.mark.parametrize("wrong", [{"graphs": 0}, {"graphs": 2.5}, {"minutes": float("nan")}])
def test_a_limit_that_is_none_is_refused(wrong):
    with pytest.raises(BenchFault, match=next(iter(wrong))):
        FuzzOptions(**wrong)


_PATCHING = """
from executorch.exir import EdgeProgramManager

def broken(*_):
    raise RuntimeError("patched")

EdgeProgramManager.to_executorch = broken
"""


def test_the_command_tests_a_patched_compiler_and_keeps_findings_when_killed(tmp_path):
    (tmp_path / "conftest.py").write_text(_PATCHING)
    command = [
        ET_HIL,
        "fuzz",
        "--flow",
        "float",
        "--minutes",
        "9",
        "--workers",
        "1",
        "--out",
        "out",
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment(), stderr=subprocess.PIPE
    ) as process:
        while not (tmp_path / "out/findings.json").exists() or not (
            findings := json.loads((tmp_path / "out/findings.json").read_text())["findings"]
        ):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        workers = descendants(process.pid)
        process.kill()
    assert findings[0]["cause"]["check"] == "conftest.py:broken (RuntimeError)"
    status, output = run(*PYTEST, "out", cwd=tmp_path)
    assert status == 1 and "RuntimeError: patched" in output
    assert workers and not any(map(is_alive, workers))


_FIXTURE = """
from tests.support.planted_bugs import WRONG_PASS as mine, draw_for_planted_bugs

def test_graphs(fuzz, monkeypatch):
    monkeypatch.setattr("harness.fuzz._shrinking._MOST_ATTEMPTS", 0)
    draw_for_planted_bugs(monkeypatch)
    fuzz(flow=mine, graphs=4, only="hardtanh", seed=5, out="out")
"""


def test_a_new_cause_fails_the_night(native, tmp_path):
    (tmp_path / "test_it.py").write_text(_FIXTURE)
    status, output = run(ET_HIL, "nightly", "--", "test_it.py", "-n0", cwd=tmp_path)
    assert status == 1 and "Not a good night: 1 failure." in output, output
    assert "ForgetsUpperBound" in next(tmp_path.glob("*/report.html")).read_text()
    test = (tmp_path / "out/test_mismatch_in_forgetsupperbound.py").read_text()
    assert f"flow=run_path('{tmp_path}/test_it.py')['mine']" in test


class Large(nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()) for _ in range(4)]
        self.body = nn.Sequential(*(layer for block in blocks for layer in block))
        self.clip, self.head = nn.Hardtanh(0.0, 0.5), nn.Linear(8, 3)
        self.register_buffer("total", torch.zeros(1, 3))

    def forward(self, image, *, gain):
        features = self.clip(self.body(image) + image).max(-1).values.mean(-1)
        self.total.add_(self.head(features) * gain)
        return {"total": self.total.clone()}


def test_a_users_model_shrinks_to_the_operator_at_fault(native, tmp_path):
    flow = Flow("wrong-pass-of-mine", base=planted_bugs.WRONG_PASS)
    register_flow(flow)
    torch.manual_seed(0)
    samples = [Sample(torch.randn(1, 8, 6, 6), gain=torch.ones(3)) for _ in range(2)]
    program = compile_model(Large(), samples, flow=flow)
    folder = check(native, program, samples, failures=tmp_path).folder
    finding = shrink(native, folder)
    assert finding.operators == 1 and "aten.hardtanh" in finding.test.read_text()
    assert not finding.test.with_suffix(".pt").exists()
    with pytest.raises(ModelFailure, match="ForgetsUpperBound"):
        run_test(finding.test, native, flow)
    with pytest.raises(BenchFault, match="holds no model"):
        shrink(native, tmp_path)
    # That the board cannot run the flow is no failure of the model's to shrink.
    kept = folder / "model" / "model.json"
    kept.write_text(kept.read_text().replace(flow.name, "cmsis-nn"))
    with pytest.raises(ModelFailure, match="has no cmsis-nn flow"):
        shrink(native, folder)
