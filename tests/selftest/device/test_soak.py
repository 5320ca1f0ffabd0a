import pytest

from tests.support.labs import BOTH_BOARDS
from tests.support.soak import soak


@pytest.mark.parametrize("board", BOTH_BOARDS)
def test_no_fault_leads_to_a_wrong_verdict_or_a_lost_result(board, tmp_path):
    tally = soak(board, 260, tmp_path, every=20)
    assert tally["results"] == 260
    assert all(tally[what] for what in ("resends", "recoveries", "wrong references caught", "hang"))
