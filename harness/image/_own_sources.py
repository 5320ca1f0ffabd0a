"""The lab's own sources: which library's functions each replaces, and so how to compile it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from elftools.elf.elffile import ELFFile

from harness.image import _archive
from harness.image._kernels import listed_kernels

OWN_SOURCES = "own_sources.json"


@dataclass(frozen=True)
class OwnSource:
    name: str
    functions: tuple[str, ...]
    """The mangled names of the global functions that it defines."""
    compiler: str
    registers: bool
    """Whether it has a static initializer, which it needs in order to register a kernel."""
    library: str = ""
    """The library whose functions it replaces, if there is one."""
    library_options: tuple[str, ...] = ()
    library_compiler: str = ""

    @property
    def operators(self) -> frozenset[str]:
        """The operators of ExecuTorch's whose kernel this source defines."""
        return frozenset(
            operator
            for operator, listed in listed_kernels().items()
            if any(each.startswith(listed.symbol.decode()) for each in self.functions)
        )

    def defines(self, function: str) -> bool:
        """Whether the source defines `function`, which is a demangled name from a profile."""
        last = function.rpartition("::")[2]
        return any(each == last or f"{len(last)}{last}" in each for each in self.functions)


def examine(name: str, compiled: Path, libraries: Sequence[Path]) -> OwnSource:
    """Reads from a source's object file what it defines, and which library that replaces."""
    with compiled.open("rb") as file:
        elf = ELFFile(file)
        registers = any(True for _ in elf.iter_sections("SHT_INIT_ARRAY"))
        functions = tuple(
            symbol.name
            for table in elf.iter_sections("SHT_SYMTAB")
            for symbol in table.iter_symbols()  # type: ignore[attr-defined]
            if symbol["st_info"]["bind"] == "STB_GLOBAL"
            and symbol["st_info"]["type"] in ("STT_FUNC", "STT_NOTYPE")
            and symbol["st_shndx"] != "SHN_UNDEF"
        )
    source = OwnSource(name, functions, _compiler(compiled.read_bytes()), registers)
    for library in libraries:
        if _archive.defines_any(library, functions):
            code = _archive.first_object(library)
            return replace(
                source,
                library=library.name,
                library_options=options_of(code),
                library_compiler=_compiler(code),
            )
    return source


def options_of(code: bytes) -> tuple[str, ...]:
    """Returns the options that an object file was compiled with, the -O level first.

    If GCC did not record them, only the level is inferred.
    """
    if recorded := re.search(rb"GNU C[^\0]* -[^\0]*", code):
        words = recorded[0].decode(errors="replace").split()
        # The last level counts, and with none GCC does not optimize.
        level = ["-O0", *(word for word in words if word.startswith("-O"))][-1]
        return (level, *(word for word in words if re.match(r"-f(?!lto)", word)))
    return (_archive.optimization_level(code),)


def differences(sources: Iterable[OwnSource], compile_options: Sequence[str]) -> str:
    """Describes where the sources are compiled unlike the code they replace, or unlike the default.

    The result is "" if there is no difference.
    """
    found = []
    for source in sources:
        original = source.library_options
        if unlike := [word for word in compile_options if word not in original]:
            instead = f", and {source.library} with {' '.join(original)}" if source.library else ""
            found.append(f"{source.name} is built with {' '.join(unlike)}{instead}")
        if source.compiler and source.library_compiler not in ("", source.compiler):
            found.append(
                f"{source.name} is built by GCC {source.compiler}, and {source.library} by GCC "
                f"{source.library_compiler}"
            )
    return "; ".join(found)


def to_json(sources: Iterable[OwnSource]) -> bytes:
    return json.dumps(list(map(asdict, sources))).encode()


def own_sources(elf: Path) -> list[OwnSource]:
    """Returns what the build that made `elf` recorded about the lab's own sources."""
    try:
        return [
            OwnSource(**{key: tuple(x) if isinstance(x, list) else x for key, x in entry.items()})  # type: ignore[arg-type]
            for entry in json.loads(elf.with_name(OWN_SOURCES).read_bytes())
        ]
    except (OSError, ValueError, TypeError):
        return []


def _compiler(code: bytes) -> str:
    found = re.search(rb"GCC: \(.*?\) (\d+\.\d+)", code)
    return found[1].decode() if found else ""
