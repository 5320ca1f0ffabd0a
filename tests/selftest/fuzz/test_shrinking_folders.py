import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from harness import BenchFault, ModelFailure
from harness.cli import main
from harness.flows import Flow, register_flow
from harness.fuzz import shrink
from harness.program import compile_model
from harness.verdict import Tolerance, check
from tests.support.planted_bugs import WRONG_PASS
from tests.support.small_models import Calling, noise, seeded

FLOW = register_flow(Flow("kept-wrong-pass", base=WRONG_PASS))
CODE = "__import__('os').mkdir('marker')"


@pytest.fixture(autouse=True)
def _only_the_whole_model(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.fuzz._shrinking._MOST_ATTEMPTS", 0)
    monkeypatch.chdir(tmp_path)


def clipped(x):
    return nn.functional.hardtanh(x, 0.0, 5.0)


class Late(nn.Module):
    """Its second method passes the bound after 20 calls, through a write to a slice."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        return x + 1

    def count(self, x):
        with torch.no_grad():
            self.total.add_(torch.full((1,), 0.25).to(x.device, x.dtype))
        y = x.sin()
        y[1:2] = self.total
        return {"it's": clipped(y)}


def test_the_method_its_state_and_all_its_samples_are_kept(native):
    samples = [(noise(4),)] * 22
    program = compile_model(Late(), samples[0], flow=FLOW, methods={"count": samples[0]})
    folder = check(native, program, samples, method="count", failures=Path()).folder
    assert shrink(native, folder).cause.wrong_pass == "ForgetsUpperBound"


def test_dynamic_sizes_are_kept(native):
    model = Calling(lambda x: clipped(x.reshape(2 * x.shape[0], 2)))
    samples = [(torch.rand(3, 4),), (5 + torch.rand(5, 4),)]
    shapes = torch.export.ShapesCollection()
    shapes[samples[0][0]] = {0: torch.export.Dim("n", min=2, max=8)}
    shapes = shapes.dynamic_shapes(model, samples[0])
    program = compile_model(model, samples, flow=FLOW, dynamic_shapes=shapes)
    finding = shrink(native, check(native, program, samples, failures=Path()).folder)
    assert finding.cause.wrong_pass == "ForgetsUpperBound"
    assert "Dim.AUTO(min=2, max=8)" in finding.test.read_text()


def test_calibration_and_bounds_are_kept(native):
    def only_wide_grids(module):
        for node in module.graph.nodes:
            if "dequantize_per_tensor" in str(node.target) and node.args[1] > 0.5:
                node.update_arg(1, 2 * node.args[1])

    flow = register_flow(Flow("kept-wide-grids", base="int8", passes=[only_wide_grids]))
    x = (5 * noise(1, 8),)
    model = seeded(lambda: nn.Linear(8, 8))
    program = compile_model(model, x, flow=flow, calibration=[(200 * noise(1, 8),)])
    verdict = check(native, program, x, tolerance=Tolerance(max_mse=1e6), failures=Path())
    finding = shrink(native, verdict.folder)
    assert finding.cause.wrong_pass == "only_wide_grids"
    assert "max_mse=1000000.0" in finding.test.read_text()


@pytest.fixture(scope="module")
def written(native, tmp_path_factory):
    x = (torch.tensor([1.0, 5.5]),)
    program = compile_model(Calling(clipped), x, flow=FLOW)
    return check(native, program, x, failures=tmp_path_factory.mktemp("failures")).folder


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written, tmp_path / "sent")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_model_that_passes_or_fails_otherwise_is_not_shrunk(folder, capsys):
    edit(folder / "failure.json", cause={"kind": "mismatch", "wrong_pass": "Another"})
    assert main(["replay", str(folder), "--shrink"]) == 2
    assert "which fails otherwise" in capsys.readouterr().err
    edit(folder / "model/model.json", flow="float")
    assert main(["replay", str(folder), "--shrink"]) == 2
    assert "cannot be reproduced" in capsys.readouterr().err
    assert not list(folder.glob("test_*"))


def test_a_second_shrink_leaves_the_first_ones_test_alone(native, folder):
    first = shrink(native, folder).test
    first.write_text("mine")
    data = first.with_suffix(".pt").read_bytes()
    second = shrink(native, folder).test
    assert (first.read_text(), first.with_suffix(".pt").read_bytes()) == ("mine", data)
    assert f"def {second.stem}(" in second.read_text()


@pytest.mark.parametrize(
    "facts",
    [
        {"bounds": {f"atol={CODE},rtol": 0.1}},
        {"bounds": {"atol": CODE}},
        {"flow_options": {f"layout={CODE},cpu": ""}},
        {"flow": "sent_along:FLOW"},
    ],
    ids=str,
)
def test_no_fact_of_a_folder_becomes_code(native, folder, facts, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    (folder / "sent_along.py").write_text(CODE)
    edit(folder / "model/model.json", **facts)
    with pytest.raises((BenchFault, ModelFailure)):
        shrink(native, folder)
    assert not Path("marker").exists()


def test_a_folder_is_neither_built_nor_taken_for_the_project(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("harness.export.is_exported", lambda _: True)
    Path("conftest.py").write_text(CODE)
    assert main(["replay", "."]) == main(["replay", ".", "--shrink"]) == 1
    assert not Path("marker").exists()
