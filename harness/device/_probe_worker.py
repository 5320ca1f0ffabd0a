"""pyOCD, in a process of its own so that it can be killed when a probe hangs."""

from __future__ import annotations

import logging
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from pyocd.core import exceptions
from pyocd.flash.loader import MemoryLoader

from harness.device._faults import IDLE, Fault, Trouble, Unrecoverable
from harness.device._gdb_server import GdbServer
from harness.device._probe import SessionSpec
from harness.device._pyocd_session import open_session
from harness.device._sequences import reset_and_halt
from harness.errors import BenchFault
from harness.lab import Flash, HeaderField

_BLOCK = 64 << 10
_PROGRAMMED_AT_ONCE = 256 << 10
_FAULT_STATUS = {"CFSR": 0xE000ED28, "HFSR": 0xE000ED2C}
# Privileged, on the main stack, without a limit and with interrupts masked. `cfbp` has CONTROL.
_CORE_FOR_ALGORITHM = {"cfbp": 1, "msplim_s": 0, "psplim_s": 0, "xpsr": 1 << 24}
_NOTHING_THERE = (b"", bytes(4), b"\xff" * 4)
_VTOR = 0xE000ED08
# The firmware finds this word in DCRDR, and reports who started it.
_DEBUGGER_DATA, _STARTED_BY_DEBUGGER = 0xE000EDF8, 0x44424753
_CACHE_ENABLED, _PUSH_AND_INVALIDATE, _GO = 1, 0x0F000000, 1 << 31
_CACHE_LOOKS = 100


