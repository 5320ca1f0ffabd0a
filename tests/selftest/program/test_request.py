"""Fixtures, commands and the library give one answer to one question."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch import exir

from harness import ModelFailure
from harness._options import declared
from harness.cli import main
from harness.plugin._calls import CheckModel, CompileModel, EvaluateModel
from harness.plugin._sweep_calls import BenchModel
from harness.program import CompileOptions, Request, compile_model
from harness.verdict import check
from tests.support import interface
from tests.support.projects import CHECKOUT, PYTEST, run
from tests.support.small_models import Calling, noise

MODELS = """
import torch
class Minus(torch.nn.Module):
    def forward(self, a, b):
        return a - b
def make():
    return Minus(), (torch.randn(1, 4), torch.randn(1, 4))
"""
A, B = np.random.default_rng(0).random((2, 16, 4))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(MODELS)
    np.savez("one.npz", b=B[:1], a=A[:1])
    np.savez("data.npz", b=B, a=A, labels=(A - B).argmax(1), files=["x.wav"] * len(A))
    torch.export.save(torch.export.export(*Request("net.py:make")._found[:2]), "net.pt2")


def test_every_fixture_and_command_takes_every_option_of_compiling():
    names = {each.name for each in declared(CompileOptions)}
    for fixture in (CompileModel, CheckModel, BenchModel, EvaluateModel):
        assert names <= inspect.signature(fixture.__call__).parameters.keys()
    commands = interface.commands()
    for command in ("run", "render", "bench", "evaluate", "size"):
        assert names <= {action.dest for action in commands[command][1]}, command


def test_an_editor_knows_the_keywords_and_their_types(tmp_path):
    (tmp_path / "use.py").write_text(
        "from harness.plugin._calls import CheckModel\n"
        "def test_it(check_model: CheckModel) -> None:\n"
        "    check_model(1, 2, lsb=0, quantized_io=True)\n"
        "    check_model(1, 2, quantised_io=True)\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    said = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout
    assert "use.py:3" not in said and 'did you mean "quantized_io"' in said


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("model", ["net.py:make", "net.pt2"])
def test_every_command_takes_a_model_and_binds_its_files_by_name(model, capsys):
    given = [model, "--flow", "float", "--input", "one.npz"]
    assert main(["run", *given, "--out", "out"]) == 0
    np.testing.assert_allclose(np.load("out/output0.npy"), (A - B)[:1], rtol=1e-5)
    assert main(["bench", *given, "--repeat", "1"]) == 0
    assert main(["render", *given, "--out", "project"]) == 0
    assert main(["evaluate", *given[:3], "--data", "data.npz", "--min-accuracy", "1"]) == 0
    capsys.readouterr()
    assert main(["size", *given, "--no-code", "--json"]) == 0
    name = compile_model(model).name
    assert name == ("net" if model.endswith("pt2") else "Minus")
    assert name in json.loads(capsys.readouterr().out).values()


@pytest.mark.usefixtures("project")
def test_the_library_takes_what_a_command_line_does(native):
    request = Request("net.py:make", "one.npz", flow="int8", calibration="data.npz")
    (output,) = check(native, request.program, request.samples).runs[0].outputs
    np.testing.assert_allclose(output, (A - B)[:1], atol=0.02)
    assert compile_model("relu-nchw", shape=(2, 3)).method().values[0].shape == (2, 3)


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("damage", ["text labels", "cut short", "misnamed"])
def test_a_bad_data_file_is_refused(damage, capsys):
    arrays = {"a": A, "c" if damage == "misnamed" else "b": B, "labels": ["yes"] * len(A)}
    np.savez_compressed("data.npz", **arrays)
    if damage == "cut short":
        content = Path("data.npz").read_bytes()
        Path("data.npz").write_bytes(content[:100] + bytes(200) + content[300:])
    assert main(["evaluate", "net.py:make", "--flow", "float", "--data", "data.npz"]) == 1
    wanted = {
        "text labels": "not class numbers",
        "cut short": "data is damaged",
        "misnamed": "takes a, b",
    }
    assert wanted[damage] in capsys.readouterr().err


def test_options_of_compiling_do_not_apply_to_a_program():
    program = compile_model(torch.nn.ReLU(), (noise(2),))
    with pytest.raises(ModelFailure, match="layout cannot apply to ReLU"):
        compile_model(program, layout="contiguous")
    with pytest.raises(TypeError, match="Did you mean layout"):
        compile_model(program, layuot="contiguous")


def test_a_reference_may_take_star_args(native):
    model, inputs = Calling(torch.sin), (noise(12),)
    manager = exir.to_edge(torch.export.export(model, inputs)).to_executorch()
    assert check(native, manager, inputs, reference=model).passed


def test_a_run_shows_nothing_of_other_packages_and_a_plain_one_is_left_alone(tmp_path):
    (tmp_path / "test_ours.py").write_text(
        """
import torch
def test_it(check_model, flow):
    check_model(torch.nn.Linear(4, 4), (torch.randn(2, 4),), flow=flow, expected=torch.ones(2, 4))
"""
    )
    (tmp_path / "test_plain.py").write_text(
        """
import gc, importlib, sys
def test_it():
    import harness
    importlib.reload(harness)
    assert not gc.get_freeze_count()
    assert not [each for each in sys.meta_path if "harness" in type(each).__module__]
"""
    )
    status, output = run(*PYTEST, "test_plain.py", cwd=tmp_path)
    assert (status, "results on" in output, list(tmp_path.glob("hil-*"))) == (0, False, [])
    status, output = run(*PYTEST, "test_ours.py", "--hil-no-cache", cwd=tmp_path)
    assert status == 1 and "2 failed in" in output
    assert not [x for x in ("Warning", "Captured", "Failed to load", "night") if x in output], (
        output
    )
