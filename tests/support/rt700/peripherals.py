"""Just enough of the RT700's peripherals to boot. Addresses are from the SDK's device headers.

A register that is not modelled keeps what was written to it. The serial port and the timers work
only once their clocks, resets and pins have been set up, so a missing step shows.
"""

import os
import termios
import tty
from collections import defaultdict, deque

RSTCTL0, CLKCTL0, SLEEPCON0, IOPCTL0 = 0x40000000, 0x40001000, 0x40003000, 0x40004000
RSTCTL3, CLKCTL3, CLKCTL2, RSTCTL2 = 0x40060000, 0x40061000, 0x40065000, 0x40067000
RSTCTL4, CLKCTL4, LPUART0, OSTIMER = 0x400A0000, 0x400A1000, 0x40110000, 0x40207000
FRO0_CSR, FRO0_CNFG1, FRO0_TEXPCNT = 0x40001300, 0x40001310, 0x40001350
PMC0, LPI2C15, AHBSC0, XCACHE0, XCACHE1 = 0x4020F000, 0x40213000, 0x4017C000, 0x40033000, 0x40034000
POWERCFG, SILICONREV_ID, ITRC_RESET_SOURCES = PMC0 + 0x64, 0x400620C4, 0x40012028
ELS_AS_CFG0 = 0x40002BD0
_REGULATORS_OFF = 0x1300  # The DC-DC converter and both LDOs.
_FIFO_BYTES, _OVERRUN = 8, 1 << 19
CRYSTAL_HZ = 24_000_000

# Each SET or CLR address, and the register it changes.
_SETS = {SLEEPCON0 + 0x20: SLEEPCON0 + 0x10}
_CLEARS = {SLEEPCON0 + 0x30: SLEEPCON0 + 0x10}
for _base in (RSTCTL0, RSTCTL2, RSTCTL3, RSTCTL4, CLKCTL0, CLKCTL2, CLKCTL3, CLKCTL4):
    for _register in range(_base + 0x10, _base + 0x28, 4):
        _SETS[_register + 0x30] = _CLEARS[_register + 0x60] = _register
_SETS[FRO0_CSR + 4] = _CLEARS[FRO0_CSR + 8] = FRO0_CSR

# What start-up code waits for: oscillators and delay lines lock, and I2C transfers end, at once.
_ALWAYS_SET = {
    FRO0_CSR: 1 << 24,
    CLKCTL0 + 0x118: 0xFFFFFFFF,
    CLKCTL2 + 0x218: 0x40404040,
    CLKCTL2 + 0x418: 0x40404040,
    0x4018412C: 0xC000,
    0x4018512C: 0xC000,
    LPUART0 + 0xFF8: 0x70,  # The Flexcomm has a UART, an SPI and an I2C.
    LPI2C15 + 0xFF8: 0x70,
}
# The caches' GO bit.
_ALWAYS_CLEAR = dict.fromkeys((XCACHE0, XCACHE1, 0x40035800, 0x40036800), 1 << 31)
_FIXED = {LPI2C15 + 0x14: 0x201}


class Registers:
    def __init__(self, revision):
        self.values = defaultdict(int)
        # What tells newer SDKs that the boot ROM has left the resets armed.
        self.values[ELS_AS_CFG0] = 0x06009500 * (revision >= "B0")
        self.values[SILICONREV_ID] = int(revision[0], 16) << 16 | int(revision[1])
        for base in (RSTCTL0, RSTCTL2, RSTCTL3, RSTCTL4):
            self.values.update(dict.fromkeys(range(base + 0x10, base + 0x28, 4), 0xFFFFFFFF))
        self.values[PMC0 + 0xB0] = self.values[PMC0 + 0xB4] = 0xFFFFFFFF
        self.first_written = {}

    def __getitem__(self, address):
        value = _FIXED.get(address, self.values[address]) | _ALWAYS_SET.get(address, 0)
        return value & ~_ALWAYS_CLEAR.get(address, 0)

    def __setitem__(self, address, value):
        self.first_written.setdefault(address, len(self.first_written))
        if address in _SETS:
            self.values[_SETS[address]] |= value
        elif address in _CLEARS:
            self.values[_CLEARS[address]] &= ~value
        else:
            self.values[address] = value

    @property
    def core_hz(self):
        if self[CLKCTL0 + 0x434] & 3 != 2:
            return 192_000_000
        return CRYSTAL_HZ * (self[FRO0_TEXPCNT] & 0xFFFF) // (self[FRO0_CNFG1] >> 16)

    @property
    def os_timer_hz(self):
        from_crystal = self[CLKCTL3 + 0x480] == 0b111 and self[CLKCTL3 + 0x10] & 1 << 7
        return CRYSTAL_HZ // ((self[CLKCTL3 + 0x484] & 0xFF) + 1) if from_crystal else 0

    @property
    def browns_out(self):
        """The on-chip regulators cannot carry 325 MHz. B0 resets if they go off unannounced."""
        on_pmic = self.values[POWERCFG] & _REGULATORS_OFF == _REGULATORS_OFF
        if on_pmic:
            return self.values[SILICONREV_ID] >= 0xB0000 and not self.values[ITRC_RESET_SOURCES]
        return self.core_hz > 300_000_000

    @property
    def npu_powered(self):
        return not (self[PMC0 + 0xB0] | self[PMC0 + 0xB4]) & 1 << 17

    @property
    def serial_baud(self):
        """0 unless the port's clock, reset, pins and both directions are all set up."""
        ready = (
            self[CLKCTL0 + 0x800] == 0b111
            and self[CLKCTL0 + 0x808] == 0b100
            and self[CLKCTL0 + 0x14] & 1 << 30
            and not self[RSTCTL0 + 0x18] & 1 << 30
            and not self[RSTCTL0 + 0x10] & 1 << 6
            and self[IOPCTL0 + 4 * 31] & 0x4F == 0x41
            and self[IOPCTL0 + 4 * 32] & 0xF == 1
            and self[LPUART0 + 0x18] >> 18 & 3 == 3
        )
        divider = self[LPUART0 + 0x10]
        return CRYSTAL_HZ // ((divider >> 24 & 31) + 1) // (divider & 0x1FFF) if ready else 0


