"""The baseline as TOML: sorted, one figure a line, so that a diff shows what moved."""

from __future__ import annotations

import json
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness._cache import write_atomically
from harness._text_file import decode
from harness.errors import BenchFault
from harness.record._baseline import Baseline
from harness.record._checks import fraction, known_key, parse_thresholds
from harness.record._metrics import METRICS
from harness.record._reference import Reference, Source
from harness.record._result import to_plain

_VERSION = 2
_LARGEST_FILE = 64 * 1024**2
_HEADER = """\
# Written by `et-hil baseline`, which keeps the thresholds you set here but not your comments.
# They are fractions: for all tests under [thresholds], for one as `thresholds.latency = 0.05`.
"""
# TOML has no end of its own, and a file cut short would otherwise lose its last tests unseen.
_END = "end"
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def write_baseline(path: str | os.PathLike[str], baseline: Baseline) -> None:
    """Replace the file whole. One that is not a baseline of this release is left alone."""
    path = Path(path).expanduser()
    if path.exists():
        read_baseline(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.resolve(), "\n".join(_lines(baseline)).encode() + b"\n")
    except OSError as error:
        raise BenchFault(
            f"The baseline {path} cannot be written: {error.strerror}.",
            hint="Name a file in a folder you can write to.",
        ) from error


def _lines(baseline: Baseline) -> Iterator[str]:
    # Version 2 added labels and metrics. A file without them stays readable by earlier releases.
    entries = baseline.tests.values()
    limited = {*baseline.thresholds, *(name for each in entries for name in each.thresholds)}
    needs_2 = limited & METRICS.keys() or any(each.label or each.metrics for each in entries)
    yield f"{_HEADER}version = {2 if needs_2 else 1}"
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
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, tuple):
        return "[\n" + "".join(f"    {_value(item)},\n" for item in value) + "]"
    return f"{value:_}" if isinstance(value, int) and value > 9999 else repr(value)


def read_baseline(path: str | os.PathLike[str]) -> Baseline:
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise BenchFault(
            f"The baseline {path} cannot be read: {error.strerror}.",
            hint="Check the path. `et-hil baseline --out FILE` writes one from the latest run.",
        ) from error
    try:
        return _parse(path, _decode(content))
    except (ValueError, RecursionError) as error:
        raise BenchFault(
            f"The baseline {path} cannot be used: {error}.",
            hint="It was left as it is. Correct it or restore it from git; or move it aside and "
            "write a new one with `et-hil baseline`.",
        ) from error


def _decode(content: bytes) -> str:
    if len(content) > _LARGEST_FILE:
        raise ValueError(f"it is larger than {_LARGEST_FILE >> 20} MiB")
    try:
        text = decode(content)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start})") from error
    text = re.sub(r"\r+\n?", "\n", text)
    if conflict := re.search(r"^<{7} ", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ValueError(f"it has an unresolved merge conflict at line {line}")
    return text


def _parse(path: Path, text: str) -> Baseline:
    try:
        document = {key.lower(): value for key, value in tomllib.loads(text).items()}
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from error
    if "version" not in document:
        raise ValueError("it has no `version`, so it is no baseline")
    if (version := _whole("version", document["version"])) > _VERSION:
        raise BenchFault(
            f"The baseline {path} has version {version}, which is newer than this release's "
            f"{_VERSION}.",
            hint="It was left as it is. Upgrade pytest-executorch-hil.",
        )
    for key in document:
        known_key(key, ("version", "thresholds", "sources", "tests", _END))
    if _END not in document:
        raise ValueError(f"its last line, [{_END}], is missing: it is cut short, or no baseline")
    if document[_END]:
        raise ValueError(f"there are settings under [{_END}], where they would have no effect")
    sources = {
        number: Source(**_fields(f"source {number}", values, _SOURCE_KEYS, ("board", "unit")))
        for number, values in _mapping("sources", document.get("sources", {})).items()
    }
    tests = {}
    for name, values in _mapping("tests", document.get("tests", {})).items():
        fields = _fields(f"test {name!r}", values, _TEST_KEYS, ("source", "count"))
        if (number := str(fields.pop("source"))) not in sources:
            raise ValueError(f"test {name!r} names source {number}, which is not there")
        tests[name] = Reference(sources[number], **fields)
    return Baseline(tests, _thresholds("thresholds", document.get("thresholds", {})))


_Reader = Callable[[str, Any], Any]


def _fields(
    where: str, table: object, readers: Mapping[str, _Reader], required: tuple[str, ...]
) -> dict[str, Any]:
    fields = {}
    try:
        for written, value in _mapping("it", table).items():
            key = known_key(written, readers)
            fields[key] = readers[key](key, value)
        if missing := [key for key in required if key not in fields]:
            raise ValueError(f"{missing[0]} is missing")
    except ValueError as error:
        raise ValueError(f"in {where}, {error}") from error
    return fields


def _mapping(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{key} is {value!r}, not a table")
    return value


def _integer(key: str, value: object) -> int:
    try:
        return int(str(value))
    except ValueError:
        raise ValueError(f"{key} is {value!r}, not a whole number") from None


def _whole(key: str, value: object) -> int:
    if (number := _integer(key, value)) < 0:
        raise ValueError(f"{key} is {value!r}, which is negative")
    return number


def _finite(key: str, value: object) -> float:
    if math.isinf(number := fraction(key, value)):
        raise ValueError(f"{key} is {value!r}, which nothing could exceed")
    return number


def _number(key: str, value: object) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(str(value))):
            return number
    raise ValueError(f"{key} is {value!r}, not a number")


def _text(key: str, value: object) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"{key} is {value!r}, not text")
    return str(value)


def _names(key: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError(f"{key} is {value!r}, not a list")
    return tuple(_text(key, item) for item in value)


def _table_of(read: _Reader) -> _Reader:
    return lambda key, value: {
        name: read(f"{key}.{name}", item) for name, item in _mapping(key, value).items()
    }


def _thresholds(key: str, value: object) -> dict[str, float]:
    return parse_thresholds(_mapping(key, value))


_SOURCE_KEYS: dict[str, _Reader] = {
    **dict.fromkeys(("board", "unit", "placement", "date", "commit", "bench", "image"), _text),
    "clock_hz": _whole,
    "versions": _table_of(_text),
}
_TEST_KEYS: dict[str, _Reader] = {
    **dict.fromkeys(("source", "count"), _whole),
    **dict.fromkeys(("flow", "program", "error_unit", "label"), _text),
    **dict.fromkeys(("noise", "error", "error_noise"), _finite),
    **dict.fromkeys(("delegated", "fallback"), _names),
    **dict.fromkeys(("memory", "operators"), _table_of(_whole)),
    "metrics": _table_of(_number),
    "seed": _integer,
    "thresholds": _thresholds,
}
