"""The baseline as TOML. It is sorted, with one figure a line, so that a diff shows what moved."""

from __future__ import annotations

import json
import math
import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast, get_args

from harness._system import TomlTable, read_toml, write_atomically
from harness._text import canonical
from harness.errors import BenchFault
from harness.record._baseline import Baseline
from harness.record._formats import to_plain, upgraded_entry
from harness.record._limits import parse_thresholds
from harness.record._reference import BaselineEntry, MeasuredOn
from harness.record._result import CountOf

# Version 2 added labels and metrics, version 3 kernels, and version 4 what a count is of.
_VERSION = 4
_HEADER = (
    "# Written by `et-hil baseline`, which keeps the thresholds and comments that you add.",
    "# Thresholds are fractions: for all tests under [thresholds], "
    "for one as `thresholds.latency = 0.05`.",
)
_EARLIER_HEADER = (
    "# Written by `et-hil baseline`, which keeps the thresholds you set here but not your "
    "comments.",
    "# They are fractions: for all tests under [thresholds], "
    "for one as `thresholds.latency = 0.05`.",
)
# TOML has no end of its own, and a file cut short would otherwise lose its last tests unseen.
_END = "end"
_TOP_KEYS = ("thresholds", "sources", "tests", _END)
_SOURCE_KEYS = [field.name for field in fields(MeasuredOn)]
_TEST_KEYS = [field.name for field in fields(BaselineEntry)]
# TOML forbids the first, and the reader takes the second for a space.
_ESCAPES = {0x7F: "\\u007f", 0xA0: "\\u00a0"}
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_Place: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[\[\]{}=\n]''',
    re.DOTALL,
)


def write_baseline(path: str | os.PathLike[str], baseline: Baseline) -> None:
    """Updates a file, and keeps its comments. One that is no baseline is left alone."""
    path = Path(path).expanduser()
    text = "\n".join(_lines(baseline)) + "\n"
    try:
        mode = None
        if path.exists():
            read_baseline(path)
            content = path.read_bytes()
            old = content.decode(json.detect_encoding(content)).replace("\xa0", " ")
            old = re.sub(r"\r+\n?", "\n", old)
            text = with_comments(text, old, but=(*_HEADER, *_EARLIER_HEADER))
            mode = path.stat().st_mode
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.resolve(), text.encode())
        if mode is not None:
            path.chmod(mode)
    except OSError as error:
        raise BenchFault(
            f"The baseline {path} cannot be written: {error.strerror}.",
            hint="Name a file in a folder you can write to.",
        ) from error


def _lines(baseline: Baseline) -> Iterator[str]:
    yield from _HEADER
    yield f"version = {_VERSION}"
    yield from _table("thresholds", baseline.thresholds)
    tests = sorted(baseline.tests.items())
    numbers: dict[str, int] = {}
    for _, reference in tests:
        if (identity := repr(reference.source)) not in numbers:
            numbers[identity] = len(numbers) + 1
            yield from _table(f"sources.{numbers[identity]}", to_plain(reference.source))
    for name, reference in tests:
        values = to_plain(reference) | {"source": numbers[repr(reference.source)]}
        for key in ("noise", "error_noise"):
            if not values[key]:
                del values[key]
        yield from _table(f"tests.{_value(name)}", values)
    yield f"\n[{_END}]"


def _table(header: str, values: Mapping[str, Any]) -> Iterator[str]:
    yield f"\n[{header}]"
    for key, value in values.items():
        if isinstance(value, Mapping):
            for inner, item in sorted(value.items()):
                spelled = inner if _BARE_KEY.fullmatch(inner) else _value(inner)
                yield f"{key}.{spelled} = {_value(item)}"
        else:
            yield f"{key} = {_value(value)}"


def _value(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).translate(_ESCAPES)
    if isinstance(value, tuple):
        return "[\n" + "".join(f"    {_value(item)},\n" for item in value) + "]"
    return f"{value:_}" if isinstance(value, int) and value > 9999 else repr(value)


def read_baseline(path: str | os.PathLike[str]) -> Baseline:
    path = Path(path).expanduser()
    try:
        return _baseline(read_toml(path, _TOP_KEYS, version=_VERSION, most_mib=64))
    except BenchFault as error:
        error.add("context", "The baseline cannot be used:")
        error.hint += (
            " It was left as it is. Or move it aside and write a new one with `et-hil baseline`."
            if path.exists()
            else " `et-hil baseline --out FILE` writes one from the latest run."
        )
        raise


def _baseline(top: TomlTable) -> Baseline:
    top.raw("version")
    if _END not in top:
        problem = "is missing, so the file is cut short or no baseline"
        raise top.error(f"its last line, [{_END}],", problem, "Restore it from git.")
    if top.raw(_END):
        raise top.error(f"[{_END}]", "has settings under it, which have no effect", "Move them up.")
    sources = {n: _source(each.table(n, _SOURCE_KEYS)) for n, each in top.entries("sources")}
    tests = {n: _entry(each.table(n, _TEST_KEYS), sources) for n, each in top.entries("tests")}
    upgraded = {name: upgraded_entry(name, entry) for name, entry in tests.items()}
    return Baseline(upgraded, _thresholds(top))


def _source(table: TomlTable) -> MeasuredOn:
    return MeasuredOn(
        table.text("board"),
        table.text("unit"),
        table.integer("clock_hz", 0, bits=64),
        **{key: table.text(key, "") for key in ("placement", "date", "commit", "bench", "image")},
        versions={name: str(each.raw(name)) for name, each in table.entries("versions")},
    )


def _entry(table: TomlTable, sources: Mapping[str, MeasuredOn]) -> BaselineEntry:
    def counts(key: str) -> dict[str, int]:
        return {name: each.integer(name, bits=64) for name, each in table.entries(key)}

    count_of = table.choice("count_of", get_args(CountOf)) if "count_of" in table else ""
    return BaselineEntry(
        source=sources[table.choice("source", sources)],
        flow=table.text("flow", ""),
        program=table.text("program", ""),
        seed=table.integer("seed", least=-(1 << 63), bits=64) if "seed" in table else None,
        count=table.integer("count", bits=64),
        noise=table.number("noise", 0),
        error=_figure(table, "error", 0) if "error" in table else None,
        error_unit=table.text("error_unit", ""),
        error_noise=table.number("error_noise", 0),
        delegated=table.texts("delegated"),
        fallback=table.texts("fallback"),
        thresholds=_thresholds(table),
        memory=counts("memory"),
        operators=counts("operators"),
        label=str(table.raw("label", "")),
        metrics={n: _figure(each, n, -math.inf) for n, each in table.entries("metrics")},
        kernels=counts("kernels"),
        count_of=cast(CountOf, count_of),
    )


def _figure(table: TomlTable, key: str, least: float) -> float:
    """Unlike a setting, what was measured may be infinite."""
    value = table.raw(key)
    if isinstance(value, float) and math.isinf(value) and value >= least:
        return value
    return table.number(key, least=least)


def _thresholds(table: TomlTable) -> dict[str, float]:
    try:
        return parse_thresholds(
            {name: each.raw(name) for name, each in table.entries("thresholds")}
        )
    except ValueError as error:
        raise table.error("thresholds", f"cannot be used: {error}", "Correct it.") from error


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
