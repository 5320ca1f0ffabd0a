"""The SRAM, as the core sees it through its MPU and cache, and as the probe and the NPU do not.

The cache is the worst there could be. It never evicts a line, and once it has been invalidated it
stays empty only until the firmware gets its next serial byte: then it holds every cacheable line.
"""

import numpy as np
from unicorn import UC_PROT_ALL, UC_PROT_NONE

SRAM, SRAM_SIZE, CODE_ALIAS = 0x20000000, 0x780000, 0
MPU_CTRL, MPU_RNR, MPU_RBAR, MPU_RLAR, MPU_MAIR = (0xE000ED94 + each for each in (0, 4, 8, 12, 44))
XCACHE0 = 0x40033000
_ENABLE, _INVALIDATE, _PUSH, _GO = 1, 0x05000000, 0x0A000000, 1 << 31
_NON_CACHEABLE = 0x44
_LINE, _PAGE = 16, 0x1000


class Sram:
    def __init__(self, cpu):
        self._cpu = cpu
        self._core = np.random.default_rng(0).integers(0, 256, SRAM_SIZE, np.uint8)
        # For cached lines only: what the SRAM holds, and what the line held when it was clean.
        self._bus, self._clean = self._core.copy(), self._core.copy()
        self._cached = np.zeros(SRAM_SIZE // _LINE, bool)
        for base in (SRAM, CODE_ALIAS):
            cpu.mem_map_ptr(base, SRAM_SIZE, UC_PROT_ALL, self._core.ctypes.data)
        self._guarded = 0
        self.reset()

    def reset(self):
        """The content survives, but not what the cache held."""
        self._cache_on = self._mpu_on = self.cache_is_empty = False
        self._regions = {}
        self._configure(None)

    def is_cached(self, address):
        return bool(self._cached[(address - SRAM) // _LINE])

    def offset_of(self, address, size):
        """None unless all of it is SRAM."""
        offset = address - (SRAM if address >= SRAM else CODE_ALIAS)
        return offset if offset + size <= SRAM_SIZE else None

    def read_past_cache(self, offset, size):
        part = slice(offset, offset + size)
        return np.where(self._is_cached(offset, size), self._bus[part], self._core[part]).tobytes()

    def write_past_cache(self, offset, content):
        part, data = slice(offset, offset + len(content)), np.frombuffer(content, np.uint8)
        self._bus[part] = data
        if self.cache_is_empty:
            self._core[part] = self._clean[part] = data
        else:
            np.copyto(self._core[part], data, where=~self._is_cached(offset, len(content)))

    def _is_cached(self, offset, size):
        lines = self._cached[offset // _LINE : (offset + size) // _LINE + 1]
        return np.repeat(lines, _LINE)[offset % _LINE :][:size]

    def read_region(self, address, registers):
        return self._regions.get(registers[MPU_RNR], {}).get(address, 0)

    def write_register(self, address, value, registers):
        if address == XCACHE0:
            if value & _GO:
                self._maintain(push=value & _PUSH, invalidate=value & _INVALIDATE)
            if self._cache_on != bool(value & _ENABLE):
                self._cache_on = not self._cache_on
                self._configure(registers)
        elif address == MPU_CTRL:
            self._mpu_on = bool(value & 1)
            self._configure(registers)
        elif address in (MPU_RBAR, MPU_RLAR):
            self._regions.setdefault(registers[MPU_RNR], {MPU_RBAR: 0, MPU_RLAR: 0})[address] = (
                value
            )
            if self._mpu_on:
                self._configure(registers)

    def _maintain(self, push, invalidate):
        self.cache_is_empty |= bool(invalidate)
        for start, end in _runs(self._cached):
            core, bus, clean = (_lines(each)[start:end] for each in self._copies)
            if push:
                differs = core != clean
                dirty = np.flatnonzero(differs[:, 0] | differs[:, 1])
                bus[dirty] = clean[dirty] = core[dirty]
            if invalidate:
                core[:] = clean[:] = bus

    @property
    def _copies(self):
        return self._core, self._bus, self._clean

    def _configure(self, registers):
        cached = np.full_like(self._cached, self._cache_on)
        at_zero = []
        for region in self._regions.values() if self._mpu_on else ():
            if region[MPU_RLAR] & 1:
                start, end = region[MPU_RBAR] & ~31, (region[MPU_RLAR] | 31) + 1
                attributes = registers[MPU_MAIR] | registers[MPU_MAIR + 4] << 32
                if attributes >> 8 * (region[MPU_RLAR] >> 1 & 7) & 0xFF == _NON_CACHEABLE:
                    cached[max(start - SRAM, 0) // _LINE : max(end - SRAM, 0) // _LINE] = False
                at_zero += [end] * (start == CODE_ALIAS)
        core, bus, clean = map(_lines, self._copies)
        for start, end in _runs(cached & ~self._cached):
            bus[start:end] = clean[start:end] = core[start:end]
        for start, end in _runs(self._cached & ~cached):
            core[start:end] = bus[start:end]
        self._cached = cached
        # Armv8-M refuses an access that two regions match.
        self._guard(min(sorted(at_zero)[-2], SRAM_SIZE) & -_PAGE if len(at_zero) > 1 else 0)

    def _guard(self, size):
        if size != self._guarded:
            self._cpu.mem_protect(CODE_ALIAS, max(size, self._guarded), UC_PROT_ALL)
            if size:
                self._cpu.mem_protect(CODE_ALIAS, size, UC_PROT_NONE)
            self._guarded = size


def _lines(content):
    return content.view(np.uint64).reshape(-1, _LINE // 8)


def _runs(mask):
    """The start and end of each stretch that is set."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
