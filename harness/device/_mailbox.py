"""NXP's debug mailbox. A boot ROM that finds no image keeps the core closed until asked here."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from pyocd.core import exceptions

from harness.errors import BenchFault

_CORE_CONTROL, _CORE_IS_OPEN = 0x00, 1 << 6
_MAILBOX = 2 << 24
_CONTROL, _REQUEST, _RETURN, _IDENTITY = (_MAILBOX | offset for offset in (0x00, 0x04, 0x08, 0xFC))
_MAILBOX_IDENTITY = 0x002A0000
_RESYNCHRONIZE_AND_RESET = 0x21
_START_DEBUG_SESSION = 7
_SECONDS = 3


def open_core(debug_port: Any) -> bool:
    """If the core's access port is closed, reset the chip and open it. Returns whether it did."""
    if (_read(debug_port, _CORE_CONTROL) or 0) & _CORE_IS_OPEN:
        return False
    if _read(debug_port, _IDENTITY) != _MAILBOX_IDENTITY:
        return False
    # The reset may cut off the answer to this very write.
    with suppress(exceptions.TransferError):
        debug_port.write_ap(_CONTROL, _RESYNCHRONIZE_AND_RESET)
        debug_port.flush()
    debug_port.post_reset_recovery()
    _await(debug_port, _CONTROL, 0xFFFF, 0)
    debug_port.write_ap(_REQUEST, _START_DEBUG_SESSION)
    _await(debug_port, _RETURN, 0xFFFF, 0)
    _await(debug_port, _CORE_CONTROL, _CORE_IS_OPEN, _CORE_IS_OPEN)
    return True


def _read(debug_port: Any, address: int) -> int | None:
    try:
        return int(debug_port.read_ap(address))
    except exceptions.TransferError:
        return None


def _await(debug_port: Any, address: int, mask: int, wanted: int) -> None:
    deadline = time.monotonic() + _SECONDS
    while (value := _read(debug_port, address)) is None or value & mask != wanted:
        if time.monotonic() > deadline:
            raise BenchFault(
                "The chip keeps its core closed to debuggers, and its boot ROM did not open it.",
                hint="Switch the board off and on. A chip whose fuses close debugging needs NXP's "
                "debug authentication first. Otherwise install the chip's CMSIS pack.",
            )
        time.sleep(0.02)
