"""A built firmware image: its bytes, and the functions and source lines at its addresses."""

from __future__ import annotations

import io
import re
import shutil
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from harness._system import run_to_end
from harness.errors import BenchFault
from harness.image._kernels import listed_kernels
from harness.lab import Bench, BoardType

_ERASED = b"\xff"
_BOUNDS = ("__image_start", "__image_end")
_SYMBOLS = (*_BOUNDS, "hil_running_instruction")
_FRAME = re.compile(r"^(?:0x(\w+): | \(inlined by\) )(.*) at (.*):(\d+|\?)", re.MULTILINE)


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
    caveats: tuple[str, ...] = field(default=(), repr=False)
    """Why its counts are unlike a product's, each with what to change."""

    @property
    def hash(self) -> str:
        return f"{self.digest:016x}"


@dataclass(frozen=True)
class ImageLayout:
    """The address, checksum, sizes and symbols of an image, as read from its ELF file."""

    address: int
    digest: int
    flash_bytes: int
    ram_bytes: int
    symbols: dict[str, int]


def lay_out(elf_content: bytes, board: BoardType) -> tuple[bytes, ImageLayout]:
    """Returns the bytes to flash, and their layout.

    The bytes come from the sections, because a segment may also hold the ELF file's headers.
    """
    elf = ELFFile(io.BytesIO(elf_content))
    sections = [each for each in elf.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    stored = [each for each in sections if each["sh_type"] != "SHT_NOBITS" and each["sh_size"]]
    flash_bytes = sum(each["sh_size"] for each in stored)
    ram_bytes = sum(each["sh_size"] for each in sections if each["sh_flags"] & SH_FLAGS.SHF_WRITE)
    if board.flash is None:
        return elf_content, ImageLayout(0, digest(elf_content), flash_bytes, ram_bytes, {})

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
    return bytes(content), ImageLayout(start, hashed, flash_bytes, ram_bytes, symbols)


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
            hint=f"Define them in the linker script in {board.folder}: see docs/own-board.md.",
        )
    return symbols


@dataclass(frozen=True)
class CodeLocation:
    function: str
    file: str = ""
    line: int = 0

    @property
    def source(self) -> str:
        """The place as `file:line`, or "" for code that was built without debug information."""
        return f"{Path(self.file).name}:{self.line}" if self.line else ""

    def __str__(self) -> str:
        return f"{self.function} ({self.source})" if self.line else self.function


def locate(bench: Bench, elf: Path, addresses: Iterable[int]) -> dict[int, list[CodeLocation]]:
    """Returns for each address the functions that were inlined there, innermost first."""
    places = {address: [CodeLocation(hex(address))] for address in addresses}
    tool: str | Path | None = shutil.which("addr2line")
    if bench.type.flash and "armgcc_dir" in bench.settings:
        tool = bench.settings["armgcc_dir"] / "bin/arm-none-eabi-addr2line"
    if tool and places:
        with suppress(BenchFault):
            output = run_to_end([tool, "-apifC", "-e", elf, *map(hex, places)], 120)[1]
            inlined: list[CodeLocation] = []
            for address, function, file, line in _FRAME.findall(output):
                if address:
                    inlined = places[int(address, 16)] = []
                inlined.append(
                    CodeLocation(short_name(function), file, int(line.replace("?", "0")))
                )
    return {address: _with_lambdas_named(inlined) for address, inlined in places.items()}


def _with_lambdas_named(inlined: list[CodeLocation]) -> list[CodeLocation]:
    """Names each inlined lambda, which shows only as `operator()`, for the function around it."""
    named = []
    for at, place in enumerate(inlined):
        outer = [each for each in inlined[at:] if each.function != "operator"]
        owners = [each for each in outer if each.file == place.file] or outer or [place]
        named.append(replace(place, function=owners[0].function))
    return named


def kernel_addresses(bench: Bench, elf: Path, operator: str, registered: int) -> list[int]:
    """Returns where an operator's kernel begins, given the function that is registered for it."""
    functions = _functions(bench, elf)
    # The table's own entries only unpack the arguments.
    if "hil::call_kernel<" not in functions.get(registered, ""):
        return [registered]
    listed = listed_kernels()[operator]
    return _taking(functions, f"{listed.namespace}::{listed.function}", "KernelRuntimeContext")


def delegate_addresses(bench: Bench, elf: Path) -> list[int]:
    """Returns the address of each backend's `execute`."""
    return _taking(_functions(bench, elf), r"\S*::execute", "BackendExecutionContext")


def _functions(bench: Bench, elf: Path) -> dict[int, str]:
    nm = bench.setting("armgcc_dir") / "bin/arm-none-eabi-nm"
    symbols = run_to_end([nm, "-C", elf], 120)[1].replace("(anonymous namespace)::", "")
    found = re.findall(r"^(\w+) [TtWw] (.*)", symbols, re.MULTILINE)
    return {int(address, 16) & ~1: name for address, name in found}


def _taking(functions: dict[int, str], name: str, first_parameter: str) -> list[int]:
    # What follows the parameters would mark a lambda, or a part that the compiler split off.
    whole = re.compile(rf"{name}\(\S*{first_parameter}&[^()]*\)( const)?")
    return [address for address, function in functions.items() if whole.fullmatch(function)]


def short_name(function: str) -> str:
    """Strips a function's parameters and template arguments, which run to pages in kernels."""
    function = function.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", function)) != function:
        function = shorter
    return function.strip()[:160]
