"""Finding and opening serial ports. Nothing here opens a USB device in order to list it."""

from __future__ import annotations

import errno
import os
import termios
import time
import tty
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

import serial
from serial import rfc2217
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from harness.device._faults import Unrecoverable
from harness.errors import BenchFault
from harness.lab import BOOT_BAUD

_READ_SECONDS = 0.02
_WRITE_SECONDS = 2
# On an MCU-Link, the board's console is this USB interface.
_CONSOLE_INTERFACE = ".2"
_SEGGER = 0x1366

Port: TypeAlias = serial.Serial | rfc2217.Serial


def attached_probes(usb_ids: Collection[str]) -> list[str]:
    """The ids of the probes of these kinds, going by their serial ports."""
    return _ids(
        port
        for port in _usb_ports()
        if any(fnmatchcase(f"{port.vid:04x}:{port.pid:04x}", each) for each in usb_ids)
    )


def choose_probe(usb_ids: Collection[str], named: str, port: str) -> str:
    """The full id of the probe that the lab file means, or of the only one attached."""
    if ":" in named:
        return named
    if named:
        ports = [
            each for each in _usb_ports() if named.casefold() in str(each.serial_number).casefold()
        ]
        found = _ids(ports)
        if named in found or not found:
            return named
    else:
        device = os.path.realpath(port) if port else ""
        found = _ids(each for each in _usb_ports() if each.device == device)
        found = [number for number in found if number in attached_probes(usb_ids)]
        # The board's own kind of probe comes before one that a pattern admits.
        found = found or attached_probes([each for each in usb_ids if "*" not in each])
        found = found or attached_probes(usb_ids)
    if not found:
        raise Unrecoverable(
            f"No debug probe is attached (looked for USB {', '.join(usb_ids) or 'devices'}).",
            hint="Plug in the board's debug port. For another kind of probe, give its id as "
            "`probe` in a lab file; `pyocd list` shows it.",
        )
    if len(found) > 1:
        raise Unrecoverable(
            f"Several probes match: {', '.join(found)}.",
            hint="List the boards in a lab file, each with its `probe`, and pass it with --lab.",
        )
    return found[0]


def port_of_probe(probe: str) -> str:
    # An id may begin with the kind of probe, as in "jlink:261002616".
    wanted = probe.rpartition(":")[2].casefold()
    ports = [each for each in _usb_ports() if _id_of(each).casefold() == wanted]
    ports = [each for each in ports if (each.location or "").endswith(_CONSOLE_INTERFACE)] or ports
    if len(ports) > 1:
        raise Unrecoverable(
            f"Probe {probe} has several serial ports: {', '.join(p.device for p in ports)}.",
            hint="Give the board's console as `port` in the lab file.",
        )
    if not ports:
        raise FileNotFoundError(errno.ENOENT, f"no serial port has the serial number {probe}")
    return str(ports[0].device)


def open_port(locate: Callable[[], str], seconds: float) -> Port:
    """Wait for the port: it comes late after a reset, and its access rights later still."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return _open(locate())
        except ValueError as error:
            raise Unrecoverable(
                f"The serial port cannot be used: {error}.", hint="Correct `port` in the lab file."
            ) from error
        except (OSError, termios.error) as error:
            if time.monotonic() < deadline:
                time.sleep(0.05)
                continue
            denied = getattr(error, "errno", None) == errno.EACCES
            raise BenchFault(
                f"The serial port did not open within {seconds:g} s: {error}.",
                hint="Add this user to the group that owns the port (usually dialout)."
                if denied
                else "Check the cable, `port` in the lab file, and that no other program has it.",
            ) from error


class _Rfc2217Port(rfc2217.Serial):
    def rfc2217_send_purge(self, value: bytes) -> None:
        """Some ser2net 4.6 never acknowledge one. The link needs none: it skips stale bytes."""


def _open(name: str) -> Port:
    if name.startswith("rfc2217://"):
        # ser2net does not acknowledge modem-line changes on every kind of port.
        url = name if "?" in name else f"{name}?ign_set_control"
        return _Rfc2217Port(url, BOOT_BAUD, timeout=_READ_SECONDS)
    return serial.serial_for_url(
        name, BOOT_BAUD, timeout=_READ_SECONDS, write_timeout=_WRITE_SECONDS
    )


def _usb_ports() -> list[ListPortInfo]:
    return [port for port in list_ports.comports() if port.vid is not None and port.serial_number]


def _ids(ports: Iterable[ListPortInfo]) -> list[str]:
    return sorted(set(map(_id_of, ports)))


def _id_of(port: ListPortInfo) -> str:
    """What pyOCD calls its probe: USB pads a J-Link's serial number with zeros."""
    number = str(port.serial_number)
    return number.lstrip("0") if port.vid == _SEGGER else number


class PseudoTerminal:
    """The serial line of an emulated board, which gets `master`. The host opens `path`."""

    def __init__(self) -> None:
        self.master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.path = Path(os.ttyname(self._slave))

    def discard_unread(self) -> None:
        termios.tcflush(self._slave, termios.TCIOFLUSH)
        termios.tcflush(self.master, termios.TCIOFLUSH)

    def close(self) -> None:
        os.close(self.master)
        os.close(self._slave)


@contextmanager
def short_path(socket_path: Path) -> Iterator[str]:
    """Another name for a Unix socket, whose path may have only 107 bytes."""
    folder = os.open(socket_path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{socket_path.name}"
    finally:
        os.close(folder)
