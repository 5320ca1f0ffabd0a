"""Carries a user's comments from a TOML file into the text that replaces it."""

from __future__ import annotations

import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeAlias

from harness._text import canonical

_Place: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[\[\]{}=\n]''',
    re.DOTALL,
)


class _Statement(NamedTuple):
    """A table's header, or a key with its value."""

    table: tuple[str, ...]
    key: tuple[str, ...]
    """Empty for a header."""
    text: str
    above: list[str]
    """The comments on the lines before it, and within it."""
    beside: str


def with_comments(new: str, old: str, *, but: Collection[str]) -> str:
    """`new` with the comments of `old` but for the listed ones. It must end with a header.

    A comment stays with its key, or else with its table. Those of a table that is gone come
    before the last statement, and so do its thresholds.
    """
    statements = list(_statements(new))
    places, last = {(each.table, each.key) for each in statements}, statements[-1]
    above: dict[_Place, list[str]] = defaultdict(list)
    beside: dict[_Place, str] = {}
    gone: dict[tuple[str, ...], list[str]] = defaultdict(list)
    # The added header takes the comments at the very end.
    for each in _statements(f"{old}\n[{last.table[0]}]"):
        place, comments = (each.table, each.key), [c for c in each.above if c not in but]
        if place in places:
            above[place] += comments
            beside[place] = each.beside or beside.get(place, "")
            continue
        comments += [each.beside] if each.beside else []
        if (each.table, ()) in places:
            above[each.table, ()] += comments
        else:
            is_threshold = "thresholds" in map(canonical, (*each.table[2:], *each.key))
            had = each.text.splitlines() if is_threshold and each.key else []
            gone[each.table[:2]] += [*comments, *(f"# {line}" for line in had)]
    for table, comments in gone.items():
        if comments:
            above[last.table, ()] += [f"# Of {'.'.join(table)!r}, which is gone:", *comments]
    lines = []
    for each in statements:
        place = each.table, each.key
        lines += [] if each.key else [""]
        lines += [*each.above, *above[place], f"{each.text}  {beside.get(place, '')}".rstrip()]
    return "\n".join(lines) + "\n"


def _statements(text: str) -> Iterator[_Statement]:
    table: tuple[str, ...] = ()
    comments: list[str] = []
    start = depth = equals = 0
    beside = ""
    text += "\n"
    for token in _TOKEN.finditer(text):
        word = token[0]
        depth += (word in "[{") - (word in "]}")
        if word == "=":
            equals = equals or token.start()
        elif word.startswith("#") and depth:
            comments.append(word.rstrip())
        elif word.startswith("#"):
            beside = word
        elif word == "\n" and not depth:
            statement = text[start : token.start()].removesuffix(beside).strip()
            if statement:
                key = _names(f"{text[start:equals]} = 0") if equals else ()
                table = table if equals else _names(statement)
                yield _Statement(table, key, statement, comments, beside.rstrip())
                comments = []
            elif beside:
                comments.append(beside.rstrip())
            start, equals, beside = token.end(), 0, ""


def _names(statement: str) -> tuple[str, ...]:
    """The parts of its dotted name, however they are quoted."""
    names, value = [], tomllib.loads(statement)
    while isinstance(value, dict) and value:
        ((name, value),) = value.items()
        names.append(name)
    return tuple(names)
