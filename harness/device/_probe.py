"""The debug probe, as the host sees it: calls into the pyOCD process, each with a deadline."""

from __future__ import annotations

import math
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness._system import Child, kill, spawn
from harness.errors import BenchFault
from harness.lab import Flash, Timeouts

_HINT = "Check the probe's cable, and that no debugger or IDE is using it."
_STARTUP_SECONDS = 60


@dataclass(frozen=True)
class SessionSpec:
    probe: str
    flash: Flash
    algorithm: Path
    pack: Path | None
    emulated: bool
    options: Mapping[str, str]


class Probe:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._worker: Child | None = None
        self._connection: Connection | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the probe)
        self._ready = False
        self._connected: tuple[SessionSpec, bool] | None = None

    @property
    def is_connected(self) -> bool:
        return self._connected is not None

    def start(self) -> None:
        """Begin importing pyOCD, which takes a second. USB is not touched."""
        if self._worker is not None:
            return
        self._output.truncate(0)
        self._output.seek(0)
        ours, theirs = socket.socketpair()
        with theirs:
            self._worker = spawn(
                [sys.executable, "-P", "-m", "harness.device._probe_worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdout=self._output,
                stderr=self._output,
            )
        # A worker that has stopped reading must not block a large message for ever.
        limit = struct.pack("ll", math.ceil(self._timeouts.probe), 0)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
        self._connection = Connection(ours.detach())
        self._ready = False

    def connect(self, spec: SessionSpec, *, to_flash: bool) -> None:
        """Stay connected where possible: probes have been seen to wedge after many connections."""
        if self._connected is None or (to_flash and self._connected != (spec, True)):
            self.call("connect", spec, to_flash)
            self._connected = (spec, to_flash)

    def disconnect(self) -> None:
        if self._connected:
            with suppress(BenchFault):
                self.call("disconnect")
            self._connected = None

    def call(
        self, operation: str, *arguments: object, progress: Callable[[float], None] | None = None
    ) -> Any:
        self.start()
        try:
            kind, value = self._exchange(operation, arguments, progress)
            if kind == "fault":
                raise value
            if kind == "error":
                raise BenchFault(f"pyOCD could not {operation}: {value}{self._tail()}", hint=_HINT)
        except BaseException:
            # Its state is unknown now, and a new process gets a fresh USB handle.
            self.kill()
            raise
        return value

    def _exchange(
        self,
        operation: str,
        arguments: tuple[object, ...],
        progress: Callable[[float], None] | None,
    ) -> tuple[str, Any]:
        connection = self._connection
        assert connection
        try:
            if not self._ready and connection.poll(_STARTUP_SECONDS):
                self._ready = connection.recv()
            deadline = time.monotonic() + self._timeouts.flash
            connection.send((operation, arguments))
            while time.monotonic() < deadline and connection.poll(self._timeouts.probe):
                kind, value = connection.recv()
                if kind != "progress":
                    return kind, value
                if progress:
                    progress(value)
        except BlockingIOError:
            pass
        except (EOFError, OSError):
            return "error", "its process ended"
        return "error", "it hung, and was killed"

    def _tail(self) -> str:
        if self._output.seek(max(0, self._output.seek(0, 2) - 4096)):
            self._output.readline()
        lines = self._output.read().decode(errors="replace").splitlines()
        notable = [line for line in lines if not line.startswith((" ", "INFO", "Traceback"))]
        return "".join(f"\n  {line}" for line in notable[-6:])

    def kill(self) -> None:
        if self._worker:
            kill(self._worker)
        if self._connection:
            self._connection.close()
        self._worker = self._connection = self._connected = None

    def close(self) -> None:
        self.disconnect()
        self.kill()
        self._output.close()
