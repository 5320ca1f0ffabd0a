"""The kernels that ExecuTorch lists, and how to declare them in C++."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from harness._graphs import import_compiler, operator_name, short_name
from harness.errors import BenchFault, Unsupported
from harness.flows import built_in_flows, cpu_kernel_backends
from harness.lab import Bench, boards_with, executorch_package_folders, release_gap
from harness.program import Program

_TABLES = (
    "kernels/portable/functions.yaml",
    "kernels/quantized/quantized.yaml",
    *(kernels.table for _, kernels in cpu_kernel_backends()),
)
# The runtime implements these operators itself, without a kernel.
_PRIMITIVES = ("executorch_prim::", "aten::sym_", "aten::_local_scalar_dense")


@dataclass(frozen=True)
class _Listed:
    namespace: str
    function: str
    schema: str
    """The operator's schema. It is empty for an ATen operator, whose schema PyTorch has."""

    @property
    def symbol(self) -> bytes:
        """The start of the kernel function's mangled name."""
        parts = (*self.namespace.split("::"), self.function)
        return f"_ZN{''.join(f'{len(part)}{part}' for part in parts)}E".encode()


@dataclass(frozen=True)
class Declaration:
    operator: str
    namespace: str
    function: str
    returns: str
    parameters: tuple[str, ...]
    returns_value: bool


def kernel_tables() -> list[Path]:
    """Returns ExecuTorch's YAML files that list operators and the functions that implement them."""
    # The folder that Python imports from comes last, so that its entries win.
    folders = executorch_package_folders()[::-1]
    candidates = (folder / table for table in _TABLES for folder in folders)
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


def own_kernels(bench: Bench) -> set[str]:
    """Returns the listed operators whose kernel the lab's own code defines."""
    texts = (file.read_text(errors="replace") for file in bench.extra_sources)
    code = [re.sub(r"//.*|/\*(?s:.*?)\*/", "", text) for text in texts]
    words = [
        set(re.findall(r"\w+", each)) for each in code if re.search(r"namespace.*native", each)
    ]
    libraries = [file.read_bytes() for file in bench.libraries]
    return {
        operator
        for operator, listed in (listed_kernels().items() if words or libraries else ())
        if any(each.issuperset([*listed.namespace.split("::"), listed.function]) for each in words)
        or any(listed.symbol in library for library in libraries)
    }


def unlisted_kernels(bench: Bench, program: Program) -> list[str]:
    """Returns the program's operators that no ExecuTorch install can have a kernel for."""
    if bench.extra_sources or bench.libraries:
        return []
    return [name for name in program.operators if is_kernel(name) and name not in listed_kernels()]


def is_kernel(instruction: str) -> bool:
    """Whether the instruction calls a kernel, and not a delegate, a jump or a primitive."""
    return "::" in instruction and not instruction.startswith(_PRIMITIVES)


def missing_kernels(
    bench: Bench, names: Iterable[str], program: Program, runtime: str = ""
) -> Unsupported:
    """Returns the failure for kernels that the board lacks.

    `runtime` is its ExecuTorch's version.
    """
    names = sorted(names)
    if backends := sorted(set(names).intersection(program.delegates)):
        return Unsupported(
            f"The program is delegated to {', '.join(backends)}, and the {bench.type.name} "
            "board has no such backend.",
            hint="Export the model again without that partitioner, or pass the nn.Module itself. "
            "A backend of your own goes into the lab file's extra_sources or libraries.",
        ).because(kind="missing kernel", culprit="board", stage="build", operator=backends[0])
    hint = (
        "Register a kernel for it with EXECUTORCH_LIBRARY, in a file that the lab file lists under "
        "extra_sources."
    )
    if _are_kept_whole(names, program):
        plain = [flow.name for flow in built_in_flows() if not flow.backend.accelerates]
        hint = (
            f"The {program.flow} flow keeps this operator whole in order to accelerate it, and did "
            f"not quantize this use. Run the model in {' or '.join(plain)}, which decompose it."
        )
    if bench.type.cpu == "host" and (other_cpu := _hint_of_other_cpu(names)):
        hint = other_cpu
    elif any(name in listed_kernels() for name in names):
        prefix = bench.settings.get(bench.runtime_setting)
        hint = f"The exporter knows this kernel. Check that {prefix} was built with it."
        if any("_nhwc" in name for name in names):
            hint += " Without use_explicit_layout, a program needs no _nhwc kernel."
    users = [
        each for method in program.methods for each in method.instructions if each.name in names
    ]
    layers = list(dict.fromkeys(filter(None, (each.module or each.source for each in users))))
    where = f" (in {', '.join(layers[:5])})" if layers else ""
    gap = release_gap(program.versions.get("executorch", ""), runtime)
    failure = Unsupported(
        f"The {bench.type.name} board has no kernel for {', '.join(names)}{where}.{gap}", hint=hint
    ).because(kind="missing kernel", stage="build", operator=names[0])
    for first in users[:1]:
        failure.because(operator=first.name, layer=first.module, source=first.source)
    return failure


def _hint_of_other_cpu(names: Sequence[str]) -> str:
    """Names the boards to use if one of these kernels is for another CPU."""
    for backend, kernels in cpu_kernel_backends():
        if any(map(kernels.has, names)):
            boards = " or ".join(f"--board {name}" for name in boards_with(backend.name))
            return f"This program is for a {kernels.cpus}: run it with {boards}."
    return ""


def _are_kept_whole(names: Iterable[str], program: Program) -> bool:
    # A program from a file may be of a backend that is not installed.
    with suppress(BenchFault, RuntimeError):
        import_compiler(program.backend.modules, program.backend.install_hint)
        whole = {short_name(operator_name(each)) for each in program.backend.kept_whole()}
        return whole.issuperset(map(short_name, names))
    return False
