import pytest

from harness.run import open_board
from tests.support.labs import faulty_lab


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with open_board("faulty", lab=faulty_lab(tmp_path_factory.mktemp("lab"))) as board:
        yield board
