import pytest

from harness.cli import main


@pytest.fixture
def et_hil(capsys, tmp_path, monkeypatch):
    """Runs a command in the test's folder, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return run
