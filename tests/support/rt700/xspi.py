"""XSPI0 and the octal NOR flash behind it, as far as a flash algorithm uses them."""

XSPI0 = 0x40184000
FLASH, SECURE_FLASH, FLASH_SIZE = 0x28000000, 0x38000000, 64 << 20

_ADDRESS, _COMMAND, _SEQUENCES, _TRANSMIT = 0x95C, 0x958, 0x310, 0x154
# Status registers that say: the bus is granted, the data is there, the transfer is over.
_STATUS = {0x930: 0x80000001, 0x938: 1 << 28, 0x15C: 1 << 16, 0x160: 1, 0x10C: 1, 0x200: 0}
_WRITE_ENABLE, _PROGRAM_PAGE, _ERASE_SECTOR, _ERASE_CHIP = 0x06, 0x12, 0x21, 0x60


class NorFlash:
    def __init__(self, cpu):
        self._cpu = cpu
        self._write_enabled = False
        self._page = None
        self.erased_sectors = []
        # Until the boot ROM or an algorithm sets up the controller, the flash cannot be read.
        self.readable = False
        cpu.mem_map(FLASH, FLASH_SIZE)
        cpu.mem_write(FLASH, b"\xff" * FLASH_SIZE)

    def read_register(self, offset):
        return _STATUS.get(offset)

    def write_register(self, offset, value, registers):
        address = registers[XSPI0 + _ADDRESS]
        if offset == _SEQUENCES:
            self.readable = True
        elif offset == _COMMAND:
            sequence = registers[XSPI0 + _SEQUENCES + 20 * (value >> 24 & 15)]
            self._execute(sequence & 0xFF, address, value & 0xFFFF)
        elif offset == _TRANSMIT and self._page is not None:
            self._page += value.to_bytes(4, "little")
            if len(self._page) == self._page_size:
                old = self._cpu.mem_read(address, len(self._page))
                # Programming only clears bits.
                self._store(address, bytes(a & b for a, b in zip(old, self._page, strict=True)))
                self._page = None

    def _execute(self, opcode, address, size):
        assert opcode != _ERASE_CHIP, "the whole flash was erased"
        if opcode == _WRITE_ENABLE:
            self._write_enabled = True
        elif opcode == _ERASE_SECTOR and self._write_enabled:
            self.erased_sectors.append(address)
            self._store(address & ~0xFFF, b"\xff" * 4096)
        elif opcode == _PROGRAM_PAGE and self._write_enabled:
            self._page, self._page_size = bytearray(), size

    def _store(self, address, data):
        self._cpu.mem_write(address, data)
        self._cpu.ctl_remove_cache(address, address + len(data))
        self._write_enabled = False
