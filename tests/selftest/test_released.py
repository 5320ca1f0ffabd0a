"""Failure folders that releases wrote. Only the paths in with-model/ were changed."""

import json
from pathlib import Path

import pytest

from harness import Mismatch, ModelFailure
from harness.flows import register_flow
from harness.fuzz import shrink
from harness.run import open_board
from harness.verdict import load_failure, replay
from tests.support.labs import faulty_lab
from tests.support.planted_bugs import WRONG_PASS

RELEASED = Path(__file__).with_name("released")


def test_its_failure_folders_replay(sound, tmp_path):
    assert replay(sound, RELEASED / "mismatch").passed
    # That one holds the faulty board's outputs as if they were the reference.
    with pytest.raises(ModelFailure, match="gives other outputs"):
        replay(sound, RELEASED / "self-judged")
    with open_board("faulty", lab=faulty_lab(tmp_path)) as faulty:
        verdict = replay(faulty, RELEASED / "mismatch")
        assert verdict.diverging_operator.startswith("aten::sigmoid.out")
        with pytest.raises(Mismatch, match="gives the same outputs"):
            replay(faulty, RELEASED / "self-judged")


def test_its_kept_model_shrinks(sound, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.fuzz._shrinking._MOST_ATTEMPTS", 3)
    register_flow(WRONG_PASS)
    assert not replay(sound, RELEASED / "with-model").passed
    finding = shrink(sound, RELEASED / "with-model", tmp_path)
    assert finding.operators < 3 and finding.cause.wrong_pass == "ForgetsUpperBound"


def test_the_options_that_it_did_not_keep_are_read_from_what_it_did(tmp_path):
    manifest = json.loads((RELEASED / "with-model/failure.json").read_text())
    manifest["cause"] = {"kind": "bad memory access"}
    manifest["provenance"]["placement"] = "weights in flash, pools cached"
    (tmp_path / "failure.json").write_text(json.dumps(manifest))
    options = load_failure(tmp_path).options
    assert (options.sanitize, options.weights, options.cached_pools) == (True, "flash", True)
