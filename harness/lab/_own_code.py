"""What the lab file may say of the lab's own sources."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from pathlib import Path, PurePath

from harness._system import TomlTable

# GCC's name for the language of each suffix. Only .C and .S differ from their lower case.
_LANGUAGES = {
    ".c": "c",
    **dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "c++"),
    ".s": "assembler",
    **dict.fromkeys((".S", ".sx"), "assembler-with-cpp"),
}
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl")


def language_of(name: str) -> str:
    """Returns GCC's name for the file's language, or "" if the file is not compiled."""
    suffix = PurePath(name).suffix
    return _LANGUAGES.get(suffix) or _LANGUAGES.get(suffix.lower(), "")


def require_sources(table: TomlTable, sources: Sequence[Path]) -> None:
    if len({source.name for source in sources}) < len(sources):
        raise table.error("extra_sources", "has two files of one name", "Rename one.")
    for source in sources:
        if not language_of(source.name) and source.suffix.lower() not in _HEADERS:
            raise table.error(
                "extra_sources",
                f"names {source.name}, which is no C, C++ or assembly source",
                f"It takes {', '.join(_LANGUAGES)} and headers. A library goes under libraries.",
            )


def read_compile_options(table: TomlTable) -> tuple[str, ...]:
    """Reads `compile_options`, a list or one string, and splits it into words as a shell would."""
    hint = 'Write them as in ["-O3", "-funroll-loops"], each with its value joined to it.'
    try:
        words = [word for text in table.texts("compile_options") for word in shlex.split(text)]
    except ValueError:
        raise table.error("compile_options", "has a quote that is not closed", hint) from None
    for position, word in enumerate(words):
        # CMake would take these for a list, a generator expression or the end of its quotes.
        if re.search(r";|\$<|\]=\]", word) or not (position or word.startswith("-")):
            raise table.error("compile_options", f"has {word!r}", hint)
    return tuple(words)
