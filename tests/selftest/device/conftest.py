import pytest

from harness.run import open_board
from tests.support.faults import Line, assert_sound, misbehaving_lab
from tests.support.labs import BOTH_BOARDS


@pytest.fixture
def line(monkeypatch):
    return Line(monkeypatch)


@pytest.fixture(params=BOTH_BOARDS)
def unruly(request, tmp_path, line):
    """A board that is up, whose tanh takes orders and whose serial line can be tampered with."""
    lab = misbehaving_lab(tmp_path, request.param)
    with open_board("bench", lab=lab, results=tmp_path / "results") as board:
        assert_sound(board)
        yield board