class SerialLine:
    """LPUART0 behind a pseudo-terminal. Bytes are lost unless both ends use one baud rate.

    Firmware that looks at the port gets waiting bytes at once. While it does not look, they come
    at the line's pace, and overrun the FIFO.
    """

    def __init__(self):
        self.descriptor, self._far_end = os.openpty()
        tty.setraw(self._far_end)
        os.set_blocking(self.descriptor, False)
        self.port = os.ttyname(self._far_end)
        self.fastest_baud = 4_000_000
        self._on_the_wire, self._fifo = deque(), deque()
        self.sending = bytearray()
        self.empty_polls = self.overruns = 0
        self.reset()

    def reset(self):
        self._on_the_wire.clear()
        self._fifo.clear()
        self._overrun = self._looked = False
        self._bytes_due = 0.0

    @property
    def has_data(self):
        return bool(self._fifo or self._on_the_wire)

    def status(self):
        self._looked = True
        if self._on_the_wire and not self._fifo and not self._overrun:
            self._fifo.append(self._on_the_wire.popleft())
        self.empty_polls = 0 if self._fifo else self.empty_polls + 1
        return 0xC00000 | bool(self._fifo) << 21 | self._overrun * _OVERRUN

    def take(self):
        return self._fifo.popleft() if self._fifo else 0

    def acknowledge(self, flags):
        self._overrun &= not flags & _OVERRUN

    def pass_time(self, seconds, baud):
        looked, self._looked = self._looked, False
        if (looked and not self._overrun) or not self._on_the_wire:
            return
        self._bytes_due += seconds * baud / 10
        while self._bytes_due >= 1 and self._on_the_wire:
            self._bytes_due -= 1
            byte = self._on_the_wire.popleft()
            if len(self._fifo) < _FIFO_BYTES and not self._overrun:
                self._fifo.append(byte)
            else:
                self.overruns += not self._overrun
                self._overrun = True

    def send(self, byte):
        self.empty_polls = 0
        self.sending.append(byte & 0xFF)

    def flush(self, baud):
        if self.sending and self._carries(baud):
            os.write(self.descriptor, self.sending)
        self.sending.clear()

    def receive(self, baud):
        if self._on_the_wire:
            return
        try:
            arrived = os.read(self.descriptor, 512)
        except BlockingIOError:
            return
        if self._carries(baud):
            self._on_the_wire.extend(arrived)

    def _carries(self, baud):
        code = termios.tcgetattr(self._far_end)[4]
        rates = (115200, 460800, 921600, 1000000, 2000000, 3000000)
        host = next((rate for rate in rates if getattr(termios, f"B{rate}") == code), 1)
        return abs(baud - host) < 0.03 * host and host <= self.fastest_baud

    def close(self):
        os.close(self.descriptor)
        os.close(self._far_end)


class SysTick:
    def __init__(self):
        self.control = self.reload = self._counted = 0
        self.pending = False

    def advance(self, cycles):
        if self.control & 5 == 5:
            self._counted += cycles
            if self._counted > self.reload:
                self._counted %= self.reload + 1
                self.pending |= bool(self.control & 2)

    def clear(self):
        self._counted = 0

    @property
    def value(self):
        return -self._counted % (self.reload + 1)
