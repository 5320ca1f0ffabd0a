"""A built firmware image."""

from __future__ import annotations

import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from harness.errors import BenchFault
from harness.lab import BoardType

_ERASED = b"\xff"
_BOUNDS = ("__image_start", "__image_end")
_SYMBOLS = (*_BOUNDS, "hil_running_instruction")


def digest(content: bytes) -> int:
    """Computes the same 64-bit checksum as the runner's `digest`."""
    return zlib.crc32(content) << 32 | zlib.adler32(content)


@dataclass(frozen=True)
class Image:
    elf: Path
    content: bytes = field(repr=False)
    """The bytes that go into flash, from `address` on. For a process it is the whole ELF file."""
    address: int
    digest: int
    """The checksum that a board reports when it runs this image."""
    flash_bytes: int
    ram_bytes: int
    symbols: Mapping[str, int]
    kernels: frozenset[str] = field(repr=False)
    """The operators in its kernel table."""
    embedded_digest: int
    versions: Mapping[str, str]
    optimized_kernels: frozenset[str] = field(default=frozenset(), repr=False)
    """The operators that run an optimized kernel of ExecuTorch's in place of the portable one."""

    @property
    def hash(self) -> str:
        return f"{self.digest:016x}"


@dataclass(frozen=True)
class Layout:
    """The address, checksum, sizes and symbols of an image, as read from its ELF file."""

    address: int
    digest: int
    flash_bytes: int
    ram_bytes: int
    symbols: dict[str, int]


def lay_out(elf_content: bytes, board: BoardType) -> tuple[bytes, Layout]:
    """Returns the bytes to flash, and their layout.

    The bytes come from the sections, because a segment may also hold the ELF file's headers.
    """
    elf = ELFFile(io.BytesIO(elf_content))
    sections = [each for each in elf.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    stored = [each for each in sections if each["sh_type"] != "SHT_NOBITS" and each["sh_size"]]
    flash_bytes = sum(each["sh_size"] for each in stored)
    ram_bytes = sum(each["sh_size"] for each in sections if each["sh_flags"] & SH_FLAGS.SHF_WRITE)
    if board.flash is None:
        return elf_content, Layout(0, digest(elf_content), flash_bytes, ram_bytes, {})

    pieces = {}
    for section in stored:
        segment = next(s for s in elf.iter_segments("PT_LOAD") if s.section_in_segment(section))
        address = segment["p_paddr"] + section["sh_offset"] - segment["p_offset"]
        if not 0 <= address - board.flash.start <= board.flash.size - section["sh_size"]:
            raise BenchFault(
                f"Section {section.name} of the image loads at {address:#x}, outside the flash.",
                hint=f"Check the linker script in {board.folder} against [flash] in board.toml.",
            )
        pieces[address] = section.data()
    start = min(pieces)
    content = bytearray(_ERASED) * (max(at + len(data) for at, data in pieces.items()) - start)
    for address, data in pieces.items():
        content[address - start : address - start + len(data)] = data

    symbols = _find_symbols(elf, board)
    first, end = symbols["__image_start"] - start, symbols["__image_end"] - start
    if not 0 <= first < end <= len(content):
        raise BenchFault(
            "__image_start and __image_end do not lie within what is flashed.",
            hint=f"Check the linker script in {board.folder}.",
        )
    hashed = digest(bytes(content[first:end]))
    return bytes(content), Layout(start, hashed, flash_bytes, ram_bytes, symbols)


def _find_symbols(elf: ELFFile, board: BoardType) -> dict[str, int]:
    symbols: dict[str, int] = {}
    for table in elf.iter_sections("SHT_SYMTAB"):
        # Global symbols follow the local ones, which are many and slow to parse.
        for index in range(table["sh_info"], table["sh_size"] // table["sh_entsize"]):
            symbol = table.get_symbol(index)  # type: ignore[attr-defined]
            if symbol.name in _SYMBOLS:
                symbols[symbol.name] = symbol["st_value"]
    if missing := sorted(set(_BOUNDS) - set(symbols)):
        raise BenchFault(
            f"The image lacks the symbols {', '.join(missing)}.",
            hint=f"Define them in the linker script in {board.folder}: see docs/boards.md.",
        )
    return symbols
