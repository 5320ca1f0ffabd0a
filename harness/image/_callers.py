"""Which of the lab's own code an operator's kernel calls."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile

from harness.image import _archive
from harness.image._install import Install
from harness.image._kernels import listed_kernels
from harness.image._own_sources import OwnSource, own_sources
from harness.lab import Bench

_RUNTIME = ("libexecutorch.a", "libexecutorch_core.a")


def own_code_of(bench: Bench, elf: Path, operator: str) -> list[str]:
    """Returns the names of the lab's sources and libraries that may compute this operator."""
    sources, libraries = own_sources(elf), bench.libraries
    if (sources or libraries) and bench.runtime and operator in listed_kernels():
        if (install := Install(bench)).is_static:
            called = _called_by(listed_kernels()[operator].symbol, install.present)
            libraries = tuple(each for each in libraries if _archive.defines_any(each, called))
            sources = [each for each in sources if _is_called(each, operator, called)]
        else:
            sources = [each for each in sources if operator in each.operators or not each.operators]
    return [each.name for each in sources] + [each.name for each in libraries]


def _is_called(source: OwnSource, operator: str, called: set[str]) -> bool:
    replaces_runtime = source.library in _RUNTIME  # Every operator goes through that.
    return replaces_runtime or operator in source.operators or bool(called & {*source.functions})


def _called_by(kernel: bytes, archives: Sequence[Path]) -> set[str]:
    """The symbols that linking this kernel needs. `kernel` is the start of its mangled name.

    It follows whole object files, as a linker does, so it may name more than the kernel calls.
    """
    homes = {name: home for each in reversed(archives) for name, home in _definitions(each)}
    called = {name for name in homes if name.startswith(kernel.decode())}
    read: set[tuple[Path, int]] = set()
    while waiting := {homes[name] for name in called & homes.keys()} - read:
        read |= waiting
        called.update(name for home in waiting for name in _undefined(*home))
    return called


def _definitions(archive: Path) -> Iterator[tuple[str, tuple[Path, int]]]:
    """Yields each symbol of the archive's index, and where the member that defines it starts."""
    index = _archive.symbol_index(archive)
    count = int.from_bytes(index[:4])
    names = index[4 + 4 * count :].decode(errors="replace").split("\0")
    for name, offset in zip(names, struct.unpack_from(f">{count}I", index, 4), strict=False):
        yield name, (archive, offset)


def _undefined(archive: Path, offset: int) -> Iterator[str]:
    for table in ELFFile(io.BytesIO(_archive.member_at(archive, offset))).iter_sections(
        "SHT_SYMTAB"
    ):
        # Global symbols follow the local ones, which are many and slow to parse.
        for index in range(table["sh_info"], table["sh_size"] // table["sh_entsize"]):
            symbol = table.get_symbol(index)  # type: ignore[attr-defined]
            if symbol["st_shndx"] == "SHN_UNDEF":
                yield symbol.name
