from tests.support.projects import PYTEST, run

TESTS = """
import pytest

def test_needs_nothing():
    raise AssertionError

@pytest.mark.skipif(False, reason="installed")
def test_has_what_it_needs():
    pass

@pytest.mark.skipif(True, reason="SOME_SDK is not set")
def test_lacks_what_it_needs():
    pass
"""


def test_the_lab_command_fails_where_a_test_would_skip(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    status, output = run(*PYTEST, "-p", "tests.support.lab_only", cwd=tmp_path)
    assert status == 1 and "SOME_SDK is not set" in output
    assert "1 passed, 1 deselected, 1 error" in output
