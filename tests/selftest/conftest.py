import pytest

from harness.run import open_board


@pytest.fixture(scope="session")
def native():
    with open_board("native") as board:
        yield board
