"""An RT700's core 0 under Unicorn, at the chip's addresses. An instruction takes one cycle.

It rehearses the start-up code, the linker script and the drivers. It says nothing of timing,
caches, supplies or the NPU.
"""

import random
import select
import struct
import threading
import time

from unicorn import UC_ARCH_ARM, UC_HOOK_INTR, UC_MODE_MCLASS, UC_MODE_THUMB, Uc, UcError
from unicorn import arm_const as arm

from tests.support.rt700.peripherals import LPUART0, OSTIMER, Registers, SerialLine, SysTick
from tests.support.rt700.xspi import FLASH, XSPI0, NorFlash

SRAM, SRAM_SIZE, ROM = 0x20000000, 0x780000, 0x03000000
SYST_CSR, SYST_RVR, SYST_CVR = 0xE000E010, 0xE000E014, 0xE000E018
NVIC_ISER, NVIC_ICER, ICSR, VTOR = 0xE000E100, 0xE000E180, 0xE000ED04, 0xE000ED08
_SYSTICK_VECTOR, _SERIAL_IRQ = 15, 7
_BREAKPOINT = 7
_ROM_LOOP, _HANDLER_RETURN = ROM, ROM + 0x10
# Time moves, and interrupts are taken, between slices of this many instructions.
SLICE = 10_000


