"""TOML files as people save them, read with errors that name the file and the key."""

from __future__ import annotations

import json
import math
import re
import shlex
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from harness._text import canonical, did_you_mean, parse_size
from harness.errors import BenchFault


def resolve(path: str, folder: Path) -> Path:
    try:
        return (folder / Path(path.strip()).expanduser()).resolve()
    except (RuntimeError, ValueError) as error:
        raise BenchFault(f"{path!r} is no usable path: {error}") from error


def read_toml(file: Path, known: Collection[str], *, version: int, most_mib: int = 1) -> TomlTable:
    """`version` is the newest that is read."""
    try:
        with file.open("rb") as stream:
            content = stream.read((most_mib << 20) + 1)
    except OSError as error:
        raise BenchFault(
            f"{file} cannot be read: {error.strerror}.", hint="Check the path."
        ) from error
    if len(content) > most_mib << 20:
        raise BenchFault(
            f"{file} is larger than {most_mib} MiB.", hint="Check that it is the right file."
        )
    try:
        # Text pasted from a web page brings no-break spaces.
        # JSON has the same choice of encodings as editors give: UTF-8, -16 or -32, marked or not.
        text = content.decode(json.detect_encoding(content)).replace("\N{NO-BREAK SPACE}", " ")
        text = re.sub(r"\r+\n?", "\n", text)
        if conflict := re.search(r"^<{7} ", text, re.MULTILINE):
            line = text.count("\n", 0, conflict.start()) + 1
            raise ValueError(f"it has an unresolved merge conflict at line {line}")
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BenchFault(
            f"{file} is not valid TOML: {error}.", hint="Correct it, and save it as UTF-8."
        ) from error
    found = TomlTable(values, file).integer("version", version)
    if not 1 <= found <= version:
        raise BenchFault(
            f"{file} has format version {found}, and this release reads version {version}.",
            hint="Upgrade pytest-executorch-hil, or correct the `version` line.",
        )
    return TomlTable(values, file, known={"version", *known})


class TomlTable:
    """One TOML table. A getter without a default requires its key."""

    def __init__(
        self,
        values: Mapping[str, Any],
        file: Path,
        prefix: str = "",
        known: Collection[str] | None = None,
    ) -> None:
        self.file = file
        self.names = tuple(values)
        self._prefix = prefix
        self._values: dict[str, Any] = {}
        allowed = None if known is None else set(map(canonical, known))
        for name, value in values.items():
            if canonical(name) in self._values:
                raise self.error(name, "is given twice", "Remove one.")
            if allowed is not None and canonical(name) not in allowed:
                raise self.error(name, "is no known key", did_you_mean(name, known or ()))
            self._values[canonical(name)] = value

    def __contains__(self, key: str) -> bool:
        return canonical(key) in self._values

    def error(self, key: str, problem: str, hint: str) -> BenchFault:
        return BenchFault(f"{self.file}: {self._prefix}{key} {problem}.", hint=hint)

    def raw(self, key: str, default: Any = None) -> Any:
        if key not in self and default is None:
            raise self.error(key, "is missing", "Add it.")
        return self._values.get(canonical(key), default)

    def _wrong(self, key: str, wanted: str) -> BenchFault:
        return self.error(key, f"is {self.raw(key)!r}", f"Make it {wanted}.")

    def text(self, key: str, default: str | None = None) -> str:
        value = self.raw(key, default)
        # A probe's serial number may be all digits.
        if type(value) not in (str, int):
            raise self._wrong(key, "text in quotes")
        return str(value).strip()

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        return self._one_of(key, self.text(key, default), choices)

    def choices(self, key: str, choices: Collection[str]) -> tuple[str, ...]:
        return tuple(self._one_of(key, value, choices) for value in self.texts(key))

    def _one_of(self, key: str, value: str, choices: Collection[str]) -> str:
        for choice in choices:
            if canonical(choice) == canonical(value):
                return choice
        raise self.error(key, f"has the unknown value {value!r}", did_you_mean(value, choices))

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.raw(key, [])
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list) or any(type(each) not in (str, int) for each in values):
            raise self._wrong(key, "a list of texts")
        return tuple(map(str, values))

    def flag(self, key: str, default: bool) -> bool:
        value = str(self.raw(key, default)).strip().casefold()
        if value not in ("true", "false"):
            raise self._wrong(key, "true or false")
        return value == "true"

    def integer(
        self, key: str, default: int | None = None, *, least: int = 0, bits: int = 32
    ) -> int:
        value = self.raw(key, default)
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
        try:
            number = int(text, 16 if text.casefold().startswith("0x") else 10)
        except ValueError:
            raise self._wrong(key, "a whole number") from None
        if not least <= number < 1 << bits:
            raise self._wrong(key, f"a number from {least} to {(1 << bits) - 1}")
        return number

    def number(self, key: str, default: float | None = None, *, least: float = 0) -> float:
        try:
            number = float(str(self.raw(key, default)))
        except ValueError:
            number = math.nan
        if not least <= number < math.inf:
            raise self._wrong(key, f"a number of at least {least:g}")
        return number

    def seconds(self, key: str, default: float) -> float:
        try:
            number = float(str(self.raw(key, default)))
        except ValueError:
            number = math.nan
        if not 0 < number < math.inf:
            raise self._wrong(key, "a number of seconds above 0")
        return number

    def size(self, key: str, default: int | None = None) -> int:
        size = parse_size(str(self.raw(key, default))) or 0
        if not 0 < size <= 1 << 30:
            raise self._wrong(key, 'a size of at most 1 GiB, such as 4096, "512 KiB" or "2 MiB"')
        return size

    def path(self, key: str) -> Path:
        return resolve(self.text(key), self.file.parent)

    def command(self, key: str) -> tuple[str, ...]:
        """A program and its arguments. Text is split into words; no shell ever sees it."""
        value = self.raw(key, [])
        try:
            words = tuple(shlex.split(value)) if isinstance(value, str) else self.texts(key)
        except ValueError:
            raise self._wrong(key, "a list of words, or text with matching quotes") from None
        if words and "/" in words[0]:
            # Not resolved: a program may depend on the name of the link it is called by.
            return (str(self.file.parent / Path(words[0]).expanduser()), *words[1:])
        return words

    def table(self, key: str, known: Collection[str] | None = None) -> TomlTable:
        value = self.raw(key, {})
        if not isinstance(value, dict):
            raise self._wrong(key, f"a table, headed [{self._prefix}{key}]")
        return TomlTable(value, self.file, f"{self._prefix}{key}.", known)

    def entries(self, key: str) -> Iterator[tuple[str, TomlTable]]:
        """Yields each key of a table in which case matters, with a table that
        holds only that key.
        """
        value = self.raw(key, {})
        if not isinstance(value, dict):
            raise self._wrong(key, f"a table, headed [{self._prefix}{key}]")
        for name, item in value.items():
            yield name, TomlTable({name: item}, self.file, f"{self._prefix}{key}.")

    def tables(self, key: str, known: Collection[str]) -> list[TomlTable]:
        value = self.raw(key, [])
        if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
            raise self._wrong(key, "a list of tables")
        return [TomlTable(each, self.file, f"{self._prefix}{key}.", known) for each in value]
