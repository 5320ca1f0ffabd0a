"""Timed pytest runs in a scratch project."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Finished:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: str

    @property
    def steps(self) -> str:
        return re.findall(r"^Steps: (.*);", self.output, re.MULTILINE)[0]


def run(command: Sequence[object], folder: Path, *, status: int = 0, **variables: str) -> Finished:
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT), "COLUMNS": "120"} | variables
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, ending, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(ending)
        output.seek(0)
        cpu = usage.ru_utime + usage.ru_stime
        finished = Finished(seconds, cpu, usage.ru_maxrss / 1024, output.read())
    if process.returncode != status:
        sys.exit(f"{command} ended with {process.returncode}:\n{finished.output[-4000:]}")
    return finished


def pytest(folder: Path, *arguments: object, status: int = 0, **variables: str) -> Finished:
    return run([sys.executable, "-m", "pytest", *arguments], folder, status=status, **variables)


def measure(description: str | None, *figures: Callable[[Path], None]) -> None:
    """The command line of a benchmark: runs the figures that it names, or all."""
    named = {figure.__name__: figure for figure in figures}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=named, action="append")
    for name in parser.parse_args().only or named:
        with tempfile.TemporaryDirectory(prefix="et-hil-benchmark-") as folder:
            print(f"{name}:", flush=True)
            named[name](Path(folder))
