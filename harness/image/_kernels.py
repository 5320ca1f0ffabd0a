"""Which kernels an ExecuTorch install offers, and how to declare them in C++."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import yaml

from harness._children import run_to_end
from harness.errors import BenchFault, Unsupported
from harness.lab import Bench
from harness.lab._settings import executorch_package_folders

ARCHIVES = (
    *("portable_kernels", "quantized_kernels", "cortex_m_kernels", "cmsis-nn"),
    *("kernels_util_all_deps", "executorch_core"),
)
_TABLES = (
    "kernels/portable/functions.yaml",
    "kernels/quantized/quantized.yaml",
    "backends/cortex_m/ops/operators.yaml",
)


@dataclass(frozen=True)
class _Listed:
    namespace: str
    function: str
    schema: str
    """Empty for an operator of PyTorch's own, whose schema PyTorch has."""


@dataclass(frozen=True)
class Declaration:
    operator: str
    namespace: str
    function: str
    returns: str
    parameters: tuple[str, ...]
    returns_value: bool


def kernel_tables() -> list[Path]:
    """The exporter's lists of operators and the functions that implement them."""
    candidates = (folder / table for table in _TABLES for folder in executorch_package_folders())
    return [table for table in candidates if table.exists()]


@cache
def listed_kernels() -> dict[str, _Listed]:
    kernels = {}
    for table in kernel_tables():
        for entry in yaml.load(table.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            schema = entry.get("func", "")
            name = entry.get("op") or schema.partition("(")[0]
            namespace, _, function = entry["kernels"][0]["kernel_name"].rpartition("::")
            operator = name if "::" in name else f"aten::{name}"
            kernels[operator] = _Listed(f"{namespace}::native", function, schema)
    return kernels


def declarations(operators: Iterable[str]) -> list[Declaration]:
    return [_declare(operator) for operator in sorted(operators) if operator in listed_kernels()]


@cache
def _declare(operator: str) -> Declaration:
    from harness.program import kernel_signature

    listed = listed_kernels()[operator]
    signature = kernel_signature(operator, listed.schema)
    return Declaration(operator, listed.namespace, listed.function, *signature)


class Install:
    """The kernels that a board's image could have, found without building it."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._libraries = bench.setting(bench.runtime_setting) / "lib"
        self._self_registered: dict[str, bool] = {}

    @cached_property
    def linkable(self) -> frozenset[str]:
        """The operators that a kernel table may name. A host's libraries register their own."""
        if self._bench.type.cpu == "host":
            return frozenset()
        archives = [self._libraries / f"lib{name}.a" for name in ARCHIVES if "_kernels" in name]
        archives = [archive for archive in archives if archive.exists()]
        if not archives:
            return frozenset()
        nm = self._bench.setting("armgcc_dir") / "bin/arm-none-eabi-nm"
        status, symbols = run_to_end([nm, "-C", "-g", "--defined-only", *archives], 120)
        if status != 0:
            raise BenchFault(
                f"The kernel libraries in {self._libraries} cannot be read:\n{symbols[-500:]}",
                hint="Check that they are an ExecuTorch build for Cortex-M33.",
            )
        defined = set(re.findall(r" T ([\w:]+)\(", symbols))
        return frozenset(
            operator
            for operator, listed in listed_kernels().items()
            if f"{listed.namespace}::{listed.function}" in defined
        )

    def table_entries(self, operators: Iterable[str]) -> frozenset[str]:
        """Those of `operators` that need a line in the kernel table; all must be obtainable."""
        entries = frozenset(name for name in operators if not self._registers_itself(name))
        if missing := entries and sorted(entries - self.linkable):
            raise missing_kernels(self._bench, missing)
        return entries

    def _registers_itself(self, operator: str) -> bool:
        """Whatever registers a kernel holds its name. The running board has the last word."""
        if operator not in self._self_registered:
            host = self._bench.type.cpu == "host"
            files = sorted(self._libraries.glob("libexecutorch_kernels_*.so")) if host else []
            files.append(self._libraries / ("libexecutorch.so" if host else "libexecutorch.a"))
            in_library = any(operator.encode() + b"\0" in file.read_bytes() for file in files)
            in_source = operator not in listed_kernels() and any(
                f'"{operator}"'.encode() in file.read_bytes() for file in self._bench.extra_sources
            )
            self._self_registered[operator] = in_library or in_source
        return self._self_registered[operator]


def missing_kernels(
    bench: Bench, names: Iterable[str], delegates: Iterable[str] = ()
) -> Unsupported:
    names = sorted(names)
    if backends := sorted(set(names).intersection(delegates)):
        return Unsupported(
            f"The program is delegated to {', '.join(backends)}, and the {bench.type.name} "
            "board has no such backend.",
            hint="Export the model again without that partitioner, or pass the nn.Module itself. "
            "A backend of your own goes into the lab file's extra_sources or libraries.",
        )
    hint = "Avoid the operator, or register a kernel for it in the lab file's extra_sources."
    if bench.type.cpu == "host" and any(name.startswith("cortex_m::") for name in names):
        hint = "This program is for a Cortex-M: run it with --board qemu-m33 or --board rt700."
    elif any(name in listed_kernels() for name in names):
        prefix = bench.settings.get(bench.runtime_setting)
        hint = f"The exporter knows this kernel. Check that {prefix} was built with it."
    return Unsupported(
        f"The {bench.type.name} board has no kernel for {', '.join(names)}.", hint=hint
    )
