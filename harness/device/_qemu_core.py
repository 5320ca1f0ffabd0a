"""A Cortex-M33 as a debugger sees it through its access port, made from QEMU's GDB stub.

QEMU models no debug registers, so they are played here. The rest of memory is the machine's.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from harness.device._gdb import PC, GdbStub

ROM_TABLE = 0xE00FF000
_PRIVATE_BUS = range(0xE0000000, 0xE0100000)
_SCS, FPB = 0xE000E000, 0xE0002000
COMPARATORS = range(FPB + 8, FPB + 40, 4)
_DFSR, _HALTED_BY_REQUEST, _HALTED_BY_BREAKPOINT = 0xE000ED30, 1, 2
_AIRCR, _DHCSR, _DCRSR, _DCRDR, _DEMCR = 0xE000ED0C, 0xE000EDF0, 0xE000EDF4, 0xE000EDF8, 0xE000EDFC
_DEBUG_KEY, _RESET_REQUEST = 0xA05F, 0x05FA0004
_C_DEBUGEN, _C_HALT, _C_STEP, _S_REGRDY, _S_HALT = 1, 2, 4, 1 << 16, 1 << 17
_REGISTER_WRITE = 1 << 16
_CATCH_RESET = 1
_LR = 14
# From DCRSR's numbers to GDB's: r0 to r15, and xPSR.
_GDB_REGISTERS = {**{number: number for number in range(16)}, 16: 25}
_BKPT = 0xBE


def _identity(base: int, component_class: int, part: int) -> dict[int, int]:
    """A CoreSight component's identification registers, each holding one byte."""
    arm = 0x4_000B_B000
    peripheral = (arm | part).to_bytes(8, "little")
    component = (0xB105000D | component_class << 12).to_bytes(4, "little")
    values = peripheral[4:] + peripheral[:4] + component
    return {base + 0xFD0 + 4 * index: value for index, value in enumerate(values)}


IDENTIFICATION = {
    ROM_TABLE: (_SCS - ROM_TABLE) & 0xFFFFF000 | 3,
    ROM_TABLE + 4: (FPB - ROM_TABLE) & 0xFFFFF000 | 3,
    **_identity(FPB, 9, 0xD21),
    FPB + 0xFBC: 0x47701A03,  # DEVARCH: a breakpoint unit.
    FPB: 1 << 28 | len(COMPARATORS) << 4 | 1,  # Its second revision, switched on.
    **_identity(ROM_TABLE, 1, 0x4C9),
    **_identity(_SCS, 9, 0xD21),
    _SCS + 0xFBC: 0x47702A04,  # DEVARCH: Armv8-M debug.
    _SCS + 0xD00: 0x410FD213,  # CPUID: Cortex-M33 r0p3.
}


