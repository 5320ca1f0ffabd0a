"""Builds and tests one commit, and keeps the results so that a search can go on later."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from harness._system import (
    JsonFormat,
    kill,
    spawn,
    structure,
    try_lock,
    unchanged,
    write_atomically,
)
from harness.errors import BenchFault
from harness.record import Entry, History, Result, entry_from_json, entry_to_json

_SECONDS_TO_STOP = 20
# Version 1 has no `visited`, and its results no causes. Those of version 2 have no warnings.
_FORMAT = JsonFormat(upgrades=(unchanged, unchanged))
_FILE = "progress.json"


class CommitTester(Protocol):
    def build(self, logs: Path) -> bool:
        """Whether the commit builds."""

    def run(self, logs: Path) -> list[Result]:
        """The results of the tests; none if they could not be collected."""


class CommandTester:
    """The lab's own build command, run in the repository, and pytest, run where the user is."""

    def __init__(self, repository: Path, build: Sequence[str], arguments: Sequence[str]) -> None:
        self._repository = repository.expanduser().absolute()
        self._build = build
        self._arguments = arguments

    def build(self, logs: Path) -> bool:
        if not self._build:
            return True
        program, *arguments = self._build
        wanted = str(self._repository / Path(program).expanduser()) if "/" in program else program
        if (found := shutil.which(wanted)) is None:
            (logs / "build.log").write_text(
                f"{wanted} is no program. The build command runs without a shell.\n"
            )
            return False
        return _run([found, *arguments], self._repository, logs / "build.log") == 0

    def run(self, logs: Path) -> list[Result]:
        # A folder of its own keeps old commits' results out of the user's history.
        results = Path(tempfile.mkdtemp(prefix="results-", dir=logs))
        pytest = [sys.executable, "-m", "pytest", *self._arguments]
        _run([*pytest, "--require-board", f"--results={results}"], Path.cwd(), logs / "pytest.log")
        with History(results, write=True) as history:
            return [entry.result for run in history.runs() for entry in history.entries(run)]


def _run(command: Sequence[str], folder: Path, log: Path) -> int:
    with log.open("wb") as file:
        child = spawn(command, farewell=signal.SIGINT, cwd=folder, stdout=file, stderr=file)
    try:
        status = child.wait()
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_SECONDS_TO_STOP)
            kill(child)
    if status < 0:
        raise BenchFault(
            f"{command[0]} was ended by signal {-status}, which says nothing about the commit.",
            hint="Repeat the command to go on from here.",
            logs=log,
        )
    return status


@dataclass
class Progress:
    request: list[str]
    """A search goes on only if it is asked the same again."""
    head: str = ""
    """Where the repository belongs. Empty while it is there."""
    unbuildable: list[str] = field(default_factory=list)
    runs: dict[str, list[list[str]]] = field(default_factory=dict)
    builds: int = 0
    visited: list[str] = field(default_factory=list)
    """The commits that the search checked out. Any other at HEAD is the user's."""

    def runs_of(self, commit: str) -> list[list[Result]]:
        return [[entry_from_json(each).result for each in run] for run in self.runs.get(commit, ())]

    def add(self, commit: str, results: Sequence[Result]) -> None:
        self.runs.setdefault(commit, []).append([entry_to_json(Entry(each)) for each in results])

    def save(self, folder: Path) -> None:
        write_atomically(folder / _FILE, json.dumps(_FORMAT.stamped(asdict(self))).encode())


@contextmanager
def kept_progress(folder: Path, request: list[str]) -> Iterator[Progress]:
    """The progress of the same request if it was left unfinished. One search at a time holds it."""
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        if not try_lock(lock.fileno()):
            raise BenchFault("Another `et-hil bisect` is at work here.", hint="Wait for its end.")
        progress = _read(folder / _FILE)
        if progress.request != request:
            progress = Progress(request, progress.head, visited=progress.visited)
        yield progress
        (folder / _FILE).unlink()


def _read(path: Path) -> Progress:
    if not path.exists():
        return Progress([])
    try:
        return structure(_FORMAT.read(path.read_bytes()), Progress)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BenchFault(
            f"The progress of an earlier search, {path}, cannot be read: {error}.",
            hint="Delete it, run `git bisect reset`, and check out your branch.",
        ) from error
