"""The fixture with the record and the gate, and the command."""

import json

import numpy as np
import pytest

from harness.cli import main
from harness.record import History
from tests.support.projects import PYTEST, run
from tests.support.trained import held_out

TESTS = """
import os
from tests.support.trained import held_out, loader, perceptron

def test_checked(check_model):
    calibration = (held_out(1)[0] * 0.7,) if os.environ.get("BADLY") else None
    check_model(perceptron(), loader(40), flow="int8", calibration=calibration)

def test_evaluated(evaluate):
    evaluate(perceptron(), loader(40), flow="int8", min_accuracy=0.8, max_accuracy_drop=0.05)
"""
MODEL = "tests.support.trained:perceptron"


def test_bad_calibration_is_a_regression_though_the_board_is_right(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    status, output = run(*PYTEST, cwd=tmp_path)
    assert status == 0, output
    baseline = str(tmp_path / "baseline.toml")
    assert main(["baseline", "--results", str(tmp_path / "hil-results"), "--out", baseline]) == 0

    status, output = run(*PYTEST, "--baseline", baseline, "-k", "checked", cwd=tmp_path, BADLY="1")
    assert status == 1 and "SNR against float" in output, output
    with History(tmp_path / "hil-results") as history:
        good, bad = (
            {entry.result.test.rpartition(":")[2]: entry.result for entry in history.entries(each)}
            for each in sorted(history.runs(), key=lambda each: each.started)
        )
    assert bad["test_checked"].matched and bad["test_checked"].status == "regressed"
    assert good["test_checked"].metrics["float_snr_db"] > 38
    assert bad["test_checked"].metrics["float_snr_db"] < 16
    assert {"accuracy", "float_accuracy", "quantized_accuracy"} < {*good["test_evaluated"].metrics}


@pytest.fixture
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = (each.numpy() for each in held_out(40))
    np.savez("words.npz", label=labels, pixels=images, class_names=np.array(list("0123456789")))
    np.save("pixels.npy", images.astype(np.float64))
    np.save("labels.npy", labels)
    np.save("short.npy", labels[:5])
    (tmp_path / "text.npz").write_text("no archive")


@pytest.mark.usefixtures("words")
def test_the_command_reads_files_and_keeps_its_json_whole_when_a_bound_fails(capsys):
    assert main(["evaluate", MODEL, "--data", "words.npz", "--json", "--min-snr-db", "90"]) == 1
    out, err = capsys.readouterr()
    found = json.loads(out)
    assert (found["version"], found["samples"]) == (1, 40) and "below min_snr_db=90" in err
    assert found["worst_layer"] in [layer["name"] for layer in found["layers"]]

    assert main(["evaluate", MODEL, "--data", "pixels.npy", "--labels", "labels.npy"]) == 0
    assert f"{found['accuracy']['board']:.2%}" in capsys.readouterr().out


@pytest.mark.usefixtures("words")
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([MODEL, "--data", "absent.npz"], "No such file"),
        ([MODEL, "--data", "text.npz"], "is not a .npy, .npz or .pt file"),
        ([MODEL, "--data", "pixels.npy", "--labels", "short.npy"], "labels (5,)"),
        ([MODEL, "--data", "tests.support.trained:nothing"], "cannot be loaded"),
        (["digit", "--data", "words.npz"], "digits"),
    ],
)
def test_the_command_refuses_bad_input(capsys, arguments, said):
    assert main(["evaluate", *arguments]) == 1
    assert said in capsys.readouterr().err
