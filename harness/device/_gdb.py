"""As much of GDB's remote protocol as it takes to control QEMU's CPU."""

from __future__ import annotations

import select
import socket
import time
from pathlib import Path

from pyocd.core import exceptions

from harness.device._port import short_path

PC = 15
_SECONDS = 20
# QEMU's packets hold 4096 characters, two for each byte.
_BYTES_PER_PACKET = 2000
_BREAKPOINT_HIT = b"T05"


class GdbStub:
    """Connecting pauses the machine."""

    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_SECONDS)
        self._buffer = b""
        try:
            with short_path(path) as name:
                self._socket.connect(name)
        except OSError as error:
            self._socket.close()
            raise exceptions.ProbeError(f"no emulator answers at {path}: {error}") from error
        self._send(b"qSupported")
        while self._receive().startswith(b"T"):
            pass
        # QEMU answers register packets only once the target's description has been asked for.
        self._ask(b"qXfer:features:read:target.xml:0,100")

    def close(self) -> None:
        self._socket.close()

    def read(self, address: int, size: int) -> bytes:
        parts = []
        for start in range(address, address + size, _BYTES_PER_PACKET):
            count = min(_BYTES_PER_PACKET, address + size - start)
            parts.append(bytes.fromhex(self._access(b"m%x,%x" % (start, count), start).decode()))
        return b"".join(parts)

    def write(self, address: int, data: bytes) -> None:
        for offset in range(0, len(data), _BYTES_PER_PACKET):
            start, part = address + offset, data[offset : offset + _BYTES_PER_PACKET]
            self._access(b"M%x,%x:%s" % (start, len(part), part.hex().encode()), start)

    def read_register(self, number: int) -> int:
        return int.from_bytes(bytes.fromhex(self._ask(b"p%x" % number).decode()), "little")

    def write_register(self, number: int, value: int) -> None:
        self._ask(b"P%x=%s" % (number, value.to_bytes(4, "little").hex().encode()))

    def set_breakpoint(self, address: int, enabled: bool) -> None:
        self._ask(b"%s1,%x,2" % (b"Z" if enabled else b"z", address))

    def resume(self) -> None:
        self._send(b"c")
        # Any byte that reaches a running machine pauses it, so wait until this one is taken.
        while not self._buffer:
            self._fill()
        self._buffer = self._buffer.lstrip(b"+")

    def step(self) -> None:
        self._ask(b"s")

    def pause(self) -> bool:
        """Returns whether the machine had already stopped, at a breakpoint."""
        self._write(b"\x03")
        return self._receive().startswith(_BREAKPOINT_HIT)

    def has_stopped(self) -> bool:
        if not self._buffer and not select.select([self._socket], [], [], 0.001)[0]:
            return False
        self._receive()
        return True

    def reset(self) -> None:
        """Leaves the machine paused at its reset vector."""
        # The reset happens some time after the command: it shows when the PC changes.
        never_executed = 0xFFFFFFF0
        self.write_register(PC, never_executed)
        self._ask(b"qRcmd," + b"system_reset".hex().encode())
        deadline = time.monotonic() + _SECONDS
        while self.read_register(PC) == never_executed:
            if time.monotonic() > deadline:
                raise exceptions.TimeoutError("the emulator did not reset")
            time.sleep(0.001)

    def _access(self, packet: bytes, address: int) -> bytes:
        answer = self._ask(packet)
        if len(answer) == 3 and answer.startswith(b"E"):
            raise exceptions.TransferFaultError(fault_address=address)
        return answer

    def _ask(self, packet: bytes) -> bytes:
        self._send(packet)
        return self._receive()

    def _send(self, packet: bytes) -> None:
        self._write(b"$%s#%02x" % (packet, sum(packet) & 0xFF))

    def _write(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise exceptions.ProbeDisconnected(f"the emulator is gone: {error}") from error

    def _receive(self) -> bytes:
        while (end := self._buffer.find(b"#")) < 0 or len(self._buffer) < end + 3:
            self._fill()
        packet = self._buffer[self._buffer.find(b"$") + 1 : end]
        self._buffer = self._buffer[end + 3 :]
        self._write(b"+")
        return packet

    def _fill(self) -> None:
        try:
            data = self._socket.recv(65536)
        except OSError as error:
            raise exceptions.ProbeDisconnected(f"the emulator is silent: {error}") from error
        if not data:
            raise exceptions.ProbeDisconnected("the emulator has ended")
        self._buffer += data
