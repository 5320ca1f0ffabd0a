import json

import pytest
from torch import nn

from harness import ModelFailure
from harness.cli import main
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check, keep_run, load_failure, replay
from harness.verdict._folder import BoardOptions
from tests.support.labs import needs_m33_runtime
from tests.support.small_models import noise

X = (noise(8),)


@pytest.fixture(scope="module")
def program():
    return compile_model(nn.Sigmoid(), X)


def edit(folder, **changes):
    file = folder / "failure.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@needs_m33_runtime
def test_a_replay_has_the_options_that_the_failure_had(program, tmp_path):
    with open_board("qemu-m33", sanitize=True, embed=True, weights="flash") as board:
        folder = check(board, program, X, expected=X, failures=tmp_path).folder
    with open_board("qemu-m33") as board:
        again = replay(board, folder, failures=tmp_path)
        assert BoardOptions.of(board) == BoardOptions()
        moved = replay(board, folder, weights="sram")
    assert load_failure(again.folder).options == BoardOptions(True, True, "flash")
    placements = [each.runs[0].provenance.placement for each in (again, moved)]
    assert ["weights in flash" in each for each in placements] == [True, False]


def test_a_pass_names_the_options_that_the_board_lacks(faulty, program, tmp_path, capsys):
    folder = check(faulty, program, X, failures=tmp_path).folder
    edit(folder, options={"weights": "flash", "cached_pools": True})
    assert main(["replay", str(folder)]) == 0
    assert "Not checked: weights in flash.\nNot checked: cached pools." in capsys.readouterr().out


def test_a_wrong_program_passes_on_no_board(faulty, sound, program, tmp_path):
    folder = check(faulty, program, X, failures=tmp_path).folder
    edit(folder, cause={"kind": "mismatch", "culprit": "rewrite", "wrong_pass": "Fold"})
    with pytest.raises(ModelFailure, match="itself is wrong, on any board: mismatch in Fold"):
        replay(sound, folder).raise_on_mismatch()


def test_outputs_that_a_test_rejected_do_not_pass_by_another_reference(sound, program, tmp_path):
    outputs = sound.run(program, X).outputs
    keep_run(sound, program, X, outputs, method=None, failures=tmp_path, name="t", seed=1)
    with pytest.raises(ModelFailure, match="same outputs as the run that its test failed"):
        replay(sound, tmp_path / "t").raise_on_mismatch()


def test_a_folder_that_cannot_be_written_hides_no_failure(faulty, program, tmp_path, monkeypatch):
    monkeypatch.setattr(type(program), "save", lambda *_: 1 / 0)
    said = check(faulty, program, X, failures=tmp_path).explanation
    assert "aten::sigmoid.out" in said and "ZeroDivisionError" in said
    assert "et-hil replay" not in said