class QemuCore:
    """pyOCD's memory interface. Its calls pass a `csw`, which means nothing here."""

    def __init__(self, stub: GdbStub) -> None:
        self._stub = stub
        self._registers = dict(IDENTIFICATION)
        self._unmodelled_core_registers: dict[int, int] = {}
        self._breakpoint: int | None = None
        self._halted = False
        stub.resume()  # Plugging in a probe does not stop a board.

    def close(self) -> None:
        self._stub.close()

    def reset(self) -> None:
        self._halt()
        self._move_breakpoint(None)
        self._stub.reset()
        if not self._registers.get(_DEMCR, 0) & _CATCH_RESET:
            self._resume()

    def read_memory(
        self, address: int, transfer_size: int = 32, now: bool = True, **_: object
    ) -> int | Callable[[], int]:
        value = int.from_bytes(self._read(address, transfer_size // 8), "little")
        return value if now else lambda: value

    def write_memory(self, address: int, data: int, transfer_size: int = 32, **_: object) -> None:
        if address in _PRIVATE_BUS:
            self._write_register(address, data)
        else:
            self.write_memory_block8(address, data.to_bytes(transfer_size // 8, "little"))

    def read_memory_block32(self, address: int, size: int, **_: object) -> list[int]:
        return list(struct.unpack(f"<{size}I", self._read(address, 4 * size)))

    def write_memory_block32(self, address: int, data: Sequence[int], **_: object) -> None:
        self.write_memory_block8(address, struct.pack(f"<{len(data)}I", *data))

    def read_memory_block8(self, address: int, size: int, **_: object) -> list[int]:
        return list(self._read(address, size))

    def write_memory_block8(self, address: int, data: Sequence[int], **_: object) -> None:
        with self._paused():
            self._stub.write(address, bytes(data))

    def _read(self, address: int, size: int) -> bytes:
        if address in _PRIVATE_BUS:
            words = [self._read_register(each) for each in range(address, address + size, 4)]
            return struct.pack(f"<{len(words)}I", *words)[:size]
        with self._paused():
            return self._stub.read(address, size)

    def _read_register(self, address: int) -> int:
        if address == _DFSR:
            return self._cause_of_halt()
        if address != _DHCSR:
            return self._registers.get(address, 0)
        self._halted = self._halted or self._stub.has_stopped()
        halted = _S_HALT | _C_HALT if self._halted else 0
        return self._registers.get(_DHCSR, 0) & _C_DEBUGEN | _S_REGRDY | halted

    def _cause_of_halt(self) -> int:
        if not self._halted:
            return 0
        set_here = self._stub.read_register(PC) | 1 in map(self._registers.get, COMPARATORS)
        return _HALTED_BY_BREAKPOINT if set_here else _HALTED_BY_REQUEST

    def _write_register(self, address: int, value: int) -> None:
        if address in COMPARATORS:
            self._set_comparator(self._registers.get(address, 0), value)
        if address not in IDENTIFICATION:
            self._registers[address] = value
        if address == _AIRCR and value & _RESET_REQUEST == _RESET_REQUEST:
            self.reset()
        elif address == _DHCSR and value >> 16 == _DEBUG_KEY:
            if value & _C_HALT and value & _C_DEBUGEN:
                self._halt()
            elif value & _C_STEP and self._halted:
                self._stub.step()
            else:
                self._resume()
        elif address == _DCRSR and self._halted:
            self._transfer_core_register(value & 0x7F, write=bool(value & _REGISTER_WRITE))

    def _set_comparator(self, old: int, new: int) -> None:
        """A comparator holds an address, with bit 0 set while it is in use."""
        for value, enabled in ((old, False), (new, True)):
            if value & 1:
                with self._paused():
                    self._stub.set_breakpoint(value & ~1, enabled)

    def _transfer_core_register(self, number: int, *, write: bool) -> None:
        if number not in _GDB_REGISTERS:
            if write:
                self._unmodelled_core_registers[number] = self._registers[_DCRDR]
            else:
                self._registers[_DCRDR] = self._unmodelled_core_registers.get(number, 0)
        elif write:
            self._stub.write_register(_GDB_REGISTERS[number], self._registers[_DCRDR])
            if number == _LR:
                self._catch_return(self._registers[_DCRDR] & ~1)
        else:
            self._registers[_DCRDR] = self._stub.read_register(_GDB_REGISTERS[number])

    def _catch_return(self, address: int) -> None:
        """A flash algorithm returns to a BKPT, which QEMU would take as a fault, not a halt."""
        if address != self._breakpoint and self._stub.read(address, 2)[1] == _BKPT:
            self._move_breakpoint(address)

    def _move_breakpoint(self, address: int | None) -> None:
        if self._breakpoint is not None:
            self._stub.set_breakpoint(self._breakpoint, False)
        self._breakpoint = address
        if address is not None:
            self._stub.set_breakpoint(address, True)

    def _halt(self) -> None:
        if not self._halted:
            self._stub.pause()
            self._halted = True

    def _resume(self) -> None:
        if self._halted:
            self._stub.resume()
            self._halted = False

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """A real access port works while the core runs; the stub does not."""
        self._halted = self._halted or self._stub.pause()
        try:
            yield
        finally:
            if not self._halted:
                self._stub.resume()
