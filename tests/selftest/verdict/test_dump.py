import json

import numpy as np
import pytest
import torch
from torch import nn

from harness import ModelFailure
from harness.cli import main
from harness.program import compile_model
from harness.verdict import check
from tests.support.small_models import Calling, noise, seeded


class Network(nn.Module):
    """The faulty board spoils element 5 of a sigmoid, which only an open gate lets out."""

    def __init__(self, middle):
        super().__init__()
        self.first = nn.Conv1d(2, 4, 3)
        self.middle = Calling(middle)
        self.last = nn.Conv1d(4, 2, 1)

    def forward(self, x, gate):
        return self.last(self.middle(self.first(x))) * gate


SAMPLES = [(noise(1, 2, 5, seed=n), torch.tensor([gate])) for n, gate in enumerate((0.0, 1.0))]


def network(middle=torch.sigmoid):
    return seeded(lambda: Network(middle)).requires_grad_(False)


@pytest.fixture(scope="module")
def failure(faulty, tmp_path_factory):
    program = compile_model(network(), SAMPLES)
    return check(faulty, program, SAMPLES, failures=tmp_path_factory.mktemp("failures")).folder


@pytest.fixture
def replay(faulty, capsys):
    def run(folder, *arguments):
        lab = ["--lab", faulty.benches[0].lab_file, "--board", "faulty"]
        status = main(list(map(str, ["replay", folder, *lab, "--dump-tensors", *arguments])))
        return status, "".join(capsys.readouterr())

    return run


def index_of(out):
    return json.loads((out / "tensors.json").read_text())


def test_each_layers_result_is_written_for_the_sample_that_fails(failure, replay, tmp_path):
    status, said = replay(failure, tmp_path)
    assert status == 1 and "first wrong" in said and "does not match" in said
    index = index_of(tmp_path)
    assert (index["version"], index["sample"]) == (1, 1)
    assert [each["layer"] for each in index["tensors"] if each["first_wrong"]] == ["middle"]

    def load(layer):
        (folder,) = tmp_path.glob(f"*-{layer}")
        return [np.load(folder / f"{n}.npy") for n in ("board", "reference", "reference-alone")]

    model = network()
    right = model.middle(model.first(SAMPLES[1][0]))
    board, reference, _ = load("middle")
    np.testing.assert_allclose(reference, right, atol=1e-6)
    assert np.flatnonzero(abs(board - reference) > 0.2).tolist() == [5]
    board, reference, alone = load("last")
    np.testing.assert_allclose(reference, model.last(right), atol=1e-6)
    np.testing.assert_allclose(board, alone, atol=1e-6)
    assert abs(board - reference).max() > 1e-3


def test_a_crash_replaces_an_earlier_dump_with_what_came_before_it(
    faulty, failure, replay, tmp_path
):
    out = tmp_path / "out"
    assert replay(failure, out, "--sample", 0)[0] == 1
    (out / "notes.txt").write_text("mine")
    assert index_of(out)["sample"] == 0 and list(out.glob("*-last"))
    edited = [next(out.glob(f"*-{layer}")) / "board.npy" for layer in ("first", "middle")]
    for file in edited:
        file.write_text("edited")
    with pytest.raises(ModelFailure) as caught:
        check(faulty, compile_model(network(torch.sinh), SAMPLES), SAMPLES, failures=tmp_path)

    status, said = replay(caught.value.logs, out)
    assert status == 1 and "up to instruction 1" in said and "aten::sinh" in said
    left = {"000-first", edited[1].parent.name, "notes.txt", "tensors.json"}
    assert {each.name for each in out.glob("[!.]*")} == left
    assert edited[0].with_suffix(".npy.orig").read_text() == edited[1].read_text() == "edited"


def test_another_folder_and_a_sample_that_is_not_there_are_refused(failure, replay, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    status, said = replay(failure, tmp_path)
    assert status == 2 and "neither empty nor an earlier dump" in said
    status, said = replay(failure, tmp_path / "out", "--sample", 2)
    assert status == 2 and "has 2 samples" in said
    assert [each.name for each in tmp_path.iterdir()] == ["thesis.tex"]
