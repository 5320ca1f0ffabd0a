"""Whose code and constants an image holds, by the map that GNU ld wrote for it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from harness.errors import BenchFault
from harness.image._image import Image
from harness.image._kernels import listed_kernels

LINK_MAP = "hil.map"

_START = "Linker script and memory map"
# In the map, a long section name has a line to itself.
_OUTPUT = re.compile(r"^(\S+)\s+0x[0-9a-f]+ +0x[0-9a-f]+", re.MULTILINE)
_INPUT = re.compile(r"^ ([^\s*]\S*)\s+0x([0-9a-f]+) +0x([0-9a-f]+) (\S.*)$", re.MULTILINE)
_MEMBER = re.compile(r"(?:.*/)?([^/()]+)\((.+)\)")


def flash_by_object(image: Image) -> Counter[tuple[str, str]]:
    """Returns the bytes of flash that each (archive, member) takes.

    The archive is "" for a loose object file, and both are "" for padding.
    """
    found = _by_object(image, lambda section: section["sh_type"] != "SHT_NOBITS")
    found["", ""] = image.flash_bytes - found.total()
    return found


def ram_by_object(image: Image) -> Counter[tuple[str, str]]:
    """Returns the bytes of variables that each (archive, member) takes."""
    return _by_object(image, lambda section: section["sh_flags"] & SH_FLAGS.SHF_WRITE)


def _by_object(image: Image, counts: Callable[[Any], object]) -> Counter[tuple[str, str]]:
    with image.elf.open("rb") as file:
        stored = {
            each.name: (each["sh_addr"], each["sh_size"])
            for each in ELFFile(file).iter_sections()
            if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and counts(each)
        }
    text, found = _read(image.elf), Counter[tuple[str, str]]()
    for output, following in pairwise([*_OUTPUT.finditer(text), None]):
        if output is None or output[1] not in stored:
            continue
        start, size = stored[output[1]]
        block = text[output.end() : following.start() if following else None]
        inputs = [(int(at, 16), int(n, 16), _owner(f)) for _, at, n, f in _INPUT.findall(block)]
        # Merged strings and tables are listed at their old sizes, so the next start bounds each.
        end = start + size
        for address, length, owner in sorted(inputs, key=lambda each: each[0])[::-1]:
            if length and start <= address < end:
                found[owner] += min(length, end - address)
                end = address
    return found


def kernel_objects(image: Image) -> dict[str, tuple[str, str]]:
    """Returns the archive and member that define the kernel of each operator in the image."""
    text, found = _read(image.elf), {}
    for operator in image.kernels & listed_kernels().keys():
        listed = listed_kernels()[operator]
        plain = re.escape(f" {listed.namespace}::{listed.function}(")
        if symbol := re.search(rf"{plain}|\.text\.{listed.symbol.decode()}.*\s+0x.*", text):
            before = text[text.rfind("\n .", 0, symbol.start()) : symbol.end()]
            found[operator] = _owner(_INPUT.findall(before)[-1][3])
    return found


def kernel_flash(image: Image, operators: Iterable[str]) -> dict[str, int]:
    """Returns the flash that each kernel takes in its object file, without libraries it calls."""
    try:
        sizes = {
            name: _kernel_flash(image.elf, name) for name in image.kernels.intersection(operators)
        }
    except BenchFault:  # A board may link without a map, and the figure is an extra.
        return {}
    return {name: size for name, size in sizes.items() if size}


@cache
def _kernel_flash(elf: Path, operator: str) -> int:
    """Sums the sections of the kernel's object file, except those named for another kernel."""
    if not (own := listed_kernels().get(operator)):
        return 0
    names = {f"{len(each.function)}{each.function}" for each in listed_kernels().values()}
    others = names - {name := f"{len(own.function)}{own.function}"}
    for sections in _sections_by_file(elf):
        if any(section.startswith(f".text.{own.symbol.decode()}") for section, _ in sections):
            return sum(
                size
                for section, size in sections
                if name in section or not any(other in section for other in others)
            )
    return 0


@lru_cache(maxsize=1)
def _sections_by_file(elf: Path) -> list[list[tuple[str, int]]]:
    found = defaultdict(list)
    for section, _, size, file in _INPUT.findall(_read(elf)):
        if section.startswith((".text", ".rodata")):
            found[file].append((section, int(size, 16)))
    return list(found.values())


def _read(elf: Path) -> str:
    try:
        return elf.with_name(LINK_MAP).read_text(errors="replace").partition(_START)[2]
    except OSError as error:
        raise BenchFault(
            f"The build of {elf} left no {LINK_MAP}.",
            hint="Link ${HIL_LIBRARIES} last in the board's CMakeLists.txt.",
        ) from error


def _owner(file: str) -> tuple[str, str]:
    member = _MEMBER.fullmatch(file)
    return (member[1], member[2]) if member else ("", Path(file).name)
