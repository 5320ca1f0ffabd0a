"""The bytes of a program by layer, and of the smallest image for it by owner."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from harness.errors import BenchFault
from harness.image import ImageSupplier, flash_by_object, kernel_objects, ram_by_object
from harness.lab import Bench
from harness.program import Program, stored_data
from harness.size._peak import layer_of
from harness.size._size import FlashKind, FlashUse

_RUNNER: tuple[FlashKind, str] = ("runner", "the harness's runner, the board's drivers and padding")
# By the start of an archive's name.
_LIBRARIES: dict[tuple[str, ...], tuple[FlashKind, str]] = {
    ("libexecutorch_delegate", "libNeutron"): ("runtime", "delegate and its driver"),
    ("libexecutorch",): ("runtime", "ExecuTorch runtime"),
    ("libcmsis-nn",): ("kernel", "CMSIS-NN library"),
    ("libkernels_util", "libportable_", "libquantized_", "libcortex_m_"): (
        "kernel",
        "helpers that kernels share",
    ),
    ("libc.", "libc_", "libg.", "libg_", "libm.", "libgcc", "libstdc++", "libsupc++", "libnosys"): (
        "runtime",
        "C and C++ libraries",
    ),
}


def program_flash(program: Program) -> tuple[FlashUse, ...]:
    weights, unused = Counter[str](), 0
    for data in stored_data(program):
        if data.kind == "unused":
            unused += data.nbytes
        else:
            weights[layer_of(data.reader) if data.reader else "(returned as it is)"] += data.nbytes
    rest = len(program.pte) - weights.total() - unused
    return (
        *(FlashUse("weights", layer, size) for layer, size in weights.most_common()),
        *([FlashUse("unused", "constants that nothing reads", unused)] if unused else []),
        FlashUse("structure", "graph, shapes and padding", rest),
    )


class LinkedCode(NamedTuple):
    flash: tuple[FlashUse, ...]
    static_bytes: int
    """The RAM of its variables, apart from the runner's and the board's."""


def why_no_code(bench: Bench) -> str:
    """Empty if an image can be linked to count the code."""
    if not bench.type.flash:
        return f"{bench.type.name} has no flash"
    try:
        bench.used_settings()
    except BenchFault as error:
        return f"{error.message} {error.hint}".rstrip(".")
    return "" if bench.runtime else f"{bench.name} has `runtime = false`"


def linked_code(bench: Bench, program: Program) -> LinkedCode:
    """Builds an image with this program's kernels and no others."""
    images = ImageSupplier(bench)
    image = images.smallest(images.table_entries(program))
    operators = defaultdict(list)
    for operator, owner in sorted(kernel_objects(image).items()):
        operators[owner].append(operator)
    # Gaps between sections, such as the one behind a boot header, take flash too.
    sizes = Counter({_RUNNER: len(image.content) - image.flash_bytes})
    for owner, size in flash_by_object(image).items():
        own = ", ".join(operators[owner])
        sizes[("kernel", own) if own else _library(bench, *owner)] += size
    order = ("kernel", "runtime", "runner")
    uses = [FlashUse(*owner, size) for owner, size in sizes.most_common() if size]
    variables = ram_by_object(image).items()
    return LinkedCode(
        tuple(sorted(uses, key=lambda use: order.index(use.kind))),
        sum(size for owner, size in variables if _library(bench, *owner) != _RUNNER),
    )


def _library(bench: Bench, archive: str, member: str) -> tuple[FlashKind, str]:
    if archive in (library.name for library in bench.libraries):
        return "kernel", archive
    source = member.rpartition(".")[0]
    if not archive and source in (file.name for file in bench.extra_sources):
        return "kernel", source
    if member.startswith("kernels.cpp.o"):
        return "kernel", "table of kernels"
    known = (owner for starts, owner in _LIBRARIES.items() if archive.startswith(starts))
    return next(known, _RUNNER)
