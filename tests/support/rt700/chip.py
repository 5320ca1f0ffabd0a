"""An RT700's core 0 under Unicorn, at the chip's addresses. An instruction takes one cycle.

It rehearses the start-up code, the linker script, the drivers and the debugger's sequences, against
what ports that ran on silicon report. It says nothing of timing, or of the real NPU.
"""

import select
import struct
import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import unicorn
from unicorn import arm_const as arm

from tests.support.rt700.debug_port import (
    CONTROL_REGISTERS,
    DCRDR,
    MAIN_STACK_LIMIT,
    PROCESS_STACK_LIMIT,
    DebugPort,
)
from tests.support.rt700.npu import DOORBELL, Npu
from tests.support.rt700.peripherals import LPUART0, OSTIMER, Registers, SerialLine, SysTick
from tests.support.rt700.sram import MPU_CTRL, MPU_RBAR, MPU_RLAR, SRAM_SIZE, Sram
from tests.support.rt700.xspi import FLASH, FLASH_SIZE, SECURE_FLASH, XSPI0, NorFlash

ROM = 0x03000000
SYST_CSR, SYST_RVR, SYST_CVR = 0xE000E010, 0xE000E014, 0xE000E018
NVIC_ISER, NVIC_ICER, ICSR, VTOR = 0xE000E100, 0xE000E180, 0xE000ED04, 0xE000ED08
AIRCR, CFSR, MMFAR, BFAR = 0xE000ED0C, 0xE000ED28, 0xE000ED34, 0xE000ED38
_HARD_FAULT_VECTOR, _SYSTICK_VECTOR, _SERIAL_IRQ = 3, 15, 7
_BREAKPOINT = 7
# From Unicorn's exception numbers to CFSR's bits.
_EXCEPTIONS = {1: 1 << 16, 3: 1 << 8, 17: 1 << 19, 18: 1 << 17, 19: 1 << 20, 22: 1 << 24}
_ROM_LOOP, _HANDLER_RETURN = ROM, ROM + 0x10
_ROM_SECONDS = 0.03
_STACKED = [getattr(arm, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "R2", "R3", "R12", "LR")]
# Time moves, and interrupts are taken, between slices of this many instructions.
SLICE = 10_000


