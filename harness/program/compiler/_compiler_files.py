"""The compiler as it is on disk: its versions, and a digest of its files."""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness._system import Cache

_DISTRIBUTIONS = ("executorch", "torch", "torchao", "flatbuffers", "numpy")
# Subpackages are named too, since an editable install may map each to a folder of its own.
_PACKAGES = ("executorch.exir", "executorch.backends", "executorch", "torchao", "torch", "torchgen")
_OWN_PACKAGES = ("harness._graphs", "harness.flows", "harness.program")
_SUFFIXES = (".py", ".so", ".dylib", ".yaml", ".fbs", "flatc")
_SKIPPED_FOLDERS = (".", "__pycache__", "third-party", "include", "cmake-out", "pip-out")


@dataclass(frozen=True)
class _Survey:
    files: tuple[tuple[str, str], ...]
    """Each file's path, and its name inside its package."""
    stamp: str
    last_change: float


@cache
def versions() -> Mapping[str, str]:
    found = {}
    for name in _DISTRIBUTIONS:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


@cache
def _first_survey() -> _Survey:
    return _survey()


@cache
def compiler_digest() -> str:
    """Of the compiler's content. Its files are read again only when their stamps change."""
    survey, known = _first_survey(), Cache("compilers")
    entry = known.get(survey.stamp)
    if entry is None:
        digest = hashlib.sha256()
        for path, name in survey.files:
            with suppress(OSError), Path(path).open("rb") as file:
                digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
        entry = {"digest": digest.hexdigest().encode()}
        known.put(survey.stamp, entry)
    return f"{entry['digest'].decode()} {dict(versions())} {sys.version_info[:2]}"


def files_are_as_surveyed() -> bool:
    """Whether the code in memory is surely the code in the key. Not so if it was edited since
    this process started, since a module may have been imported before or after the edit.
    """
    return _unchanged_with(len(sys.modules))


@cache
def _unchanged_with(_modules_imported: int) -> bool:
    first = _first_survey()
    return first.last_change < _process_start() and _survey().stamp == first.stamp


def _process_start() -> float:
    try:
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    except OSError:
        return time.time() - time.process_time()
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _survey() -> _Survey:
    files: list[tuple[str, str]] = []
    visited: set[str] = set()
    for package in (*_OWN_PACKAGES, *_PACKAGES):
        for folder in _folders_of(package):
            files += _walk(folder, package, visited)
    stamps, last_change = [], 0.0
    for path, _ in files:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 (thousands of Path objects are slow)
            stamps.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            last_change = max(last_change, status.st_ctime)
    return _Survey(tuple(files), hashlib.sha256(repr(stamps).encode()).hexdigest(), last_change)


def _folders_of(package: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return []
    return list(spec.submodule_search_locations or []) if spec else []


def _walk(folder: str, name: str, visited: set[str]) -> Iterator[tuple[str, str]]:
    real = os.path.realpath(folder)
    if real in visited or not Path(real).is_dir():
        return
    visited.add(real)
    for entry in sorted(os.scandir(real), key=lambda each: each.name):
        if not entry.is_dir():
            if entry.name.endswith(_SUFFIXES):
                yield entry.path, f"{name}/{entry.name}"
        elif not entry.name.startswith(_SKIPPED_FOLDERS):
            yield from _walk(entry.path, f"{name}/{entry.name}", visited)