class Chip:
    def __init__(self):
        self.cpu = Uc(UC_ARCH_ARM, UC_MODE_THUMB | UC_MODE_MCLASS)
        self.cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M33)
        self.cpu.mem_map(ROM, 0x1000)
        self.cpu.mem_write(ROM, b"\xfe\xe7" * 0x800)
        self.cpu.mem_map(SRAM, SRAM_SIZE)
        self.cpu.mem_write(SRAM, random.Random(0).randbytes(SRAM_SIZE))
        for base, size in ((0x40000000, 0x500000), (0xE0000000, 0x100000)):
            self.cpu.mmio_map(base, size, self._read_bus, base, self._write_bus, base)
        self.cpu.hook_add(UC_HOOK_INTR, self._trap)
        self._at_reset = self.cpu.context_save()
        self.flash = NorFlash(self.cpu)
        self.line = SerialLine()
        self._lock = threading.Lock()
        self._resumed = threading.Event()
        self.halted = self._at_breakpoint = False
        self.error = None
        self.serial_interrupts = 0
        # Called after every slice, for a test to disturb the chip.
        self.meddle = lambda: None
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.reset()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        self._thread.join()
        self.line.close()
        assert self.error is None, self.error

    def reset(self):
        self.registers = Registers()
        self.systick = SysTick()
        self.cycles = 0
        self._os_timer = 0.0
        self._enabled_irqs = 0
        self.flash.readable = False
        self.line.received.clear()
        self.cpu.context_restore(self._at_reset)
        self.cpu.reg_write(arm.UC_ARM_REG_PC, _ROM_LOOP | 1)
        self._booting = True

    def halt(self):
        """Returns whether it was running."""
        was_running, self.halted = not self.halted, True
        with self._lock:
            return was_running and not self._at_breakpoint

    def resume(self):
        self.halted = self._at_breakpoint = False
        self._resumed.set()

    @property
    def pc(self):
        return self.cpu.reg_read(arm.UC_ARM_REG_PC)

    def _boot(self):
        """As the boot ROM does: start a plain image that has a flash configuration block."""
        self._booting = False
        vectors = struct.unpack("<14I", self.cpu.mem_read(FLASH + 0x4000, 56))
        plain_in_place = vectors[9] == 0 and vectors[13] == FLASH + 0x4000
        if self.pc == _ROM_LOOP and self.cpu.mem_read(FLASH, 4) == b"FCFB" and plain_in_place:
            self.flash.readable = True
            self.cpu.reg_write(arm.UC_ARM_REG_SP, vectors[0])
            self.cpu.reg_write(arm.UC_ARM_REG_PC, vectors[1])

    def _run(self):
        while not self._closing:
            if self.halted or self.error:
                self._resumed.wait(0.05)
                self._resumed.clear()
                continue
            with self._lock:
                try:
                    if not self.halted:
                        self._run_slice()
                except (UcError, AssertionError) as error:
                    self.error = f"{error} at {self.pc:#x}"
                self.halted |= self._at_breakpoint
                idle = self.line.empty_polls > 20 or self.pc == _ROM_LOOP
            if idle:
                self._idle()

    def _run_slice(self):
        if self._booting:
            self._boot()
        self.cpu.emu_start(self.pc | 1, _HANDLER_RETURN, count=SLICE)
        self.pass_time(SLICE)
        self.meddle()
        baud = self.registers.serial_baud
        self.line.flush(baud)
        if not self.line.received:
            self.line.receive(baud)
        wanted = self._enabled_irqs & 1 << _SERIAL_IRQ and self.registers[LPUART0 + 0x18] & 1 << 21
        if wanted and self.line.received and self._interrupt(16 + _SERIAL_IRQ):
            self.serial_interrupts += 1

    def _idle(self):
        """While the firmware only polls, its time follows ours, so that its timeouts hold."""
        self.line.empty_polls = 0
        began = time.monotonic()
        select.select([self.line.descriptor], [], [], 0.005)
        with self._lock:
            if not self.halted:
                self.pass_time(int((time.monotonic() - began) * self.registers.core_hz))

    def pass_time(self, cycles):
        while cycles > 0:
            step = min(cycles, 1 << 22)
            cycles -= step
            self.cycles += step
            self._os_timer += step * self.registers.os_timer_hz / self.registers.core_hz
            self.systick.advance(step)
            if self.systick.pending and self._interrupt(_SYSTICK_VECTOR):
                self.systick.pending = False

    def _interrupt(self, vector):
        """Unicorn has no interrupt controller, so the handler is called as a function."""
        if self._at_breakpoint or self.cpu.reg_read(arm.UC_ARM_REG_PRIMASK):
            return False
        (handler,) = struct.unpack("<I", self.cpu.mem_read(self.registers[VTOR] + 4 * vector, 4))
        interrupted = self.cpu.context_save()
        self.cpu.reg_write(arm.UC_ARM_REG_SP, self.cpu.reg_read(arm.UC_ARM_REG_SP) - 104 & ~7)
        self.cpu.reg_write(arm.UC_ARM_REG_LR, _HANDLER_RETURN | 1)
        self.cpu.reg_write(arm.UC_ARM_REG_XPSR, 1 << 24)
        self.cpu.emu_start(handler, _HANDLER_RETURN, count=1_000_000)
        assert self.pc == _HANDLER_RETURN, f"the handler of vector {vector} did not return"
        self.cpu.context_restore(interrupted)
        return True

    def _trap(self, cpu, number, _):
        if number == _BREAKPOINT:
            self._at_breakpoint = True
        else:
            self.error = f"exception {number} at {self.pc:#x}"
        cpu.emu_stop()

    def _read_bus(self, _, offset, size, base):
        address = base + offset
        return self.read_register(address & ~3) >> 8 * (address & 3) & (1 << 8 * size) - 1

    def _write_bus(self, _, offset, size, value, base):
        self.write_register(base + offset, value)

    def read_register(self, address):
        if address == LPUART0 + 0x14:
            return self.line.status()
        if address == LPUART0 + 0x1C:
            return self.line.received.popleft() if self.line.received else 0
        if address in (OSTIMER, OSTIMER + 4):
            gray = int(self._os_timer) ^ int(self._os_timer) >> 1
            return gray >> 8 * (address - OSTIMER) & 0xFFFFFFFF
        if address == ICSR:
            return self.systick.pending << 26
        if SYST_CSR <= address <= SYST_CVR:
            systick = self.systick
            return (systick.control, systick.reload, systick.value)[(address - SYST_CSR) // 4]
        status = self.flash.read_register(address - XSPI0)
        return self.registers[address] if status is None else status

    def write_register(self, address, value):
        if address == LPUART0 + 0x1C:
            self.line.send(value)
            return
        if address in (LPUART0 + 0x10, LPUART0 + 0x18):
            self.line.flush(self.registers.serial_baud)
        elif address == SYST_CSR:
            self.systick.control = value
        elif address == SYST_RVR:
            self.systick.reload = value
        elif address == SYST_CVR:
            self.systick.clear()
        elif address == NVIC_ISER:
            self._enabled_irqs |= value
        elif address == NVIC_ICER:
            self._enabled_irqs &= ~value
        self.registers[address] = value
        if XSPI0 <= address < XSPI0 + 0x1000:
            self.flash.write_register(address - XSPI0, value, self.registers)
