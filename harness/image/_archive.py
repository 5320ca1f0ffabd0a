"""What a library defines, and how it was compiled."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from harness.errors import BenchFault

_MAGIC = b"!<arch>\n"
_HEADER_BYTES = 60
# Values of the build attributes in Arm's ELF ABI.
_NEWER_THAN_ARMV8_M = 18
_MICROCONTROLLER = ord("M")
_IN_FPU_REGISTERS = (1, 3)
_SINGLE_PRECISION = 1
_FINITE_MATH = 1
# The level for each optimization goal. -O2 and -O3 share a goal, and CMake's release is -O3.
_LEVELS = {1: "-O1", 4: "-Os", 6: "-O0"}


def symbol_index(archive: Path) -> bytes:
    """Returns the archive's symbol index, which holds the mangled names of all that it defines."""
    name, content = next(_members(archive), ("", b""))
    return content if name in ("/", "/SYM64/") else archive.read_bytes()


def defines_any(library: Path, symbols: Iterable[str]) -> bool:
    if library.suffix == ".a":
        index = symbol_index(library)
        # The index starts with the number of symbols and an offset for each. The names follow.
        names = index[4 + 4 * int.from_bytes(index[:4]) :]
    else:
        names = library.read_bytes()
    return any(b"\0%s\0" % symbol.encode() in b"\0" + names for symbol in symbols)


def member_at(archive: Path, offset: int) -> bytes:
    """Returns the object file whose header is at this offset, which the symbol index gives."""
    with archive.open("rb") as file:
        file.seek(offset)
        return file.read(int(file.read(_HEADER_BYTES)[48:58]))


def first_object(library: Path) -> bytes:
    """Returns the library's first object file, as a sample of how all of it was compiled.

    A shared library is a single object.
    """
    if library.suffix != ".a":
        return library.read_bytes()
    return next((each for _, each in _members(library) if each.startswith(b"\x7fELF")), b"")


def symbols_beside(archive: Path, name: str) -> dict[str, int | None]:
    """Returns the symbols of the first object that defines one with `name` in it.

    Each has its size, or None if the object only refers to it.
    """
    for _, content in _members(archive) if archive.exists() else ():
        if content.startswith(b"\x7fELF") and name.encode() in content:
            symbols = {
                each.name: None if each["st_shndx"] == "SHN_UNDEF" else each["st_size"]
                for table in ELFFile(io.BytesIO(content)).iter_sections("SHT_SYMTAB")
                for each in table.iter_symbols()  # type: ignore[attr-defined]
            }
            if any(name in symbol and size for symbol, size in symbols.items()):
                return symbols
    return {}


def size_of(archive: Path, name: str) -> int:
    """Returns the bytes of the largest symbol with `name` in it, or 0."""
    symbols = symbols_beside(archive, name)
    return max((size or 0 for symbol, size in symbols.items() if name in symbol), default=0)


def optimization_level(code: bytes) -> str:
    """Infers GCC's -O option from an object file's build attributes."""
    tags = _build_attributes(ELFFile(io.BytesIO(code))) if code else {}
    fastest = "-Ofast" if tags.get("TAG_ABI_FP_NUMBER_MODEL") == _FINITE_MATH else "-O3"
    return _LEVELS.get(tags.get("TAG_ABI_OPTIMIZATION_GOALS", 0), fastest)


def unfit_for_cortex_m33(archive: Path) -> str:
    """Returns why a Cortex-M33 image cannot link the archive, or "" if it can."""
    if not (first := first_object(archive)):
        return ""
    try:
        elf = ELFFile(io.BytesIO(first))
        if elf["e_machine"] != "EM_ARM":
            return f"it is for {elf.get_machine_arch()}"
        tags = _build_attributes(elf)
    except ELFError as error:
        return f"it is damaged ({error})"
    if not tags:
        return ""
    is_other_cpu = tags.get("TAG_CPU_ARCH_PROFILE", _MICROCONTROLLER) != _MICROCONTROLLER
    if is_other_cpu or tags.get("TAG_CPU_ARCH", 0) >= _NEWER_THAN_ARMV8_M:
        return f"it is for the architecture {tags.get('TAG_CPU_NAME')}, not Armv8-M"
    if tags.get("TAG_ABI_VFP_ARGS") not in _IN_FPU_REGISTERS:
        return "it passes floats in integer registers (the soft or softfp ABI)"
    if tags.get("TAG_FP_ARCH") and tags.get("TAG_ABI_HARDFP_USE") != _SINGLE_PRECISION:
        return "it uses a double-precision FPU, which the Cortex-M33 lacks"
    return ""


def _build_attributes(elf: ELFFile) -> dict[str, Any]:
    section: Any = elf.get_section_by_name(".ARM.attributes")
    return {
        attribute.tag: attribute.value
        for vendor in (section.iter_subsections() if section else ())
        for part in vendor.iter_subsubsections()
        for attribute in part.iter_attributes()
    }


def _members(archive: Path) -> Iterator[tuple[str, bytes]]:
    with archive.open("rb") as file:
        sound = file.read(len(_MAGIC)) == _MAGIC
        while sound and (header := file.read(_HEADER_BYTES)):
            if sound := header[48:58].strip().isdigit():
                size = int(header[48:58])
                yield header[:16].decode(errors="replace").strip(), file.read(size + size % 2)
    if not sound:
        raise BenchFault(
            f"{archive} is no static library, or is damaged.", hint="Build or copy it again."
        )
