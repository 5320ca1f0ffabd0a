import time

import pytest

from harness.cli import _progress


@pytest.mark.parametrize("may_be_silent", [False, True])
def test_a_long_silence_is_broken(monkeypatch, capfd, may_be_silent):
    monkeypatch.setattr(_progress, "_LONGEST_SILENCE_SECONDS", 0.01)
    said = ""
    with _progress.showing_progress(may_be_silent=may_be_silent):
        for _ in range(10 if may_be_silent else 1000):
            time.sleep(0.02)
            if said := capfd.readouterr().err:
                break
    assert ("still working" in said) != may_be_silent
