"""Child processes, which never outlive this process."""

from __future__ import annotations

import os
import queue
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, cast

from harness.errors import BenchFault

Child: TypeAlias = "subprocess.Popen[bytes]"


_Order: TypeAlias = tuple[list[str], dict[str, Any], Future[Child]]
_LAUNCHER = Path(__file__).with_name("_launcher.py")


def find_tool(name: str, how: str) -> str:
    """Look beside this Python first: CMake and Ninja are installed with the package."""
    found = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if found is None:
        raise BenchFault(f"The program {name} was not found.", hint=how)
    return found


def spawn(
    command: Sequence[str | Path], *, farewell: int = signal.SIGKILL, **options: Any
) -> Child:
    """Start `command` in a process group of its own. It gets `farewell` if this process dies."""
    launcher = [sys.executable, "-S", "-I", str(_LAUNCHER), str(os.getpid()), str(int(farewell))]
    started: Future[Child] = Future()
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
    _orders(os.getpid()).put(([*launcher, *map(str, command)], options, started))
    return started.result()


def kill(child: Child) -> None:
    if child.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    # A process stuck in a USB driver cannot be reaped, and must not hold up the night.
    with suppress(subprocess.TimeoutExpired):
        child.wait(5)


def run_to_end(command: Sequence[str | Path], seconds: float, **options: Any) -> tuple[int, str]:
    """Run `command`, and give its exit status and output. Past the deadline it is a bench fault."""
    child = spawn(
        command,
        farewell=signal.SIGTERM,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        **options,
    )
    with child:
        try:
            output = child.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            raise BenchFault(
                f"{command[0]} did not end within {seconds:g} s.",
                hint="Run it by hand to see what it waits for.",
            ) from None
        finally:
            if child.poll() is None:
                # Ninja passes this on to its compilers, which are in groups of their own.
                child.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(1)
                kill(child)
    return child.returncode, output.decode(errors="replace")


@cache
def _orders(_for_process: int) -> queue.SimpleQueue[_Order]:
    """Linux signals a child when the *thread* that started it ends, so one lasting thread does."""
    orders: queue.SimpleQueue[_Order] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            command, options, started = orders.get()
            try:
                started.set_result(cast(Child, subprocess.Popen(command, **options)))
            except Exception as error:
                started.set_exception(error)

    threading.Thread(target=serve, name="et-hil spawner", daemon=True).start()
    return orders
