"""How to reach and reset a chip whose boot ROM shuts debuggers out, as NXP's do.

These do what a CMSIS pack's debug sequences would, and take over where those fail.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pyocd.core import exceptions
from pyocd.core.target import Target
from pyocd.coresight.dap import DPConnector, ProbeConnector

from harness.errors import BenchFault
from harness.lab import Flash

_log = logging.getLogger(__name__)

_PORT_CONTROL = 0x4
_POWER_REQUESTS, _POWERED, _LANE_MASK = 0x50000000, 0xA0000000, 0xF00
_CORE_CONTROL, _CORE_IS_OPEN = 0x00, 1 << 6
_MAILBOX_CONTROL, _MAILBOX_REQUEST, _MAILBOX_IDENTITY = (2 << 24 | each for each in (0, 4, 0xFC))
_A_MAILBOX, _RESYNCHRONIZE_AND_RESET, _START_DEBUG_SESSION = 0x002A0000, 0x21, 7
_AIRCR, _SYSTEM_RESET = 0xE000ED0C, 0x05FA0004
_DEMCR, _TRACE_ENABLE = 0xE000EDFC, 1 << 24
_WATCHED_ADDRESS, _WATCH_FUNCTION, _HALT_ON_ACCESS = 0xE0001020, 0xE0001028, 0x814
_NEVER_EXECUTED = 0xFFFFFFF0
# The boot ROM takes 50 to 100 ms. A debug port that is down ignores attempts in quicker succession.
_BOOT_SECONDS = 0.1
_BOOT_LOOKS = 4
_POWER_SECONDS = 1


def wake_by_reset_pin(debug_port: Any) -> None:
    """Before connecting. A probe drives its pins only once it has a wire protocol."""
    ProbeConnector(debug_port.probe).connect()
    debug_port.probe.reset()
    time.sleep(_BOOT_SECONDS)


def power_up(debug_port: Any) -> None:
    """In two steps: an RT700 never acknowledges pyOCD's request, which has the lane mask in it."""
    debug_port.write_reg(_PORT_CONTROL, _POWER_REQUESTS)
    if _comes_true(lambda: _is_powered(debug_port), _POWER_SECONDS):
        debug_port.write_reg(_PORT_CONTROL, _POWER_REQUESTS | _LANE_MASK)


def open_core(debug_port: Any, flash: Flash) -> bool:
    """Makes the boot ROM let a debugger at the core. False if this chip has no way to ask it."""
    if _core_is_open(debug_port):
        return True
    # The identity reads 0 while the port is down or a request is pending.
    if flash.boot_rom_end is None and _read(debug_port, _MAILBOX_IDENTITY) != _A_MAILBOX:
        return False
    # The mailbox's reset comes last, because it leaves a chip with a valid image unreachable.
    for attempt in (None, _ask_for_session, _pulse_reset_pin, _ask_for_session, _reset_and_ask):
        # A read that fails does not say that the core is closed, and asking would close it.
        if attempt and (attempt is _pulse_reset_pin or _core_is_open(debug_port) is False):
            with suppress(exceptions.TransferError):
                attempt(debug_port)
        if _opens(debug_port):
            # pyOCD must forget what it knew of the access port's registers.
            debug_port.session.notify(Target.Event.POST_RESET, debug_port)
            return True
    raise BenchFault(
        "The chip keeps its core closed to debuggers, and its boot ROM did not open it.",
        hint="Switch the board off and on. A chip whose fuses close debugging needs NXP's "
        "debug authentication first.",
    )


def reset_and_halt(target: Any, flash: Flash, *, by_pin: bool = False) -> None:
    """Stops the core before the firmware starts or, after the pin, as soon as it can."""
    if flash.boot_rom_end is None:
        try:
            target.reset_and_halt()
        except exceptions.TransferError:
            if not open_core(target.dp, flash):
                raise
    elif by_pin or flash.reset == "hardware" or not _reset_system(target, flash):
        _pulse_reset_pin(target.dp)
        open_core(target.dp, flash)
    target.halt()


def _reset_system(target: Any, flash: Flash) -> bool:
    """Returns whether the chip did reset: secure firmware can make it ignore the request."""
    core = target.selected_core
    try:
        target.halt()
        target.write_core_register("pc", _NEVER_EXECUTED)
        if core.has_debug_sequence("ResetSystem", pname=core.node_name):
            target.reset_and_halt(Target.ResetType.SYSTEM)
        else:
            _reset_to_end_of_boot_rom(target, flash)
        open_core(target.dp, flash)
        target.halt()
        target.write32(_WATCH_FUNCTION, 0)
        return bool(target.read_core_register("pc") != _NEVER_EXECUTED)
    except exceptions.Error as error:
        _log.warning("The system reset failed, so the reset pin is used: %s", error)
        return False


def _reset_to_end_of_boot_rom(target: Any, flash: Flash) -> None:
    """A vector catch does not stop the boot ROM. A watchpoint on its last access does."""
    target.write32(_DEMCR, _TRACE_ENABLE)
    target.write32(_WATCHED_ADDRESS, flash.boot_rom_end)
    target.write32(_WATCH_FUNCTION, _HALT_ON_ACCESS)
    target.flush()
    # The reset cuts off the answer to this very write.
    with suppress(exceptions.TransferError):
        target.write32(_AIRCR, _SYSTEM_RESET)
        target.flush()
    time.sleep(_BOOT_SECONDS)
    target.session.notify(Target.Event.POST_RESET, target)


def _pulse_reset_pin(debug_port: Any) -> None:
    debug_port.probe.reset()
    debug_port.session.notify(Target.Event.POST_RESET, debug_port)


def _ask_for_session(debug_port: Any) -> None:
    debug_port.write_ap(_MAILBOX_REQUEST, _START_DEBUG_SESSION)
    debug_port.flush()


def _reset_and_ask(debug_port: Any) -> None:
    with suppress(exceptions.TransferError):
        debug_port.write_ap(_MAILBOX_CONTROL, _RESYNCHRONIZE_AND_RESET)
        debug_port.flush()

    # A port that is down reads 0, which would pass for "done".
    def is_ready() -> bool:
        _reconnect(debug_port)
        return _is_powered(debug_port) and _read(debug_port, _MAILBOX_CONTROL) == 0

    _comes_true(is_ready, _POWER_SECONDS)
    _ask_for_session(debug_port)


def _opens(debug_port: Any) -> bool:
    for _ in range(_BOOT_LOOKS):
        time.sleep(_BOOT_SECONDS)
        _reconnect(debug_port)
        if _core_is_open(debug_port):
            return True
    return False


def _reconnect(debug_port: Any) -> None:
    """Most resets take the whole debug port down."""
    if not _is_powered(debug_port):
        time.sleep(_BOOT_SECONDS)
        with suppress(exceptions.TransferError):
            DPConnector(debug_port.probe).connect()
            debug_port.clear_sticky_err()
            power_up(debug_port)


def _is_powered(debug_port: Any) -> bool:
    try:
        return bool(debug_port.read_reg(_PORT_CONTROL) & _POWERED == _POWERED)
    except exceptions.TransferError:
        return False


def _core_is_open(debug_port: Any) -> bool | None:
    """None if the access port does not answer."""
    control = _read(debug_port, _CORE_CONTROL)
    return None if control is None else bool(control & _CORE_IS_OPEN)


def _read(debug_port: Any, address: int) -> int | None:
    try:
        return int(debug_port.read_ap(address))
    except exceptions.TransferError:
        return None


def _comes_true(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