class Operations:
    """What the host may ask for. Long operations call `progress`, or they count as hung."""

    def __init__(self, progress: Callable[[float], None]) -> None:
        self._progress = progress
        self._session: Any = None
        self._spec: SessionSpec | None = None
        self._gdb: GdbServer | None = None

    @property
    def _target(self) -> Any:
        return self._session.target

    def connect(self, spec: SessionSpec, to_flash: bool) -> None:
        self.disconnect()
        self._spec = spec
        self._session = open_session(spec, to_flash=to_flash)

    def disconnect(self) -> None:
        session, self._session = self._session, None
        gdb, self._gdb = self._gdb, None
        if gdb:
            gdb.stop()
        if session:
            with suppress(Exception):
                session.close()

    def flash(self, address: int, content: bytes) -> None:
        """The core is left halted."""
        assert self._spec
        # With nothing to boot, a reset would take the whole debug port down.
        if self._spec.flash.boot_rom_end is None or self._has_something_to_boot():
            reset_and_halt(self._target, self._spec.flash)
        flash = self._take_over(address)
        self._program(address, content, max(_PROGRAMMED_AT_ONCE, flash.region.sector_size))
        # External flash can be read only while its algorithm has the controller set up.
        flash.init(flash.Operation.VERIFY)
        try:
            self._read_back(address, content)
        finally:
            flash.cleanup()

    def other_board(self) -> str | None:
        """What the flash shows this board to be, if not the one meant. None if it shows nothing."""
        assert self._spec
        if not self._has_something_to_boot():
            return None
        return next((each.what for each in self._spec.flash.other_boards if self._holds(each)), "")

    def _has_something_to_boot(self) -> bool:
        """Anybody's firmware counts. Without any, the boot ROM leaves the flash unreadable."""
        return self._read_flash(0, 4) not in _NOTHING_THERE

    def _holds(self, field: HeaderField) -> bool:
        return self._read_flash(field.offset, len(field.content)) == field.content

    def _read_flash(self, offset: int, size: int) -> bytes:
        assert self._spec
        try:
            return bytes(self._target.read_memory_block8(self._spec.flash.start + offset, size))
        except exceptions.TransferFaultError:
            return b""

    def _take_over(self, address: int) -> Any:
        """Readies the core for the flash algorithm, which is returned, whatever it was doing."""
        assert self._spec
        self._target.halt()
        for register, value in _CORE_FOR_ALGORITHM.items():
            if register in self._target.core_registers.by_name:
                self._target.write_core_register(register, value)
        for register_address, word in self._spec.flash.before:
            self._target.write32(register_address, word)
        flash = getattr(self._target.memory_map.get_region_for_address(address), "flash", None)
        if flash is None:
            raise Unrecoverable(
                f"pyOCD has no flash algorithm for {address:#x}.",
                hint="Check the CMSIS pack, or `algorithm` in board.toml.",
            )
        return flash

    def _program(self, address: int, content: bytes, step: int) -> None:
        """In pieces of whole sectors, because pyOCD reports no progress while it plans."""
        for boundary in range(address - address % step, address + len(content), step):
            start, end = max(boundary - address, 0), boundary + step - address
            done = 0.8 * start / len(content)
            loader = MemoryLoader(self._session, progress=lambda _, done=done: self._progress(done))
            loader.add_data(address + start, list(content[start:end])).commit()

    def _read_back(self, address: int, content: bytes) -> None:
        for offset in range(0, len(content), _BLOCK):
            wanted = content[offset : offset + _BLOCK]
            found = bytes(self._target.read_memory_block8(address + offset, len(wanted)))
            if found != wanted:
                first = next(i for i, byte in enumerate(found) if byte != wanted[i])
                raise BenchFault(
                    f"The flash reads {found[first]:#04x} at {address + offset + first:#x}, "
                    f"where {wanted[first]:#04x} was programmed.",
                    hint="The flash may be worn or write-protected, or the probe's cable poor.",
                )
            self._progress(0.8 + 0.2 * offset / len(content))

    def reset(self, by_pin: bool) -> bool:
        """Returns whether the boot ROM refused to start the image, which was started without it."""
        assert self._spec
        target, flash = self._target, self._spec.flash
        if flash.boot_rom_end is None:
            # A vector catch that someone left would stop every reset in the boot ROM.
            target.set_vector_catch(0)
            target.reset()
            target.resume()
            return False
        reset_and_halt(target, flash, by_pin=by_pin)
        target.set_vector_catch(0)
        if self._has_something_to_boot():
            target.resume()
            return False
        return self._start_without_boot_rom(flash)

    def _start_without_boot_rom(self, flash: Flash) -> bool:
        """In serial-download mode the boot ROM does not even set up the flash controller."""
        target, algorithm = self._target, self._take_over(flash.start)
        algorithm.init(algorithm.Operation.VERIFY)
        if not all(map(self._holds, flash.header)):
            algorithm.cleanup()
            return False
        stack, entry = target.read_memory_block32(flash.vectors, 2)
        for register, value in (("sp", stack), ("pc", entry & ~1), ("primask", 0)):
            target.write_core_register(register, value)
        target.write32(_VTOR, flash.vectors)
        target.write32(_DEBUGGER_DATA, _STARTED_BY_DEBUGGER)
        target.resume()
        return True

    def _switch_cache_off(self) -> None:
        """For a halted core, so that the probe and the core see one memory until the reset."""
        assert self._spec
        if (control := self._spec.flash.xcache) is None:
            return
        settings = self._target.read32(control)
        if settings & _CACHE_ENABLED:
            self._target.write32(control, settings | _PUSH_AND_INVALIDATE | _GO)
            for _ in range(_CACHE_LOOKS):
                if not self._target.read32(control) & _GO:
                    break
            self._target.write32(control, settings & ~_CACHE_ENABLED)

    def halt(self, running_instruction: int) -> Fault:
        target = self._target
        target.halt()
        self._switch_cache_off()
        registers = {name.upper(): target.read_core_register(name) for name in ("pc", "lr", "sp")}
        registers |= {name: target.read32(address) for name, address in _FAULT_STATUS.items()}
        instruction = IDLE
        # Before start-up code has run, the pointer is whatever was in RAM.
        with suppress(Exception):
            if pointer := target.read32(running_instruction):
                instruction = (target.read32(pointer) ^ 0x80000000) - 0x80000000
        trace = (registers["PC"], max(0, (registers["LR"] & ~1) - 2))
        return Fault.of_halt(Trouble(instruction=instruction), registers, trace)

    def set_breakpoints(self, addresses: list[int]) -> None:
        self._gdb = GdbServer(self._session, addresses)

    def serve_gdb(self) -> tuple[int, int] | None:
        """The server's port and the core's PC, once the core has stopped."""
        assert self._gdb
        port = self._gdb.start_if_stopped()
        if not port:
            return None
        self._switch_cache_off()
        return port, self._target.read_core_register("pc")

    def is_serving_gdb(self) -> bool:
        return bool(self._gdb and self._gdb.is_serving())

    def write(self, address: int, content: bytes) -> None:
        for offset in range(0, len(content), _BLOCK):
            # A list, because a remote probe sends it as JSON.
            block = list(content[offset : offset + _BLOCK])
            self._target.write_memory_block8(address + offset, block)
            self._progress(offset / len(content))
        self._target.flush()

    def read(self, address: int, size: int) -> bytes:
        content = bytearray()
        while len(content) < size:
            count = min(_BLOCK, size - len(content))
            content += bytes(self._target.read_memory_block8(address + len(content), count))
            self._progress(len(content) / size)
        return bytes(content)


def serve(connection: Connection) -> None:
    operations = Operations(lambda fraction: connection.send(("progress", fraction)))
    with suppress(EOFError, ConnectionError):
        connection.send(True)
        while True:
            name, arguments = connection.recv()
            try:
                connection.send(("done", getattr(operations, name)(*arguments)))
            except BenchFault as error:
                connection.send(("fault", error))
            except Exception as error:
                traceback.print_exc()
                connection.send(("error", f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    serve(Connection(int(sys.argv[1])))
