"""What release 0.1.0 promised. The files in released/ were written by it."""

from pathlib import Path

import pytest

from harness import Mismatch, ModelFailure
from harness.run import open_board
from harness.verdict import replay
from tests.support.labs import faulty_lab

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
