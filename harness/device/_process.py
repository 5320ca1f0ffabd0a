"""The adapter for a runner that is a process on this computer."""

from __future__ import annotations

import signal

from harness._system import Child, kill, spawn
from harness.device._adapter import Adapter
from harness.device._faults import Fault
from harness.device._link import Link
from harness.device._port import PseudoTerminal
from harness.errors import BenchFault
from harness.image import Image
from harness.lab import Bench


class ProcessAdapter(Adapter):
    """The runner as a process behind a pseudo-terminal."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._line = PseudoTerminal()
        self._process: Child | None = None
        self._running: int | None = None

    def switch_on(self, image: Image) -> float:
        if (
            self._process is None
            or self._process.poll() is not None
            or self._running != image.digest
        ):
            self.flash(image)
        return self.bench.timeouts.boot

    def port(self) -> str:
        return str(self._line.path)

    def flash(self, image: Image) -> None:
        self.let_go()
        self._line.discard_unread()
        image.elf.chmod(0o755)
        master = self._line.master
        self._process = spawn([image.elf], stdin=master, stdout=master, stderr=master)
        self._running = image.digest

    def reset(self, image: Image, *, by_pin: bool = False) -> None:
        self.flash(image)

    def halt(self, image: Image, link: Link) -> Fault:
        assert self._process
        self._process.send_signal(signal.SIGUSR1)
        fault = link.await_fault(self.bench.timeouts.reply * 3)
        if fault is None:
            raise BenchFault("The runner's process does not answer a signal.")
        return fault

    def watch(self) -> None:
        if self._process and self._process.poll() is not None:
            raise BenchFault(
                f"The runner's process ended with status {self._process.returncode}.",
                hint="Check that this computer has memory to spare, and see the device's log.",
            )

    def let_go(self) -> None:
        if self._process:
            kill(self._process)
        self._process = None

    def close(self) -> None:
        self.let_go()
        self._line.close()
