"""JSON that every reader accepts, whatever the figures are."""

from __future__ import annotations

import json
import re

_STRING_OR_NOT_FINITE = re.compile(r'"(?:[^"\\]|\\.)*"|Infinity|NaN')
_SPELLINGS = {"Infinity": "1e999", "NaN": "null"}


def json_text(value: object, *, indent: int | None = None) -> str:
    """Infinity becomes a number that is too large, and so reads back as it was. NaN is null."""
    text = json.dumps(value, indent=indent, separators=None if indent else (",", ":"))
    if not any(word in text for word in _SPELLINGS):
        return text
    return _STRING_OR_NOT_FINITE.sub(lambda found: _SPELLINGS.get(found[0], found[0]), text)
