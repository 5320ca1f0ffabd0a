"""ExecuTorch's Python package: which one this process uses, and how it differs from its release."""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from harness._system import Cache, run_to_end
from harness._text import counted
from harness.errors import BenchFault

PACKAGE_SETTING = "executorch_package"
EDITS = "executorch_edits"
"""The key among a result's versions that names the edited files."""

_NAME = "executorch"
_MOST_NAMED = 3
_GIT_SECONDS = 60


class _Redirect(metadata.DistributionFinder):
    """Takes `executorch`, and nothing else, from another folder.

    It is a namespace package, so on `sys.path` the folder would be merged with the installed one.
    """

    def __init__(self, package: Path) -> None:
        self.package, self.installed = package, executorch_package_folders()

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != _NAME:
            return None
        if (init := self.package / "__init__.py").exists():
            return importlib.util.spec_from_file_location(name, init)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(self.package)]
        return spec

    def find_distributions(
        self, context: metadata.DistributionFinder.Context | None = None
    ) -> Iterable[metadata.Distribution]:
        if context is None or context.name != _NAME:
            return ()
        beside = self.Context(name=_NAME, path=[str(self.package.parent)])
        return PathFinder.find_distributions(beside)


def executorch_package_folders() -> list[Path]:
    """The folders of the package that this process uses. Python takes a file from the first."""
    spec = importlib.util.find_spec(_NAME)
    found = (spec and spec.submodule_search_locations) or ()
    return list(dict.fromkeys(map(Path, found)))


def package_folders(settings: Mapping[str, Path]) -> list[Path]:
    """The folders of the package that these settings name, or else of the installed one."""
    if (folder := settings.get(PACKAGE_SETTING)) is None:
        redirects = (each for each in sys.meta_path if isinstance(each, _Redirect))
        return next((each.installed for each in redirects), None) or executorch_package_folders()
    for package in (folder / _NAME, folder):
        if (package / "exir").is_dir():
            return [package]
    raise BenchFault(
        f"{PACKAGE_SETTING} names {folder}, which holds no executorch Python package.",
        hint="Name the folder that has executorch/exir in it.",
    )


def uses_package(settings: Mapping[str, Path]) -> bool:
    """Whether this process compiles with the package that these settings ask for."""
    wanted, used = package_folders(settings), executorch_package_folders()
    return list(map(Path.resolve, wanted)) == list(map(Path.resolve, used))


def use_package(settings: Mapping[str, Path]) -> None:
    """Makes this process compile with the package that these settings name, if they name one."""
    if PACKAGE_SETTING not in settings or uses_package(settings):
        return
    (package,) = package_folders(settings)
    if _NAME in sys.modules or any(isinstance(each, _Redirect) for each in sys.meta_path):
        raise BenchFault(
            f"{PACKAGE_SETTING} names {package}, and this process already uses the ExecuTorch in "
            f"{executorch_package_folders()[0]}.",
            hint="Open the board before anything imports executorch, in a process of its own.",
        )
    sys.meta_path.insert(0, _Redirect(package))
    executorch_versions.cache_clear()


@cache
def executorch_versions() -> Mapping[str, str]:
    """What a result records of the package: its commit, and its edited files if there are any."""
    folders = executorch_package_folders()
    if not folders:
        return {}
    commit, edited = _of_checkout(folders[0]) or (_released_commit(folders), _edited(folders))
    found = {"executorch_commit": f"{commit}-dirty" if edited else commit} if commit else {}
    if edited:
        names = sorted(edited)
        more = [f"{len(names) - _MOST_NAMED:,} more"] if names[_MOST_NAMED:] else []
        digest = hashlib.sha256(repr(sorted(edited.items())).encode()).hexdigest()[:8]
        listed = ", ".join([*names[:_MOST_NAMED], *more])
        found[EDITS] = f"{counted(len(names), 'file')} ({listed}; content {digest})"
    return found


def executorch_commit() -> str:
    """The commit of a checkout, or the one that a wheel records. It is empty if unknown."""
    return executorch_versions().get("executorch_commit", "")


def edit_remarks(versions: Iterable[Mapping[str, str]]) -> list[str]:
    """A sentence for each edited ExecuTorch among these versions."""
    edits = dict.fromkeys(each[EDITS] for each in versions if EDITS in each)
    return [f"ExecuTorch's Python package is edited, in {each}." for each in edits]


def _of_checkout(folder: Path) -> tuple[str, dict[str, str]] | None:
    """The commit, and the checksums of the tracked files that differ from it."""
    root = (folder / "exir").resolve().parent
    if not (root / ".git").exists():
        return None
    with suppress(BenchFault):
        status, commit = run_to_end(["git", "rev-parse", "HEAD"], _GIT_SECONDS, cwd=root)
        if status == 0:
            command = ["git", "--no-optional-locks", "diff", "--name-only", "-z", "HEAD"]
            names = run_to_end(command, _GIT_SECONDS, cwd=root)[1].split("\0")[:-1]
            return commit.strip(), {name: _checksum(root / name) for name in names}
    return None


def _released_commit(folders: Sequence[Path]) -> str:
    for folder in folders:
        with suppress(OSError):
            text = (folder / "version.py").read_text()
            if found := re.search(r"git_version.*= *['\"]([0-9a-f]+)", text):
                return found[1]
    return ""


def _edited(folders: Sequence[Path]) -> dict[str, str]:
    """The checksums of the files that differ from the wheel's own list, by name.

    The files are read again only when their sizes or times change.
    """
    try:
        record = metadata.distribution(_NAME).read_text("RECORD") or ""
    except metadata.PackageNotFoundError:
        return {}
    files = dict(each for folder in reversed(folders) for each in _files(str(folder), ""))
    stamps = [(each.path, *_stamp(each)) for each in files.values()]
    key, known = hashlib.sha256(repr((record, stamps)).encode()).hexdigest(), Cache("edits")
    if entry := known.get(key):
        return dict(json.loads(entry["edited.json"]))
    released = {
        row[0].removeprefix(f"{_NAME}/"): row[1].removeprefix("sha256=")
        for row in csv.reader(record.splitlines())
        if row and row[0].startswith(f"{_NAME}/") and row[1].startswith("sha256=")
    }
    # An editable install lists no files, and an editor's backup is no part of the package.
    names = {*released, *(name for name in files if released and name.endswith(".py"))}
    found = {name: _checksum(Path(files[name])) if name in files else "" for name in names}
    edited = {name: each for name, each in found.items() if each != released.get(name)}
    known.put(key, {"edited.json": json.dumps(edited).encode()})
    return edited


def _files(folder: str, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with suppress(OSError):
        for entry in sorted(os.scandir(folder), key=lambda each: each.name):
            if entry.is_file():
                yield prefix + entry.name, entry
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _files(entry.path, f"{prefix}{entry.name}/")


def _stamp(entry: os.DirEntry[str]) -> tuple[int, int, int]:
    status = entry.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _checksum(file: Path) -> str:
    """As a wheel lists it. It is empty for a file that is gone."""
    try:
        digest = hashlib.sha256(file.read_bytes()).digest()
    except OSError:
        return ""
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