class Chip:
    def __init__(self, *, revision="A0", serial_download=False, npu="exact"):
        self.revision = revision
        # The boot switches.
        self.serial_download = serial_download
        # Secure firmware can make the chip ignore SYSRESETREQ.
        self.obeys_system_reset = True
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M33)
        self.cpu.mem_map(ROM, 0x1000)
        self.cpu.mem_write(ROM, b"\xfe\xe7" * 0x800)
        for base, size in ((0x40000000, 0x500000), (0xE0000000, 0x100000)):
            self.cpu.mmio_map(base, size, self._read_bus, base, self._write_bus, base)
        self.cpu.hook_add(unicorn.UC_HOOK_INTR, self._trap)
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._refuse_access)
        self._at_reset = self.cpu.context_save()
        self.sram = Sram(self.cpu)
        self.flash = NorFlash(self.cpu)
        self.line = SerialLine()
        self.npu = Npu(self, npu)
        self.debug = DebugPort(self)
        self.resets = []
        self._breakpoints = {}
        self.error = None
        self.serial_interrupts = 0
        # Called after every slice, for a test to disturb the chip.
        self.meddle = lambda: None
        # Called when the boot ROM hands over, for states.py to play other firmware.
        self.on_boot = lambda: None
        self._lock, self._turnstile = threading.RLock(), threading.Lock()
        self._woken = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.reset("power")

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        self._thread.join()
        self.line.close()
        assert self.error is None, self.error

    @contextmanager
    def between_slices(self):
        """For other threads. The turnstile keeps the core from taking the lock straight back."""
        with self._turnstile:
            self._lock.acquire()
        try:
            self._run_boot_rom()
            if self._about_to_boot:
                self._advance()
            yield
        finally:
            self._lock.release()

    def reset(self, cause):
        """The cause is "power", "pin", "system", "mailbox" or "low voltage"."""
        self.resets.append(cause)
        self.registers = Registers(self.revision)
        self.systick = SysTick()
        self.sram.reset()
        self.line.reset()
        self.npu.reset()
        self.flash.readable = False
        self.cycles = self._enabled_irqs = self._fault = 0
        self._os_timer = 0.0
        self._reset_wanted = self.waits_at = None
        # Those that Unicorn does not offer, by their numbers in DCRSR.
        self.core_registers = defaultdict(int)
        self.mpu_forbids_code_in_ram = False
        self.halted = self.locked_up = self._in_fault_handler = self._about_to_boot = False
        self.cpu.context_restore(self._at_reset)
        self.cpu.reg_write(arm.UC_ARM_REG_PC, _ROM_LOOP | 1)
        self._rom_ends = time.monotonic() + _ROM_SECONDS
        self.debug.note_reset(cause)
        self._woken.set()

    @property
    def has_valid_image(self):
        """A plain image for the flash or for the SRAM, behind a flash configuration block."""
        vectors = struct.unpack("<14I", self.cpu.mem_read(FLASH + 0x4000, 56))
        in_place = vectors[13] in (FLASH + 0x4000, SECURE_FLASH + 0x4000)
        loadable = in_place or 0 < vectors[13] < SRAM_SIZE
        return self.cpu.mem_read(FLASH, 4) == b"FCFB" and vectors[9] == 0 and loadable

    @property
    def in_boot_rom(self):
        return self._rom_ends is not None

    @property
    def pc(self):
        return self.cpu.reg_read(arm.UC_ARM_REG_PC)

    def finish_booting(self):
        self._rom_ends = 0
        self._advance()

    def _faults_at_once(self):
        """Whether what other firmware left behind stops the code that a debugger starts."""
        on_process_stack = self.core_registers[CONTROL_REGISTERS] >> 24 & 2
        limit = self.core_registers[PROCESS_STACK_LIMIT if on_process_stack else MAIN_STACK_LIMIT]
        forbidden = self.mpu_forbids_code_in_ram and self.registers[MPU_CTRL] & 1
        return bool(forbidden or self.cpu.reg_read(arm.UC_ARM_REG_SP) < limit)

    def resume(self):
        self.halted = False
        self.locked_up = self.pc != self.waits_at and self._faults_at_once()
        # Most calls of a flash algorithm end within this, which saves waking the thread.
        self._advance()
        self._woken.set()

    def step(self):
        self._execute(1)

    def set_breakpoint(self, comparator, address):
        if comparator not in self._breakpoints and address is None:
            return
        if comparator in self._breakpoints:
            self.cpu.hook_del(self._breakpoints.pop(comparator))
        if address is not None:
            self._breakpoints[comparator] = self.cpu.hook_add(
                unicorn.UC_HOOK_CODE,
                lambda cpu, *_: self._trap(cpu, _BREAKPOINT, None),
                None,
                address,
                address,
            )
        self.cpu.ctl_flush_tb()

    def _run(self):
        while not self._closing:
            with self._turnstile:
                self._lock.acquire()
            try:
                running = self._advance()
            finally:
                self._lock.release()
            if not running:
                self._woken.wait(0.01)
                self._woken.clear()
            elif self.line.empty_polls > 20:
                self._idle()

    def _advance(self):
        """Returns whether the core has more to do."""
        self._run_boot_rom()
        if self.halted or self.locked_up or self.error:
            return False
        if self.pc == _ROM_LOOP and self._about_to_boot:
            stack, entry = struct.unpack("<2I", self.cpu.mem_read(FLASH + 0x4000, 8))
            self.registers[VTOR] = FLASH + 0x4000
            self.cpu.reg_write(arm.UC_ARM_REG_SP, stack)
            self.cpu.reg_write(arm.UC_ARM_REG_PC, entry)
            self.on_boot()
        self._about_to_boot = False
        if self.pc in (_ROM_LOOP, self.waits_at):
            return False
        try:
            self._run_slice()
        except Exception as error:
            self.error = f"{error!r} at {self.pc:#x}"
        return True

    def _run_boot_rom(self):
        if not self.in_boot_rom or time.monotonic() < self._rom_ends:
            return
        self._rom_ends = None
        if self.has_valid_image and not self.serial_download:
            self.flash.readable = self._about_to_boot = True
            self.debug.note_boot()

    def _run_slice(self):
        if 0 <= self.pc - FLASH < FLASH_SIZE and not self.flash.readable:
            self.locked_up = True
            return
        self._execute(SLICE)
        self.pass_time(SLICE)
        self.meddle()
        baud = self.registers.serial_baud
        self.line.flush(baud)
        self.line.receive(baud)
        wanted = self._enabled_irqs & 1 << _SERIAL_IRQ and self.registers[LPUART0 + 0x18] & 1 << 21
        if wanted and self.line.has_data and self._interrupt(16 + _SERIAL_IRQ):
            self.serial_interrupts += 1
        self.line.pass_time(SLICE / self.registers.core_hz, baud)
        if self._reset_wanted:
            self.reset(self._reset_wanted)

    def _execute(self, count):
        try:
            self.cpu.emu_start(self.pc | 1, _HANDLER_RETURN, count=count)
        except unicorn.UcError:
            self._fault = self._fault or _EXCEPTIONS[1]
        if self._fault:
            self.registers[CFSR], self._fault = self._fault, 0
            self.locked_up = self._in_fault_handler or not self._enter(_HARD_FAULT_VECTOR)
            self._in_fault_handler = True

    def _idle(self):
        """While the firmware only polls, its time follows ours, so that its timeouts hold."""
        self.line.empty_polls = 0
        began = time.monotonic()
        select.select([self.line.descriptor], [], [], 0.02)
        with self.between_slices():
            if not self.halted and not self.in_boot_rom:
                self.pass_time(int((time.monotonic() - began) * self.registers.core_hz))
                self.line.receive(self.registers.serial_baud)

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
        """Unicorn has no interrupt controller, so the handler returns as a function does."""
        if self.halted or self._in_fault_handler or self.cpu.reg_read(arm.UC_ARM_REG_PRIMASK):
            return False
        interrupted = self.cpu.context_save()
        assert self._enter(vector), f"vector {vector} has no handler"
        self._execute(10_000_000)
        if self.pc == _HANDLER_RETURN:
            self.cpu.context_restore(interrupted)
        return True

    def _enter(self, vector):
        """Stacks the exception frame and jumps to the handler. False if either cannot be done."""
        cpu = self.cpu
        frame = [*map(cpu.reg_read, _STACKED), self.pc, cpu.reg_read(arm.UC_ARM_REG_XPSR)]
        stack = cpu.reg_read(arm.UC_ARM_REG_SP) - 32 & ~7
        try:
            (handler,) = struct.unpack("<I", cpu.mem_read(self.registers[VTOR] + 4 * vector, 4))
            cpu.mem_read(handler & ~1, 2)
            cpu.mem_write(stack, struct.pack("<8I", *frame))
        except unicorn.UcError:
            return False
        cpu.reg_write(arm.UC_ARM_REG_SP, stack)
        cpu.reg_write(arm.UC_ARM_REG_LR, _HANDLER_RETURN | 1)
        cpu.reg_write(arm.UC_ARM_REG_XPSR, 1 << 24)
        cpu.reg_write(arm.UC_ARM_REG_PC, handler)
        return True

    def _trap(self, cpu, number, _):
        if number == _BREAKPOINT:
            self.halted = True
        else:
            self._fault = _EXCEPTIONS.get(number, _EXCEPTIONS[1])
        cpu.emu_stop()

    def _refuse_access(self, cpu, access, address, *_):
        if access in (unicorn.UC_MEM_READ_PROT, unicorn.UC_MEM_WRITE_PROT):
            self._fault, self.registers[MMFAR] = 1 << 1 | 1 << 7, address
        elif access in (unicorn.UC_MEM_FETCH_PROT, unicorn.UC_MEM_FETCH_UNMAPPED):
            self._fault = 1 if access == unicorn.UC_MEM_FETCH_PROT else 1 << 8
        else:
            self._fault, self.registers[BFAR] = 1 << 9 | 1 << 15, address
        return False

    def _read_bus(self, _, offset, size, base):
        address = base + offset
        return self.read_register(address & ~3) >> 8 * (address & 3) & (1 << 8 * size) - 1

    def _write_bus(self, _, offset, size, value, base):
        self.write_register(base + offset, value)

    def read_register(self, address):
        if address == LPUART0 + 0x14:
            return self.line.status()
        if address == LPUART0 + 0x1C:
            self.sram.cache_is_empty = False
            return self.line.take()
        if address in (OSTIMER, OSTIMER + 4):
            gray = int(self._os_timer) ^ int(self._os_timer) >> 1
            return gray >> 8 * (address - OSTIMER) & 0xFFFFFFFF
        if address == ICSR:
            return self.systick.pending << 26
        if SYST_CSR <= address <= SYST_CVR:
            systick = self.systick
            return (systick.control, systick.reload, systick.value)[(address - SYST_CSR) // 4]
        if address == DCRDR:
            return self.debug.registers[DCRDR]
        if address in (MPU_RBAR, MPU_RLAR):
            return self.sram.read_region(address, self.registers)
        if address == DOORBELL:
            return self.npu.status
        status = self.flash.read_register(address - XSPI0)
        return self.registers[address] if status is None else status

    def write_register(self, address, value):
        if address == LPUART0 + 0x1C:
            self.line.send(value)
            return
        if address in (LPUART0 + 0x10, LPUART0 + 0x18):
            self.line.flush(self.registers.serial_baud)
        elif address == LPUART0 + 0x14:
            self.line.acknowledge(value)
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
        elif address == DCRDR:
            self.debug.registers[DCRDR] = value
        elif address == AIRCR and value == 0x05FA0004:
            self._reset_wanted = "system"
        elif 0 <= address - DOORBELL < 0x100:
            self.npu.write_register(address - DOORBELL, value)
        self.registers[address] = value
        self.sram.write_register(address, value, self.registers)
        if XSPI0 <= address < XSPI0 + 0x1000:
            self.flash.write_register(address - XSPI0, value, self.registers)
        if self.registers.browns_out:
            self._reset_wanted = "low voltage"
