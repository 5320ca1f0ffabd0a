"""Building the commit that is checked out, and running the tests on it."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from harness._system import kill, spawn
from harness.errors import BenchFault
from harness.record import History, Result

_SECONDS_TO_STOP = 20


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
