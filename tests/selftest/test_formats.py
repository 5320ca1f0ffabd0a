"""Versioned JSON formats."""

import json
import math
from dataclasses import dataclass

import pytest

from harness._system import JsonFormat, structure, unchanged

NOTES = JsonFormat("notes", (lambda old: {"lines": [old["line"]]}, unchanged))


@dataclass(frozen=True)
class Notes:
    lines: tuple[str, ...]
    weight: float = 0.0


def test_each_version_is_read_as_the_latest():
    old = {"format": "notes", "version": 1, "line": "a"}
    new = NOTES.stamped({"lines": ["a"]})
    assert new["version"] == 3
    assert NOTES.read(json.dumps(old)) == NOTES.read(json.dumps(new)) == {"lines": ["a"]}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[]", "not a JSON object"),
        ('{"format": "other", "version": 1}', "its format is not 'notes'"),
        ('{"format": "notes"}', "its version is None"),
        ('{"format": "notes", "version": 0}', "its version is 0"),
        ('{"format": "notes", "version": 4}', "a later release wrote it"),
    ],
)
def test_other_documents_are_refused(text, reason):
    with pytest.raises(ValueError, match=reason):
        NOTES.read(text)


def test_structuring_converts_no_value():
    assert structure({"lines": ["a"], "more": 1}, Notes) == Notes(("a",))
    assert math.isnan(structure({"lines": [], "weight": None}, Notes).weight)
    with pytest.raises(TypeError, match="None is not of type str"):
        structure({"lines": [None]}, Notes)
    with pytest.raises(KeyError, match="lines"):
        structure({}, Notes)
