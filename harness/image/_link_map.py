"""Whose code and constants an image holds, by the map that GNU ld wrote for it."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from harness.errors import BenchFault
from harness.image._image import Image
from harness.image._kernels import listed_kernels

LINK_MAP = "hil.map"

_START = "Linker script and memory map"
# A long name has a line to itself.
_OUTPUT = re.compile(r"^(\S+)\s+0x[0-9a-f]+ +0x[0-9a-f]+", re.MULTILINE)
_INPUT = re.compile(r"^ ([^\s*]\S*)\s+0x([0-9a-f]+) +0x([0-9a-f]+) (\S.*)$", re.MULTILINE)
_MEMBER = re.compile(r"(?:.*/)?([^/()]+)\((.+)\)")


def flash_by_object(image: Image) -> Counter[tuple[str, str]]:
    """Bytes by archive and member. A loose object has no archive, and padding has neither."""
    with image.elf.open("rb") as file:
        stored = {
            each.name: (each["sh_addr"], each["sh_size"])
            for each in ELFFile(file).iter_sections()
            if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and each["sh_type"] != "SHT_NOBITS"
        }
    text, found = _read(image), Counter[tuple[str, str]]()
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
    found["", ""] = image.flash_bytes - found.total()
    return found


def kernel_objects(image: Image) -> dict[str, tuple[str, str]]:
    """For each operator of the image's table, the archive and member that define its kernel."""
    text, found = _read(image), {}
    for operator in image.kernels & listed_kernels().keys():
        listed = listed_kernels()[operator]
        plain = re.escape(f" {listed.namespace}::{listed.function}(")
        if symbol := re.search(rf"{plain}|\.text\.{listed.symbol.decode()}.*\s+0x.*", text):
            before = text[text.rfind("\n .", 0, symbol.start()) : symbol.end()]
            found[operator] = _owner(_INPUT.findall(before)[-1][3])
    return found


def _read(image: Image) -> str:
    try:
        return image.elf.with_name(LINK_MAP).read_text(errors="replace").partition(_START)[2]
    except OSError as error:
        raise BenchFault(
            f"The build of {image.elf} left no {LINK_MAP}.",
            hint="Link ${HIL_LIBRARIES} last in the board's CMakeLists.txt.",
        ) from error


def _owner(file: str) -> tuple[str, str]:
    member = _MEMBER.fullmatch(file)
    return (member[1], member[2]) if member else ("", Path(file).name)
