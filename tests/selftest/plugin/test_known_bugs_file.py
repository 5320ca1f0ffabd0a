"""The suites' list of expected failures, as people type it."""

import pytest

from tests.support import known_bugs

TEXT = '[[bug]]\nreason = "It is wrong."\nmessage = "differs"\nexecutorch = ">=1"\ntests = ["x*"]\n'


@pytest.mark.parametrize(
    "content",
    [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), TEXT.replace('["x*"]', '"x*"').encode()],
)
def test_it_marks_the_same_tests_however_it_was_saved(tmp_path, content):
    (file := tmp_path / "known.toml").write_bytes(content)
    assert known_bugs.mark_from_file("xy", file) and not known_bugs.mark_from_file("y", file)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[[bug]]", "[[bugs]]", "Did you mean bug"),
        ("[[bug]]", "[bug]", "a list of tables"),
        ('"differs"', '"("', "message cannot be used"),
        ('"differs"', '""', "it is empty"),
        ('">=1"', '"1.5"', "executorch cannot be used"),
        ('["x*"]', "[]", "names no test"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, words):
    (file := tmp_path / "known.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(pytest.UsageError, match=words):
        known_bugs.entries(file)
