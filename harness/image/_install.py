"""A lab's ExecuTorch install: what it is, and which kernels it offers, found without linking."""

from __future__ import annotations

import filecmp
import hashlib
import re
import shlex
import statistics
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path

from harness.errors import BenchFault
from harness.flows import cpu_kernel_backends, find_flow
from harness.image import _archive
from harness.image._kernels import is_kernel, listed_kernels, missing_kernels, own_kernels
from harness.image._own_sources import options_of
from harness.lab import Bench, package_folders
from harness.program import Program

_BACKEND_ARCHIVES = {
    archive: f"{backend.engine} operators"
    for backend, kernels in cpu_kernel_backends()
    for archive in (kernels.archive, kernels.vendor_archive)
}
# The archives to link, in order, each with what needs it.
ARCHIVES = {
    "portable_kernels": "float operators",
    "quantized_kernels": "quantize and dequantize",
    **_BACKEND_ARCHIVES,
    "kernels_util_all_deps": "float operators",
    "executorch_core": "every image",
}
_OPTIMIZED = "libexecutorch_kernels_optimized.so"
_SHARED = ("libexecutorch.so", _OPTIMIZED, "libexecutorch_kernels_quantized.so")


def links_statically(bench: Bench) -> bool:
    """Whether the bench links ExecuTorch from archives, and so needs a kernel table.

    The wheel's libraries are shared, and register their own kernels.
    """
    if bench.type.cpu != "host":
        return True
    prefix = bench.settings.get(bench.runtime_setting)
    return prefix is not None and not (prefix / "lib" / _SHARED[0]).exists()


def board_kernels(bench: Bench, seen: Iterable[str] = ()) -> frozenset[str]:
    """Returns the operators that the board has a kernel for.

    Only a run shows the kernels of the lab's own code, so `seen` gives the instructions that ran.
    """
    listed = Install(bench).kernels if bench.runtime else frozenset()
    return listed.union(filter(is_kernel, seen))


