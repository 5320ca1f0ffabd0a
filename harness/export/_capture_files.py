"""The files that hold what other firmware returned, and their order."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness._text import one_line
from harness.errors import ModelFailure

ARRAY_SUFFIXES = (".npy", ".npz", ".pt")
_SUFFIXES = (".bin", ".raw", *ARRAY_SUFFIXES)
_NUMBER = re.compile(r"([0-9]+)")
_MOST_NAMED = 5


def capture_files(given: Iterable[str | os.PathLike[str]]) -> list[Path]:
    paths = _by_numbers([Path(each).expanduser() for each in given])
    return [file for path in paths for file in (_in_folder(path) if path.is_dir() else [path])]


def named(files: Sequence[Path]) -> str:
    more = f" and {len(files) - _MOST_NAMED} more" if len(files) > _MOST_NAMED else ""
    return one_line(", ".join(map(str, files[:_MOST_NAMED]))) + more


def _in_folder(folder: Path) -> list[Path]:
    """Lists the captures in a folder.

    Any file but an input or a hidden one may be a capture, so one with an unknown suffix is an
    error.
    """
    files = [
        each
        for each in sorted(folder.rglob("*"), key=_numbered)
        if not each.is_dir() and not each.name.startswith("input")
        if not any(part.startswith(".") for part in each.relative_to(folder).parts)
    ]
    if others := [each for each in files if each.suffix.lower() not in _SUFFIXES]:
        raise ModelFailure(
            f"{folder} also holds {named(others)}, so it is not clear which files were captured.",
            hint=f"Name the files themselves, or a folder whose files all end in "
            f"{', '.join(_SUFFIXES)}.",
        )
    if not files:
        raise ModelFailure(f"{folder} holds no outputs.", hint="Name the captured files.")
    return files


def _numbered(path: Path) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(_NUMBER.split(str(path)))]


def _by_numbers(paths: list[Path]) -> list[Path]:
    """Sorts names that differ only in a number by its value, since a shell puts out10 before out2.
    """
    series = defaultdict(list)
    for place, path in enumerate(paths):
        series[_NUMBER.sub("0", str(path))].append(place)
    ordered = list(paths)
    for places in series.values():
        members = [paths[place] for place in places]
        if len({len(str(each)) for each in members}) > 1:
            for place, path in zip(places, sorted(members, key=_numbered), strict=True):
                ordered[place] = path
    return ordered
