"""Where the bytes go: flash by layer and by owner, and the tensors alive at the peak of RAM."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from harness._graphs import short_name
from harness.errors import BenchFault
from harness.flows import built_in_flows, cpu_kernel_backends
from harness.image import build_application, flash_by_object, kernel_objects, ram_by_object
from harness.lab import Bench
from harness.program import Instruction, Method, Program, TensorSpec, stored_data
from harness.size._application import Application
from harness.size._size import FlashKind, FlashUse, LiveTensor, Peak, Role

_DRIVERS: tuple[FlashKind, str] = ("runner", "the board's drivers and start-up")
_APPLICATION: tuple[FlashKind, str] = ("application", "main, its helpers and padding")
_GENERATED: dict[str, tuple[FlashKind, str]] = {
    "kernels.cpp": ("kernel", "table of kernels"),
    "vectors.cpp": ("application", "test vectors"),
}
_DELEGATE_DRIVERS = [
    archive
    for flow in built_in_flows()
    if flow.backend.driver
    for archive in flow.backend.driver.archives
]
_BACKEND_KERNELS = [f"lib{kernels.archive}" for _, kernels in cpu_kernel_backends()]
# The owner of each archive, by the start of its name.
_LIBRARIES: dict[tuple[str, ...], tuple[FlashKind, str]] = {
    ("libexecutorch_delegate", *_DELEGATE_DRIVERS): ("runtime", "delegate and its driver"),
    ("libexecutorch",): ("runtime", "ExecuTorch runtime"),
    **{
        (f"lib{kernels.vendor_archive}",): ("kernel", f"{backend.engine} library")
        for backend, kernels in cpu_kernel_backends()
    },
    ("libkernels_util", "libportable_", "libquantized_", *_BACKEND_KERNELS): (
        "kernel",
        "helpers that kernels share",
    ),
    ("libc.", "libc_", "libg.", "libg_", "libm.", "libgcc", "libstdc++", "libsupc++", "libnosys"): (
        "runtime",
        "C and C++ libraries",
    ),
}
_LAYERS_NAMED = 2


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
    """What takes the image's flash, apart from the program."""
    static_bytes: int
    """The image's RAM, apart from `Application.ram` and the board's drivers."""


def why_no_code(application: Application) -> str:
    """Returns why the application cannot be linked on this machine, or "" if it can."""
    bench, program = application.bench, application.program
    if not bench.type.flash:
        return f"{bench.type.name} has no flash"
    try:
        bench.used_settings()
        for name in (
            bench.type.flow_needs.get(program.backend.name, ()) if program.delegates else ()
        ):
            bench.setting(name)
    except BenchFault as error:
        return f"{error.message} {error.hint}".rstrip(".")
    return "" if bench.runtime else f"{bench.name} has `runtime = false`"


def linked_code(application: Application) -> LinkedCode:
    """Builds the application, and reads the linker's map."""
    bench, files = application.bench, application.files()
    image = replace(build_application(bench, files), kernels=application.kernels)
    sources = {Path(name).name for name in files if not (bench.type.folder / name).exists()}
    operators = defaultdict(list)
    for operator, owner in sorted(kernel_objects(image).items()):
        operators[owner].append(operator)
    # Gaps between sections, such as the one behind a boot header, take flash too.
    sizes = Counter({_DRIVERS: len(image.content) - image.flash_bytes})
    sizes[_APPLICATION] -= len(application.program.pte)
    for owner, size in flash_by_object(image).items():
        own = ", ".join(operators[owner])
        sizes[("kernel", own) if own else _owner(bench, sources, *owner)] += size
    order = ("kernel", "runtime", "application", "runner")
    uses = [FlashUse(*owner, size) for owner, size in sizes.most_common() if size]
    variables = ram_by_object(image).items()
    of_drivers = sum(n for owner, n in variables if _owner(bench, sources, *owner) == _DRIVERS)
    # What the program leaves to its caller is planned memory that the application does not link.
    ram, arenas = application.ram, sum(-(-n // 16) * 16 for n in application.method.planned_bytes)
    unplanned = max(0, ram.get("planned", 0) - arenas)
    return LinkedCode(
        tuple(sorted(uses, key=lambda use: order.index(use.kind))),
        image.ram_bytes - of_drivers - (sum(ram.values()) - unplanned),
    )


def _owner(bench: Bench, sources: set[str], archive: str, member: str) -> tuple[FlashKind, str]:
    """Says what an object file counts as.

    `sources` names the application's own files. Padding has an empty `member`.
    """
    if archive in (library.name for library in bench.libraries):
        return "kernel", archive
    if archive:
        known = (owner for starts, owner in _LIBRARIES.items() if archive.startswith(starts))
        return next(known, _DRIVERS)
    source = member.rpartition(".")[0]
    if source in (file.name for file in bench.extra_sources):
        return "kernel", source
    if source in sources or not member:
        return _GENERATED.get(source, _APPLICATION)
    return _DRIVERS


def layer_of(instruction: Instruction) -> str:
    """Names an instruction by its module, or else by its operator and number.

    A delegate call of many modules is named by its first and last.
    """
    modules = instruction.module.split(", ")
    if len(modules) > _LAYERS_NAMED:
        return f"{modules[0]} to {modules[-1]}"
    return instruction.module or f"({short_name(instruction.name)} {instruction.index})"


def find_peak(method: Method) -> Peak | None:
    lives = _lifetimes(method)
    if not lives:
        return None
    changes = [0] * (len(method.instructions) + 1)
    for first, last, tensor in lives:
        changes[first] += tensor.nbytes
        changes[last + 1] -= tensor.nbytes
    totals = list(accumulate(changes))[:-1]
    at = method.instructions[totals.index(max(totals))]
    alive = [tensor for first, last, tensor in lives if first <= at.index <= last]
    return Peak(at.index, at.name, layer_of(at), tuple(sorted(alive, key=lambda t: -t.nbytes)))


def _lifetimes(method: Method) -> list[tuple[int, int, LiveTensor]]:
    """Returns each planned tensor, with the instructions that write it and last read it."""
    if not method.instructions:
        return []
    end = len(method.instructions) - 1
    births: dict[int, tuple[int, LiveTensor]] = {}
    deaths: dict[int, int] = {}
    same_bytes = dict(method.views)

    def use(index: int, at: int) -> int:
        while index in same_bytes:
            index = same_bytes[index]
        deaths[index] = max(at, deaths.get(index, 0))
        return index

    def write(index: int, at: int, layer: str, role: Role) -> None:
        spec = method.values[index := use(index, at)]
        if index in method.locations and isinstance(spec, TensorSpec) and spec.nbytes:
            births.setdefault(index, (at, LiveTensor(layer, role, str(spec), spec.nbytes)))

    for index in method.state:
        write(index, 0, method.state_names.get(index, ""), "state")
    for index in method.inputs:
        write(index, 0, "", "input")
    for call in method.instructions:
        for index in call.inputs:
            use(index, call.index)
        for index in call.outputs:
            # A result that shares its memory with an input is that input, updated or reshaped.
            place = method.locations.get(index)
            bases = [i for i in call.inputs if i != index and method.locations.get(i) == place]
            if place and bases and use(bases[0], call.index) != index:
                same_bytes[index] = bases[0]
            write(index, call.index, layer_of(call), "result")
        for index in call.scratch:
            write(index, call.index, layer_of(call), "scratch")
    for index in (*method.outputs, *method.state):
        use(index, end)
    return [(first, deaths[index], tensor) for index, (first, tensor) in births.items()]
