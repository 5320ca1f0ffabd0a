"""The usual ways to build ExecuTorch that link, and then mislead or do not boot.

Each is read from the libraries' code, since a release build does not record its options.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from harness._graphs import short_name
from harness._text import counted
from harness.errors import BenchFault
from harness.flows import cpu_kernel_backends, find_flow
from harness.image import _archive
from harness.image._install import Install
from harness.image._kernels import listed_kernels
from harness.image._own_sources import options_of
from harness.lab import Bench

# This inner loop of CMSIS-NN reads each word with memcpy, which a compiler should make one load.
_INNER_LOOP = ("libcmsis-nn.a", "arm_nn_mat_mult_kernel_s8_s16")
_WORDS_OF_A_KERNEL = 3
_MOST_NAMED = 5
_LARGER_REGISTRY = (
    "Build ExecuTorch with -DMAX_KERNEL_NUM=2000, or without EXECUTORCH_SELECT_OPS_*."
)


@dataclass(frozen=True)
class Pitfall:
    name: str
    effect: str
    cure: str

    def __str__(self) -> str:
        return f"{self.effect}\nWhat to do: {self.cure}"


class RegistryTooSmall(BenchFault):
    """The runtime would abort as it registers the kernels, before the serial port is up."""


def misleading_options(bench: Bench) -> list[Pitfall]:
    """Returns the compiler options of the install that make its counts unlike a product's."""
    install = Install(bench)
    return list(_misleading_options(bench, install)) if install.is_static else []


def _misleading_options(bench: Bench, install: Install) -> Iterator[Pitfall]:
    levels = {each.name: options_of(_archive.first_object(each))[0] for each in install.present}
    if unoptimized := [name for name, level in levels.items() if level == "-O0"]:
        yield Pitfall(
            "-O0",
            f"In {install.prefix}, the code of {', '.join(unoptimized)} is not optimized (-O0), so "
            "counts, stacks and sizes are larger than a product's.",
            "Build with -DCMAKE_BUILD_TYPE=Release. ExecuTorch's default is Debug.",
        )
    if bench.type.cpu == "host":
        return
    if any(b"_GLOBAL_OFFSET_TABLE_\0" in each.read_bytes() for each in install.present):
        yield Pitfall(
            "-fPIC",
            f"{install.prefix} has position-independent code (-fPIC). Its counts, flash and RAM "
            "are a little above a product's.",
            "Build with -DCMAKE_POSITION_INDEPENDENT_CODE=OFF. ExecuTorch's default is ON.",
        )
    library, function = _INNER_LOOP
    symbols = _archive.symbols_beside(install.prefix / "lib" / library, function)
    if any("memcpy" in name for name in symbols) and library not in unoptimized:
        yield Pitfall(
            "-fno-builtin",
            f"In {install.prefix}, CMSIS-NN calls memcpy for each word that it reads, as it does "
            "with -fno-builtin. A convolution then takes four times as long.",
            "Build it without -fno-builtin and -ffreestanding, or put -fbuiltin after them. The "
            "MCUXpresso SDK's flags include -fno-builtin.",
        )


def limitations(bench: Bench) -> Iterator[Pitfall]:
    """Yields what the install cannot do, although it has the libraries."""
    install = Install(bench)
    if not install.is_static:
        return
    if (room := _registry_room(bench, install)) is not None and room < len(install.linkable):
        yield Pitfall(
            "selective",
            f"This is a selective build, whose registry has room for {counted(room, 'kernel')}. A "
            "model with more is refused, and the board is flashed again for most models.",
            _LARGER_REGISTRY,
        )
    for _, kernels in cpu_kernel_backends():
        lacked = [x for x in listed_kernels() if kernels.has(x) and x not in install.linkable]
        if lacked and (install.prefix / "lib" / f"lib{kernels.archive}.a") in install.present:
            yield _older_kernels(kernels.archive, lacked)
    for backend in (find_flow(name).backend for name in bench.type.flows):
        delegate = install.prefix / "lib" / f"libexecutorch_delegate_{backend.name}.a"
        # Only with the tracer does the backend read the clock.
        if delegate.exists() and b"pal_current_ticks" not in delegate.read_bytes():
            yield Pitfall(
                "tracer",
                f"{delegate.name} has no event tracer, so npu_profiling shows none of the "
                f"{backend.engine}'s kernels. Counts by operator need no tracer.",
                "Compile the backend with -DET_EVENT_TRACER_ENABLED, which ExecuTorch's option "
                "EXECUTORCH_ENABLE_EVENT_TRACER sets.",
            )


def _older_kernels(archive: str, lacked: list[str]) -> Pitfall:
    more = f" and {len(lacked) - _MOST_NAMED} more" if lacked[_MOST_NAMED:] else ""
    names = ", ".join(map(short_name, lacked[:_MOST_NAMED]))
    only_layout = all("_nhwc" in name for name in lacked)
    users = "with use_explicit_layout, convolutions and pools" if only_layout else "their programs"
    return Pitfall(
        "_nhwc" if only_layout else "operators",
        f"lib{archive}.a lacks {names}{more}, so {users} cannot run.",
        "If you need them, build it from the sources of the executorch package's own commit.",
    )


def require_registry(bench: Bench, kernels: int) -> None:
    """Raises if ExecuTorch's registry cannot hold this many kernels."""
    install = Install(bench)
    room = _registry_room(bench, install) if install.is_static else None
    if room is not None and kernels > room:
        raise RegistryTooSmall(
            f"The image needs {counted(kernels, 'kernel')}, and {install.prefix} is a selective "
            f"build whose registry has room for {room}. It would abort before the board answers.",
            hint=_LARGER_REGISTRY,
        ).because(culprit="bench", stage="build")


def _registry_room(bench: Bench, install: Install) -> int | None:
    """Returns how many kernels fit beside the primitive operators, or None if that is unknown."""
    folder = install.prefix / "lib"
    whole = _archive.size_of(folder / "libexecutorch_core.a", "registered_kernels_data")
    taken = _archive.size_of(folder / "libexecutorch.a", "prim_opsE")
    word = 8 if bench.type.cpu == "host" else 4
    return (whole - taken) // (_WORDS_OF_A_KERNEL * word) if whole else None
