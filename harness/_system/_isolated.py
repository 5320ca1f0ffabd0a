"""A call in a forked process, for code that may crash or hang."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn


@dataclass(frozen=True)
class IsolatedCall:
    result: bytes | None
    """What the function returned. It is None if it raised, crashed or ran out of time."""
    output: bytes
    """All that it and its children printed."""
    error: str = ""
    timed_out: bool = False


def call_isolated(function: Callable[[], bytes], seconds: float) -> IsolatedCall:
    """Calls the function in a process group that holds none of our pipes, ports or locks.

    The whole group ends with the call, at the deadline, or when this process dies.
    """
    with tempfile.TemporaryDirectory(prefix="et-hil-") as name:
        output, result, error = (Path(name, each) for each in ("output", "result", "error"))
        output.touch()
        lifeline, held = os.pipe()
        if (pid := os.fork()) == 0:
            _serve(function, Path(name), lifeline)
        ended = os.pidfd_open(pid)
        try:
            waiting = select.poll()
            waiting.register(ended)
            timed_out = not waiting.poll(seconds * 1000)
        finally:
            for end in (os.kill, os.killpg):
                with suppress(ProcessLookupError):
                    end(pid, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            for descriptor in (ended, lifeline, held):
                os.close(descriptor)
        if status == 0 and result.exists():
            return IsolatedCall(result.read_bytes(), output.read_bytes())
        reason = error.read_text() if error.exists() else f"it ended with exit code {status}"
        return IsolatedCall(None, output.read_bytes(), reason, timed_out)


def _serve(function: Callable[[], bytes], folder: Path, lifeline: int) -> NoReturn:
    status = 1
    try:
        os.setsid()
        # Python's objects still know these descriptors, so they are replaced and not closed.
        nothing = os.open(os.devnull, os.O_RDWR)
        inherited = {int(each.name) for each in Path("/proc/self/fd").iterdir()}
        for descriptor in inherited - {nothing, lifeline}:
            os.dup2(nothing, descriptor)
        output = os.open(folder / "output", os.O_WRONLY | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = os.fdopen(output, "w", buffering=1)
        tempfile.tempdir = str(folder)
        # The lifeline closes when the parent dies, and this shell then ends the group.
        _watcher = subprocess.Popen(["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=lifeline)
        (folder / "result").write_bytes(function())
        status = 0
    except BaseException as error:
        (folder / "error").write_text(str(error) or repr(error), errors="replace")
    finally:
        os._exit(status)
