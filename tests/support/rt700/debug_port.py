"""The chip's debug port, and a probe for it behind pyOCD's own probe server, on loopback.

The behaviour is what the RT700 ports of probe-rs and CrossWorks report from silicon.
"""

import logging
import struct
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from pyocd.core import exceptions
from pyocd.core.session import Session
from pyocd.probe.tcp_probe_server import DebugProbeServer
from unicorn import arm_const as arm

from harness.device._qemu_core import COMPARATORS, IDENTIFICATION, ROM_TABLE
from harness.device._qemu_probe import QemuProbe
from tests.support.rt700.xspi import FLASH, FLASH_SIZE

AIRCR, DHCSR, DCRSR, DCRDR, DEMCR = 0xE000ED0C, 0xE000EDF0, 0xE000EDF4, 0xE000EDF8, 0xE000EDFC
DWT_COMP0, DWT_FUNCTION0 = 0xE0001020, 0xE0001028
_ROM_S_LAST_ACCESS = 0x50002094
_POWER_REQUESTS, _SYSTEM_ACK, _DEBUG_ACK, _LANE_MASK = 0x50000000, 1 << 31, 1 << 29, 0xF00
_CONTROL, _REQUEST, _RETURN, _IDENTITY = (2 << 24 | each for each in (0, 4, 8, 0xFC))
_CORE_REGISTERS = {n: getattr(arm, f"UC_ARM_REG_R{n}") for n in range(15)}
_CORE_REGISTERS |= {15: arm.UC_ARM_REG_PC, 16: arm.UC_ARM_REG_XPSR}
# DCRSR's numbers. The first holds CONTROL, FAULTMASK, BASEPRI and PRIMASK.
CONTROL_REGISTERS, MAIN_STACK_LIMIT, PROCESS_STACK_LIMIT = 20, 28, 29
_IDENTIFICATION = IDENTIFICATION | {0xE000ED44: 0x210}  # ID_PFR1: it has a secure state.


class DebugPort:
    def __init__(self, chip):
        self._chip = chip
        self.registers = defaultdict(int)
        # Called with the address and size of each memory access, for a test to make it fail.
        self.meddle = lambda address, size: None
        self._control = self._ap_control = 0
        self._powered = self._core_is_open = self._request_pending = self._was_reset = False
        self._after_mailbox_reset = False
        # Until the next reset: "core", whose clock is off in deep sleep, or "all" of the port.
        self.out_of_reach = None

    def open_as_a_debugger_left_it(self):
        self._core_is_open = True

    def note_reset(self, cause):
        self._core_is_open = self._request_pending = False
        self._was_reset = True
        self.out_of_reach = None
        self._after_mailbox_reset = cause == "mailbox"
        if cause in ("power", "pin"):
            self.registers.clear()
        if cause != "system" or not self._chip.has_valid_image:
            self._powered, self._control = False, 0

    def note_boot(self):
        """The boot ROM is about to start an image. A vector catch means nothing to it."""
        self._core_is_open = not self._after_mailbox_reset
        registers = self.registers
        self._chip.halted = bool(
            self._core_is_open
            and registers[DHCSR] & 1
            and registers[DEMCR] & 1 << 24
            and (registers[DWT_COMP0], registers[DWT_FUNCTION0]) == (_ROM_S_LAST_ACCESS, 0x814)
        )

    def read_dp(self, address):
        acknowledged = _SYSTEM_ACK * (self._control >> 30 & 1) | _DEBUG_ACK * self._powered
        return {0: 0x6BA02477, 4: self._control | acknowledged}.get(address, 0)

    def write_dp(self, address, value):
        if address == 4:
            self._control = value & (_POWER_REQUESTS | _LANE_MASK)
            requested = value & _POWER_REQUESTS == _POWER_REQUESTS
            self._powered = requested and (self._powered or not value & _LANE_MASK)

    def read_ap(self, address):
        registers = {
            0x00: self._ap_control & ~0x40 | self._core_is_open << 6,
            0xF8: ROM_TABLE | 3,
            0xFC: 0x14770015,
            # The bits are "resynchronizing" and "request pending".
            _CONTROL: (self._after_mailbox_reset and self._chip.in_boot_rom)
            | self._request_pending << 1,
            _IDENTITY: 0 if self._request_pending else 0x002A0000,
        }
        return registers.get(address, 0) if self._powered else 0

    def write_ap(self, address, value):
        if not self._powered:
            return
        if address == 0:
            self._ap_control = value
        elif address == _CONTROL and value == 0x21:
            self._chip.reset("mailbox")
        elif address == _REQUEST and value == 7:
            self._start_debug_session()

    def _start_debug_session(self):
        chip = self._chip
        # A valid image rules the chip reset out, and the lack of one demands it.
        served = chip.has_valid_image != self._after_mailbox_reset and not chip.in_boot_rom
        self._request_pending = not served
        # Asked needlessly, it closes a core that was open.
        self._core_is_open = served and not self._core_is_open

    def read(self, address, size):
        self._require_access(address, size)
        chip = self._chip
        if (offset := chip.sram.offset_of(address, size)) is not None:
            return chip.sram.read_past_cache(offset, size)
        if 0 <= address - FLASH < FLASH_SIZE:
            return bytes(chip.cpu.mem_read(address, size) if chip.flash.readable else size)
        if address >> 28 not in (0x4, 0xE):
            raise exceptions.TransferFaultError(fault_address=address)
        words = [self._read_register(each) for each in range(address, address + size, 4)]
        return struct.pack(f"<{len(words)}I", *words)[:size]

    def write(self, address, content):
        self._require_access(address, len(content))
        chip = self._chip
        if (offset := chip.sram.offset_of(address, len(content))) is not None:
            chip.sram.write_past_cache(offset, content)
            chip.cpu.ctl_remove_cache(address, address + len(content))
        elif address >> 28 in (0x4, 0xE):
            self._write_register(address, int.from_bytes(content, "little"))
        else:
            raise exceptions.TransferFaultError(fault_address=address)

    def _require_access(self, address, size):
        self.meddle(address, size)
        if self.out_of_reach:
            raise exceptions.TransferTimeoutError("WAIT")
        if not (self._powered and self._core_is_open):
            raise exceptions.TransferFaultError(fault_address=address)

    def _read_register(self, address):
        if address == DHCSR:
            was_reset, self._was_reset = self._was_reset, False
            chip = self._chip
            state = (
                0x20002 if chip.halted else chip.locked_up << 19 or (chip.pc == chip.waits_at) << 18
            )
            return self.registers[DHCSR] & 1 | 1 << 16 | state | was_reset << 25
        if address in (DEMCR, DWT_COMP0, DWT_FUNCTION0):
            return self.registers[address]
        return _IDENTIFICATION.get(address) or self._chip.read_register(address)

    def _write_register(self, address, value):
        chip = self._chip
        if address == DHCSR and value >> 16 == 0xA05F:
            self.registers[DHCSR] = value
            if value & 3 == 3:
                chip.halted = True
            elif value & 4 and chip.halted:
                chip.step()
            elif chip.halted:
                chip.resume()
        elif address in COMPARATORS:
            chip.set_breakpoint(address, value & ~1 if value & 1 else None)
        elif address == DCRSR:
            self._transfer_core_register(value & 0x7F, write=value >> 16 & 1)
        elif address in (DEMCR, DWT_COMP0, DWT_FUNCTION0):
            self.registers[address] = value
        elif address == AIRCR:
            if value == 0x05FA0004 and chip.obeys_system_reset:
                chip.reset("system")
                raise exceptions.TransferError("the reset cut off the answer")
        else:
            chip.write_register(address, value)

    def _transfer_core_register(self, number, write):
        assert self._chip.halted, "the registers of a running core were used"
        cpu, others, value = self._chip.cpu, self._chip.core_registers, self.registers[DCRDR]
        if number in _CORE_REGISTERS and write:
            cpu.reg_write(_CORE_REGISTERS[number], value | (number == 15))
        elif number in _CORE_REGISTERS:
            self.registers[DCRDR] = cpu.reg_read(_CORE_REGISTERS[number])
        elif number == CONTROL_REGISTERS and write:
            others[number] = value & ~1
            cpu.reg_write(arm.UC_ARM_REG_PRIMASK, value & 1)
        elif number == CONTROL_REGISTERS:
            self.registers[DCRDR] = others[number] | cpu.reg_read(arm.UC_ARM_REG_PRIMASK)
        elif write:
            others[number] = value
        else:
            self.registers[DCRDR] = others[number]


