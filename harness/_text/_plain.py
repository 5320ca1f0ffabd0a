"""Names, logs, figures and tables as text that stays text, wherever it is shown."""

from __future__ import annotations

import difflib
import json
import math
import re
from collections.abc import Collection, Iterable, Sequence

# Control characters drive terminals, and the bidirectional ones reorder what follows them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_MARKDOWN = re.compile(r"[\\`*_\[\]|~$]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# GitHub links these even when they are escaped; an invisible joiner after them stops it.
_AUTOLINK = re.compile(r"@|#(?=\d)|:(?=//)|\bwww(?=\.)|:(?=[\w+-]+:(?!:))(?<!::)", re.IGNORECASE)
_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_MOST_LISTED = 30
_STRING_OR_NOT_FINITE = re.compile(r'"(?:[^"\\]|\\.)*"|Infinity|NaN')
_SPELLINGS = {"Infinity": "1e999", "NaN": "null"}


def printable(text: str) -> str:
    """`text` with everything unprintable, other than line breaks and tabs, written as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def shorten(text: str, limit: int) -> str:
    """Keeps about `limit` characters from both ends, since a log's cause is often its last line."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def csv_cell(value: object) -> str:
    """A field for `csv.writer` that no spreadsheet takes for a formula. Numbers stay numbers."""
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value)
    text = printable(str(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def markdown_cell(value: object) -> str:
    """One line of Markdown that shows `value` as it is: no markup, HTML, link or mention."""
    if value is None:
        return ""
    text = _AUTOLINK.sub("\\g<0>\u2060", one_line(str(value)))
    return _MARKDOWN.sub(r"\\\g<0>", text).translate(_ENTITIES)


def percent(fraction: float) -> str:
    if math.isinf(fraction):
        return "from zero"
    return f"{fraction:+.2%}" if abs(fraction) < 0.1 else f"{fraction:+,.0%}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(byte_count: int) -> str:
    if byte_count < 1024:
        return f"{byte_count} B"
    if byte_count < 1024**2:
        return f"{byte_count / 1024:.1f} KiB"
    return f"{byte_count / 1024**2:.2f} MiB"


def parse_size(text: str) -> int | None:
    """The bytes that text such as "512 KiB", "4096" or "0x1000" stands for, if it is a size."""
    text = text.strip().casefold()
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)\s*([a-z]*)", text)
    if match and match[2] in _UNITS:
        return round(float(match[1]) * _UNITS[match[2]])
    return int(text, 16) if re.fullmatch(r"0x[0-9a-f]{1,12}", text) else None


def error_text(error: float | None, unit: str) -> str:
    if error is None:
        return ""
    return f"{error:.3g} {unit}" if unit == "lsb" else f"{error:.3g}"


def canonical(name: str) -> str:
    """Names compare without regard to letter case, or to - against _."""
    return name.strip().casefold().replace("-", "_")


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is a spelling of."""
    return next((each for each in known if canonical(each) == canonical(name)), None)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Sentences with the closest known name and the others; of a long list, the nearest five."""
    names = {canonical(each): each for each in sorted(known)}
    close = difflib.get_close_matches(canonical(name), names, n=1, cutoff=0.4)
    guess = f"Did you mean {names[close[0]]}? " if close else ""
    if len(names) <= _MOST_LISTED:
        return f"{guess}Known: {', '.join(names.values()) or 'none'}."
    nearest = difflib.get_close_matches(canonical(name), names, n=5, cutoff=0)
    return f"{guess}Nearest: {', '.join(names[each] for each in nearest)}."


def format_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[int] = (),
    rule: bool = False,
) -> str:
    """A line for each row. `right` has the numbers of the columns that align to the right."""
    cells = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if rule:
        cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def json_text(value: object, *, indent: int | None = None) -> str:
    """Infinity becomes a number that is too large, and so reads back as it was. NaN is null."""
    text = json.dumps(value, indent=indent, separators=None if indent else (",", ":"))
    if not any(word in text for word in _SPELLINGS):
        return text
    return _STRING_OR_NOT_FINITE.sub(lambda found: _SPELLINGS.get(found[0], found[0]), text)
