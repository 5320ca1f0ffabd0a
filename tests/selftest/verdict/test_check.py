import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from harness import ModelFailure
from harness.cli import main
from harness.models import digits
from harness.program import compile_model, read_program
from harness.verdict import Tolerance, WeakReferenceWarning, check, check_bundled, replay
from tests.support.labs import faulty_lab

X = torch.linspace(-2, 2, 12).reshape(3, 4)


class Mixed(nn.Module):
    def forward(self, x, halves, factor):
        return torch.sigmoid(x).reshape(2, 6), halves * factor, x.argmax()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3, 4))

    def forward(self, x):
        self.total += x
        return self.total * 2


class Sinh(nn.Module):
    def forward(self, x):
        return torch.sinh(x)


SAMPLES = [(X * k, X.to(torch.bfloat16), 2) for k in (1, -1)]


@pytest.fixture(scope="module")
def mixed():
    return compile_model(Mixed(), SAMPLES[0])


@pytest.fixture(scope="module")
def folder(faulty, mixed, tmp_path_factory):
    failures = tmp_path_factory.mktemp("failures")
    return check(faulty, mixed, SAMPLES, failures=failures, name="test_x[a]", seed=7).folder


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_timing_repetitions_do_not_disturb_a_model_with_state(sound):
    verdict = check(sound, compile_model(Counter(), (X,)), [(X,)] * 3, repeat=4, profile=True)
    assert verdict.passed and [len(run.ticks) for run in verdict.runs] == [4] * 3
    np.testing.assert_allclose(verdict.runs[-1].outputs[0], X * 6, rtol=1e-6)


def test_a_program_from_a_file_is_judged_by_pytorchs_operators(sound, faulty, mixed):
    foreign = read_program(mixed.pte)
    assert check(sound, foreign, SAMPLES).passed
    verdict = check(faulty, foreign, SAMPLES)
    assert not verdict.passed and verdict.diverging_operator.startswith("aten::sigmoid.out")


def test_a_program_that_nothing_can_judge_is_refused(sound):
    foreign = read_program(compile_model(Counter(), (X,)).pte)
    with pytest.raises(ModelFailure, match=r"(?s)no reference.*expected="):
        check(sound, foreign, (X,))
    assert check(sound, foreign, [(X,), (X,)], expected=[X * 2, X * 4]).passed


@pytest.mark.parametrize(
    ("samples", "keywords", "message"),
    [
        ([], {}, "empty"),
        (SAMPLES, {"expected": X}, "outputs of 1 samples, and there are 2"),
        (SAMPLES[0], {"expected": "right"}, "not made of numbers"),
        (SAMPLES, {"tolerance": Tolerance(min_accuracy=0.5)}, "without labels"),
        (SAMPLES, {"labels": [0.5]}, "whole class number"),
    ],
)
def test_a_check_that_means_nothing_is_refused(sound, mixed, samples, keywords, message):
    with pytest.raises(ModelFailure, match=message):
        check(sound, mixed, samples, **keywords)


@pytest.mark.parametrize("expected", [(), [], torch.sigmoid(X).reshape(2, 6)])
def test_expecting_too_few_outputs_fails(sound, mixed, expected):
    verdict = check(sound, mixed, SAMPLES[0], expected=expected)
    assert not verdict.passed and "has 3 outputs" in verdict.explanation


def test_a_saturated_reference_passes_with_a_warning(sound):
    with pytest.warns(WeakReferenceWarning, match="saturated"):
        verdict = check(sound, compile_model(nn.Softmax(1), (X,)), (X * 1000,))
    assert verdict.passed and verdict.warnings


def test_accuracy_over_a_labelled_set_decides_the_verdict(sound):
    images, labels = (each[:30] for each in digits.data(held_out=True))
    samples = [(image[None],) for image in images]
    program, floor = compile_model(digits.trained(), samples[0]), Tolerance(min_accuracy=0.9)
    right = (digits.trained()(images).argmax(1) == labels).double().mean().item()

    verdict = check(sound, program, samples, labels=labels, tolerance=floor)
    assert verdict.passed and verdict.metrics["accuracy"] == pytest.approx(right)

    verdict = check(sound, program, samples, labels=(labels + 1) % 10, tolerance=floor)
    assert (verdict.passed, verdict.culprit) == (False, "reference")
    assert verdict.cause.kind == "bound missed"