class _Probe(QemuProbe):
    """What an MCU-Link is to the real board. It is its own memory interface."""

    vendor_name, product_name, unique_id, is_open = "Model", "RT700", "model", True

    def __init__(self, chip):
        super().__init__("")
        self._chip = chip

    def _call(self, method, *arguments):
        with self._chip.between_slices():
            if self._chip.debug.out_of_reach == "all":
                raise exceptions.TransferError("no ACK")
            return getattr(self._chip.debug, method)(*arguments)

    def open(self):
        """It is always open."""

    def lock(self):
        """A client that was killed must not keep the next one out."""

    def unlock(self):
        """Nothing was locked."""

    def reset(self):
        with self._chip.between_slices():
            self._chip.reset("pin")

    def read_dp(self, addr, now=True):
        return self._call("read_dp", addr)

    def write_dp(self, addr, data):
        self._call("write_dp", addr, data)

    def read_ap(self, addr, now=True):
        return self._call("read_ap", addr)

    def write_ap(self, addr, data):
        self._call("write_ap", addr, data)

    def get_memory_interface_for_ap(self, ap_address):
        return self if ap_address.nominal_address == 0 else None

    def read_memory(self, address, transfer_size=32, now=True):
        return int.from_bytes(self._call("read", address, transfer_size // 8), "little")

    def write_memory(self, address, value, transfer_size=32):
        self._call("write", address, value.to_bytes(transfer_size // 8, "little"))

    def read_memory_block32(self, address, count):
        return list(struct.unpack(f"<{count}I", self._call("read", address, 4 * count)))

    def write_memory_block32(self, address, words):
        self._call("write", address, struct.pack(f"<{len(words)}I", *words))

    def read_memory_block8(self, address, size):
        return list(self._call("read", address, size))

    def write_memory_block8(self, address, content):
        self._call("write", address, bytes(content))


@contextmanager
def probe_for(chip):
    """Yields the probe's id."""
    # The server would log every access that the chip refuses.
    logging.getLogger("pyocd.probe.tcp_probe_server").disabled = True
    session = Session(None, no_config=True, project_dir=str(Path.cwd()))
    server = DebugProbeServer(session, _Probe(chip), port=0, serve_local_only=True)
    server._server.daemon_threads = True
    server.start()
    try:
        yield f"remote:127.0.0.1:{server._server.server_address[1]}"
    finally:
        server.stop()
        server._server.server_close()
