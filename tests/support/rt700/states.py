"""What a board on a lab's desk may be doing when the harness first meets it.

The other firmware is played here: its image has a true boot header, and no code.
"""

import os
import struct
from functools import partial

from unicorn import arm_const as arm

from tests.support.rt700.debug_port import CONTROL_REGISTERS, MAIN_STACK_LIMIT, PROCESS_STACK_LIMIT
from tests.support.rt700.sram import MPU_CTRL, XCACHE0
from tests.support.rt700.xspi import FLASH, SECURE_FLASH

_IN_PLACE, _ZEPHYR, _SDK_IN_RAM = FLASH + 0x4000, SECURE_FLASH + 0x4000, 0x00080000
_STACK, _ON_THE_PROCESS_STACK = 0x20200000, 2 << 24


def _demo(chip):
    chip.write_register(XCACHE0, 1)
    chip.core_registers[MAIN_STACK_LIMIT] = _STACK - 0x400
    os.write(chip.line.descriptor, b"Somebody else's firmware says hello\r\n")


def _rtos(chip):
    _demo(chip)
    chip.core_registers[CONTROL_REGISTERS] = _ON_THE_PROCESS_STACK
    chip.core_registers[PROCESS_STACK_LIMIT] = _STACK - 0x1000
    chip.write_register(MPU_CTRL, 5)
    chip.mpu_forbids_code_in_ram = True


def _secure_rtos(chip):
    _rtos(chip)
    chip.obeys_system_reset = False


def _crash(chip):
    _rtos(chip)
    chip.locked_up = True


def _flashed(load_address, start, chip, *, data_lines=8, debug_port=None):
    """It starts again after every reset, for as long as it is in the flash."""
    configuration = b"FCFB".ljust(0x45, b"\0") + bytes([data_lines])
    vectors = struct.pack("<2I44xI", _STACK, load_address + 0x301, load_address)
    image = configuration.ljust(0x4000, b"\0") + vectors.ljust(0x400, b"\0")

    def start_if_still_there():
        if chip.cpu.mem_read(FLASH, len(image)) == image:
            chip.waits_at = chip.pc
            start(chip)

    chip.cpu.mem_write(FLASH, image)
    chip.on_boot = start_if_still_there
    chip.finish_booting()
    chip.debug.out_of_reach = debug_port


def _loaded_by_a_debugger(chip):
    chip.finish_booting()
    chip.debug.open_as_a_debugger_left_it()
    chip.cpu.reg_write(arm.UC_ARM_REG_PC, _SDK_IN_RAM + 0x301)
    chip.waits_at = chip.pc
    _rtos(chip)


STATES = {
    "blank": lambda chip: None,
    "factory-demo": partial(_flashed, _IN_PLACE, _demo),
    "rtos": partial(_flashed, _ZEPHYR, _rtos),
    "secure-rtos": partial(_flashed, _ZEPHYR, _secure_rtos),
    "ram-image": partial(_flashed, _SDK_IN_RAM, _demo),
    "rtos-in-ram": _loaded_by_a_debugger,
    "locked-up": partial(_flashed, _ZEPHYR, _crash),
    "asleep": partial(_flashed, _IN_PLACE, _demo, debug_port="core"),
    "silent-debug-port": partial(_flashed, _IN_PLACE, _demo, debug_port="all"),
    "frdm": partial(_flashed, _IN_PLACE, _demo, data_lines=4),
}