class Install:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.prefix = bench.setting(bench.runtime_setting)
        self.is_static = links_statically(bench)
        names = (
            [f"lib{name}.a" for name in ("executorch", *ARCHIVES)] if self.is_static else _SHARED
        )
        self._libraries = [self.prefix / "lib" / name for name in names]
        self._self_registered: dict[str, bool] = {}

    @property
    def present(self) -> list[Path]:
        """The libraries that the install has, in the order of linking."""
        return [library for library in self._libraries if library.exists()]

    @property
    def version(self) -> str:
        """The install's version, or a hash of its core library if it states none."""
        header = self.prefix / "include/executorch/runtime/core/version.h"
        if header.exists() and (found := re.search(r'ET_VERSION "(.+)"', header.read_text())):
            return found[1]
        if self.prefix in package_folders(self._bench.settings):
            return metadata.version("executorch")
        core = self._libraries[-1 if self.is_static else 0]
        return f"unversioned-{hashlib.sha256(core.read_bytes()).hexdigest()[:12]}"

    def content_hash(self) -> str:
        """Hashes the install's libraries and delegates, and the lab file's libraries."""
        delegates = sorted(self.prefix.glob("lib/libexecutorch_delegate_*.a"))
        whole = hashlib.sha256()
        for library in (*self.present, *delegates, *self._bench.libraries):
            whole.update(library.read_bytes())
        return whole.hexdigest()[:16]

    def optimization(self) -> str:
        """Describes the -O level of the kernel libraries: the usual one, then the exceptions."""
        levels = {
            each.name: options_of(_archive.first_object(each))[0]
            for each in self.present
            if "kernels" in each.name or each.stem.removeprefix("lib") in _BACKEND_ARCHIVES
        }
        usual = statistics.mode(levels.values()) if levels else ""
        others = (f"{name} {level}" for name, level in levels.items() if level != usual)
        return ", ".join([usual, *others])

    def missing_parts(self) -> dict[str, str]:
        """Returns the archives that the install lacks, each with what needs it."""
        lacked = {name: use for name, use in ARCHIVES.items() if self.is_static}
        if self._bench.type.cpu == "host":
            lacked = {name: use for name, use in lacked.items() if name not in _BACKEND_ARCHIVES}
        files = {f"lib{name}.a": use for name, use in lacked.items()}
        for backend in (find_flow(name).backend for name in self._bench.type.flows):
            if backend.delegate and self.is_static:
                files[f"libexecutorch_delegate_{backend.name}.a"] = f"the {backend.engine}"
        return {
            name: use for name, use in files.items() if not (self.prefix / "lib" / name).exists()
        }

    def require_abi(self) -> None:
        """Raises if a library was built for another CPU or float ABI.

        Such a library gives pages of linker errors, or an image that links and then faults.
        """
        if self._bench.type.cpu == "host":
            return
        for library in (*self.present, *self._bench.libraries):
            if library.suffix == ".a" and (problem := _archive.unfit_for_cortex_m33(library)):
                raise BenchFault(
                    f"{library} cannot go into an image for {self._bench.type.name}: {problem}.",
                    hint="Build it with -mcpu=cortex-m33 -mthumb -mfloat-abi=hard "
                    "-mfpu=fpv5-sp-d16. docs/boards.md says what an install must be.",
                )

    def require_current(self) -> None:
        """Raises if the prefix is a build tree whose lib/ is behind what was last built there.

        ExecuTorch's bare-metal preset installs into the build tree.
        """
        if not (self.prefix / "CMakeCache.txt").exists():
            return
        for script in self.prefix.rglob("cmake_install.cmake"):
            for installed in self.prefix.glob("lib/lib*.a"):
                built = script.with_name(installed.name)
                is_newer = built.exists() and built.stat().st_mtime > installed.stat().st_mtime
                if is_newer and not filecmp.cmp(built, installed):
                    raise BenchFault(
                        f"{self.prefix} is a build tree, in which {built.name} was built again and "
                        "not installed. Tests would run the old one, in lib/.",
                        hint=f"Run: cmake --install {shlex.quote(str(self.prefix))}",
                    )

    @cached_property
    def linkable(self) -> frozenset[str]:
        """The operators that a kernel table may name."""
        if not self.is_static:
            return frozenset()
        archives = [each for each in self.present if "_kernels" in each.name]
        defined = b"".join(map(_archive.symbol_index, archives))
        found = {operator for operator, each in listed_kernels().items() if each.symbol in defined}
        return frozenset(found | own_kernels(self._bench))

    @property
    def kernels(self) -> frozenset[str]:
        """The operators in ExecuTorch's kernel lists that this install has a kernel for."""
        if self.is_static:
            return self.linkable
        shared = b"".join(each.read_bytes() for each in self.present)
        names = {name.decode() for name in re.findall(rb"(?<=\0)\w+::[\w.]+(?=\0)", shared)}
        return frozenset(names.intersection(listed_kernels()))

    def optimized(self) -> list[str]:
        """Returns the operators whose registered kernel is not the portable one."""
        if self.is_static:
            return []
        library = (self.prefix / "lib" / _OPTIMIZED).read_bytes()
        registered = {name.decode() for name in re.findall(rb"aten::[\w.]+(?=\0)", library)}
        functions = b"".join(re.findall(rb"_ZN5torch8executor6native\w+", library))
        # A portable function may be there only because another kernel calls it.
        portable = {
            name
            for name, each in listed_kernels().items()
            if each.symbol in functions
            and replace(each, function=f"opt_{each.function}").symbol not in functions
        }
        return sorted(registered - portable - own_kernels(self._bench))

    def table_entries(self, program: Program) -> frozenset[str]:
        """Returns the program's operators that need a line in the kernel table.

        Raises `Unsupported` if the install has no kernel for one of them.
        """
        entries = frozenset(
            name for name in program.operators if not self._may_register_itself(name)
        )
        if missing := entries and sorted(entries - self.linkable):
            raise missing_kernels(self._bench, missing, program, self.version)
        return entries

    def _may_register_itself(self, operator: str) -> bool:
        """Whether a library or the lab's own code may register the operator without the table.

        This is only a forecast: the running board reports which kernels it really has.
        """
        if operator not in self._self_registered:
            bench = self._bench
            has_own_code = bool(bench.extra_sources or bench.libraries)
            files = self._libraries[:1] if self.is_static else self.present
            self._self_registered[operator] = (
                has_own_code and (operator not in listed_kernels() or not self.is_static)
            ) or any(operator.encode() + b"\0" in file.read_bytes() for file in files)
        return self._self_registered[operator]