@pytest.mark.parametrize(("error", "passes"), [(0, True), (0.01, False)])
def test_a_bundled_program_is_judged_by_its_own_outputs(sound, tmp_path, error, passes):
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program import config, serialize
    from executorch.exir import to_edge

    manager = to_edge(torch.export.export(Sinh(), (X,))).to_executorch()
    cases = [
        config.MethodTestCase([X], [X.sinh()]),
        config.MethodTestCase([-X], [error - X.sinh()]),
    ]
    bundle = BundledProgram(manager, [config.MethodTestSuite("forward", cases)])
    path = tmp_path / "sinh.bpte"
    path.write_bytes(serialize.serialize_from_bundled_program_to_flatbuffer(bundle))

    (verdict,) = check_bundled(sound, path)

    assert verdict.passed == passes and len(verdict.runs) == 2
    assert passes or "Sample 1, output 0" in verdict.explanation


def test_a_plain_program_is_no_bundle(sound, mixed):
    with pytest.raises(ModelFailure, match="no test cases"):
        check_bundled(sound, mixed)


def test_a_failure_folder_holds_the_whole_case(folder, mixed):
    manifest = json.loads((folder / "failure.json").read_text())
    assert (manifest["version"], manifest["seed"], manifest["name"]) == (3, 7, "test_x[a]")
    assert {"executorch", "torch"} <= manifest["versions"].keys()
    assert (folder / "program/program.pte").read_bytes() == mixed.pte
    assert (folder / "image.elf").read_bytes()[:4] == b"\x7fELF"
    assert (folder / "device.log").exists()
    assert all((folder / f"serial-{way}.bin").stat().st_size for way in ("sent", "received"))
    assert "aten::sigmoid.out" in (folder / "explanation.txt").read_text()
    roles = ("input", "expected", "output", "host")
    given, expected, output, host = (np.load(folder / f"sample1/{role}0.npy") for role in roles)
    np.testing.assert_array_equal(given, -X)
    np.testing.assert_allclose(host, expected, atol=1e-6)
    assert (output - expected)[0, 5] == pytest.approx(0.25)


@pytest.mark.parametrize("name", ["test_x[a]", "../../up", "..", "", "é" * 400, "a/b\0\n" * 99])
def test_a_failure_never_touches_another_folder(faulty, mixed, folder, name):
    before = snapshot(folder)
    made = [check(faulty, mixed, SAMPLES[1], failures=folder.parent, name=name) for _ in range(2)]
    assert len({folder, made[0].folder, made[1].folder}) == 3
    assert all(verdict.folder.parent == folder.parent for verdict in made)
    assert snapshot(folder) == before


def test_a_folder_that_cannot_be_written_leaves_the_verdict(faulty, mixed, tmp_path):
    (tmp_path / "file").touch()
    verdict = check(faulty, mixed, SAMPLES, failures=tmp_path / "file")
    assert not verdict.passed and verdict.folder is None
    assert "aten::sigmoid.out" in verdict.explanation and "Writing a failure" in verdict.explanation


def test_replay_fails_on_the_faulty_board_and_passes_on_a_sound_one(folder, tmp_path, capsys):
    moved = shutil.copytree(folder, tmp_path / "moved")
    before = snapshot(moved)
    lab = str(faulty_lab(tmp_path))
    assert main(["replay", str(moved), "--board", "faulty", "--lab", lab]) == 1
    message = capsys.readouterr().err
    assert "aten::sigmoid.out" in message and "test_check.py:" in message
    assert main(["replay", str(moved)]) == 0
    assert "Passed on native" in capsys.readouterr().out
    assert snapshot(moved) == before


def test_a_crash_gets_a_folder_that_replays(faulty, sound, tmp_path):
    with pytest.raises(ModelFailure, match="et-hil replay") as caught:
        check(faulty, compile_model(Sinh(), (X,)), (X,), failures=tmp_path)
    assert "aten::sinh.out" in (caught.value.logs / "explanation.txt").read_text()
    assert replay(sound, caught.value.logs).passed


def edit_manifest(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("failure.json", Path.unlink, "no failure folder"),
        ("failure.json", lambda path: path.write_text("{"), "damaged"),
        ("failure.json", lambda path: path.write_text("[]"), "not written by et-hil"),
        ("failure.json", edit_manifest(version=4), "Upgrade"),
        ("failure.json", edit_manifest(inputs=[], expected=[]), "damaged"),
        ("failure.json", edit_manifest(tolerance={"atol": float("nan")}), "atol"),
        ("sample1/expected0.npy", lambda path: path.write_bytes(b""), "damaged"),
        ("sample0/input0.npy", Path.unlink, "input0.npy"),
        ("program/program.pte", lambda path: path.write_bytes(b"no"), "damaged"),
    ],
)
def test_a_damaged_folder_is_a_bench_fault(folder, tmp_path, capsys, file, damage, message):
    copy = shutil.copytree(folder, tmp_path / "copy")
    damage(copy / file)
    assert main(["replay", str(copy)]) == 2
    assert message in capsys.readouterr().err
