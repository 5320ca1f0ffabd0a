"""The adapter for a QEMU machine with a serial line, a GDB socket, and flash that outlives it."""

from __future__ import annotations

import itertools
import shutil
import socket
from pathlib import Path
from typing import IO

from harness._system import Child, cache_folder, find_tool, kill, spawn, try_lock
from harness.device._port import PseudoTerminal, short_path
from harness.device._pyocd import PyocdAdapter
from harness.errors import BenchFault
from harness.image import Image
from harness.lab import Bench

QEMU = "qemu-system-arm"
HOW_TO_GET_QEMU = "On Debian: apt install qemu-system-arm."
_MEMORY_FILE = "main-ram.bin"
_SOCKET = "gdb.sock"


class QemuAdapter(PyocdAdapter):
    """Starts the machine, and reaches it as any other chip: through pyOCD."""

    _qemu: Qemu | None = None

    @property
    def probe_id(self) -> str:
        return ""

    @property
    def lock_name(self) -> str | None:
        return super(PyocdAdapter, self).lock_name

    @property
    def can_power_cycle(self) -> bool:
        return True

    def switch_on(self, image: Image) -> float:
        wait = super().switch_on(image)
        self._qemu = self._qemu or Qemu(self.bench)
        self._probe_address = self._qemu.probe
        if self._qemu.is_running:
            return wait
        self.probe.disconnect()
        return self.bench.timeouts.boot if self._qemu.start(image) else 0

    def port(self) -> str:
        assert self._qemu
        return self._qemu.port

    def watch(self) -> None:
        if self._qemu:
            self._qemu.watch()

    def power_cycle(self) -> None:
        if self._qemu:
            self._qemu.stop()
        super().power_cycle()

    def let_go(self) -> None:
        super().let_go()
        qemu, self._qemu = self._qemu, None
        if qemu:
            qemu.close()


class Qemu:
    def __init__(self, bench: Bench) -> None:
        assert bench.type.emulator
        self._model = bench.type.emulator
        self._program = find_tool(QEMU, HOW_TO_GET_QEMU)
        self._folder, self._folder_lock = _claim_folder(bench.type.name)
        self._line = PseudoTerminal()
        self._process: Child | None = None
        self.port = str(self._line.path)
        self.probe = f"qemu:{self._folder / _SOCKET}"

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self, image: Image) -> bool:
        """Switch the machine on, and return whether anything was ever flashed."""
        memory = self._folder / _MEMORY_FILE
        # Half-flashed firmware locks up the core, which ends QEMU before a probe could attach.
        crashed = self._process is not None and not self.is_running
        self.stop()
        blank = crashed or not _holds_firmware(memory, self._model.main_ram_size)
        if blank:
            with memory.open("wb") as file:
                file.truncate(self._model.main_ram_size)
        shutil.copyfile(image.elf.with_name(self._model.boot_rom), self._folder / "boot.elf")
        self._line.discard_unread()
        with self._listen() as listener, (self._folder / "qemu.log").open("wb") as log:
            self._process = spawn(
                self._command(listener.fileno()),
                cwd=self._folder,
                pass_fds=[self._line.master, listener.fileno()],
                stdout=log,
                stderr=log,
            )
        return not blank

    def _listen(self) -> socket.socket:
        """Listening before QEMU starts, so that a probe never finds the socket missing."""
        (self._folder / _SOCKET).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with short_path(self._folder / _SOCKET) as path:
            listener.bind(path)
        (self._folder / _SOCKET).chmod(0o600)
        listener.listen()
        return listener

    def _command(self, listener: int) -> list[str]:
        size = self._model.main_ram_size
        options = {
            "-machine": f"{self._model.machine},memory-backend=main",
            "-object": f"memory-backend-file,id=main,size={size},mem-path={_MEMORY_FILE},share=on",
            # Virtual time then counts instructions, which the board's port relies on.
            "-icount": "shift=10",
            "-device": "loader,file=boot.elf",
            "-display": "none",
            "-nic": "none",
            "-add-fd": f"fd={self._line.master},set=1",
            "-serial": "pipe:/dev/fdset/1",
            "-chardev": f"socket,id=gdb,fd={listener},server=on,wait=off",
            "-gdb": "chardev:gdb",
        }
        return [self._program, "-nodefaults", *itertools.chain(*options.items())]

    def watch(self) -> None:
        if not self.is_running:
            output = (self._folder / "qemu.log").read_text(errors="replace").strip()
            said = "".join(f"\n  {line}" for line in output.splitlines()[:8])
            raise BenchFault(
                f"QEMU has ended.{said}", hint="A lock-up of the emulated core ends it, for one."
            )

    def stop(self) -> None:
        if self._process:
            kill(self._process)
        self._process = None

    def close(self) -> None:
        self.stop()
        self._line.close()
        self._folder_lock.close()


def _claim_folder(board: str) -> tuple[Path, IO[str]]:
    """The first that no other emulator uses, so that their number stays small."""
    number = 0
    while True:
        folder = cache_folder("emulators", f"{board}-{number}")
        lock = (folder / "lock").open("a")
        if try_lock(lock.fileno()):
            return folder, lock
        lock.close()
        number += 1


def _holds_firmware(memory: Path, size: int) -> bool:
    if not memory.exists() or memory.stat().st_size != size:
        return False
    with memory.open("rb") as file:
        return file.read(8) not in (bytes(8), b"\xff" * 8)
