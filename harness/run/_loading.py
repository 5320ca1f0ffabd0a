"""Puts a program into a board's memory: where its weights lie, and what its pools must hold."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from harness._text import did_you_mean, find_name
from harness.device import CHUNK_BYTES, Device, Kind, Reply, ReplyStatus, counted_list
from harness.errors import BenchFault, ModelFailure
from harness.image import Image, digest, missing_kernels
from harness.lab import Bench, BoardType
from harness.program import ListSpec, Method, Program, TensorSpec
from harness.run import _failures
from harness.run._recovery import NotToBeRetried
from harness.run._requester import Requester

WEIGHTS = ("sram", "flash")
# A multiple of the sectors of NOR flash, so that image and program never share one.
_ERASE_BYTES = 64 << 10
_MOST_METHODS = 16
ALIGNMENT = 16
# Where ExecuTorch's planner puts the buffers of share_mutable_buffers=True.
_SHARED_MEMORY_ID = 2
_EVALUE_BYTES = 16


@dataclass(frozen=True)
class MemoryPlacement:
    weights: str = "sram"
    cached_pools: bool = False

    @staticmethod
    def on(board: BoardType, weights: str, cached_pools: bool) -> MemoryPlacement:
        known = find_name(str(weights), WEIGHTS)
        if known is None:
            hint = did_you_mean(str(weights), WEIGHTS)
            raise BenchFault(f"Weights cannot be placed in {weights!r}.", hint=hint)
        if known == "flash" and board.flash is None:
            raise BenchFault(
                f"The {board.name} board has no flash for the weights.",
                hint="Leave out --weights flash, or use a board that has one, such as qemu-m33.",
            )
        if cached_pools and not board.data_cache:
            raise BenchFault(
                f"The {board.name} board has no data cache to put in front of its pools.",
                hint="Leave the pools uncached.",
            )
        return MemoryPlacement(known, cached_pools)

    def describe(self, board: BoardType) -> str:
        """The default keeps the board's own words, under which baselines hold their counts."""
        if self == MemoryPlacement():
            return board.placement
        weights = "flash" if self.weights == "flash" else "SRAM"
        return f"weights in {weights}, pools {'cached' if self.cached_pools else 'uncached'}"

    def require_match(self, program: Program) -> None:
        """Refuses a program that does not fit the board's driver.

        Silicon would give wrong numbers.
        """
        fetches = _npu_fetches_weights(program)
        if fetches and self.cached_pools:
            raise ModelFailure(
                f"{program.name} runs on the NPU, which cannot see what the core has cached.",
                hint="Leave the pools uncached.",
            )
        if self.weights == "flash" and not all(fetches):
            raise ModelFailure(
                f"{program.name} has the NPU read its weights in place, which it cannot in flash.",
                hint="Compile it with fetch_constants_to_sram=True, or use --weights sram.",
            )
        if self.weights == "sram" and any(fetches):
            raise ModelFailure(
                f"{program.name} was compiled with fetch_constants_to_sram, for weights in flash.",
                hint="Run it with --weights flash, or compile it without that option.",
            )


def product_placement(board: BoardType, program: Program) -> MemoryPlacement:
    """CPU code keeps its weights in flash and its data cached. An NPU sees no cache."""
    if _npu_fetches_weights(program):
        return MemoryPlacement("flash" if all(_npu_fetches_weights(program)) else "sram")
    return MemoryPlacement("flash" if board.flash else "sram", board.data_cache)


def require_fetching_backend(device: Device, program: Program) -> None:
    if any(_npu_fetches_weights(program)) and device.greeting.facts.get("npu_weights") != "flash":
        raise NotToBeRetried(
            f"{program.name} has the NPU fetch its weights from flash, and the Neutron backend in "
            f"{device.bench.setting(device.bench.runtime_setting)} gives it no scratch for that.",
            hint="Use --weights sram, or build the backend with EXTERNAL_MEM defined. If GCC then "
            "refuses an invalid conversion in NeutronBackend.cpp, add -fpermissive.",
        )


def flash_room(board: BoardType, image: Image) -> int:
    """The bytes that an image leaves for a program."""
    assert board.flash
    free = board.flash.start + board.flash.size - image.address - len(image.content)
    return free // _ERASE_BYTES * _ERASE_BYTES


def flash_address(board: BoardType, program: Program) -> int:
    """Where the program goes: at the far end from the image, so that neither moves the other."""
    assert board.flash
    return (board.flash.start + board.flash.size - len(program.pte)) // _ERASE_BYTES * _ERASE_BYTES


def _npu_fetches_weights(program: Program) -> list[bool]:
    """An answer for each call of the NPU."""
    return [
        each.compile_specs.get("fetch_constants_to_sram") == b"True"
        for method in program.methods
        for each in method.instructions
        if each.engine == "npu"
    ]


class _Source(IntEnum):
    POOL = 0
    EMBEDDED_COPY = 1
    EMBEDDED = 2
    FLASH = 3


def load(
    requester: Requester, methods: Sequence[Method], placement: MemoryPlacement
) -> dict[str, int]:
    """Puts the state back to its start. Gives what loading each method took, where it is valid."""
    device, program = requester.device, requester.program
    if missing := {*program.operators, *program.delegates} - device.registered():
        raise missing_kernels(
            device.bench, missing, program, device.image.versions.get("runtime", "")
        )
    _failures.require_driver(device, program)
    require_fetching_backend(device, program)
    details = _describe(methods, program.name)
    name = struct.pack("<IQ", len(program.pte), digest(program.pte))

    def load_from(source: _Source, address: int = 0) -> Reply:
        start = struct.pack("<?BQ", placement.cached_pools, source, address)
        return requester.ask((Kind.LOAD, start + name + details))[0]

    embedded = device.image.embedded_digest == digest(program.pte)
    if placement.weights == "sram":
        source = _Source.EMBEDDED_COPY if embedded else _Source.POOL
        reply = device.with_content(
            "program", program.pte, lambda _: load_from(source), probably_held=embedded
        )
    elif embedded:
        reply = load_from(_Source.EMBEDDED)
    else:
        address = flash_address(device.bench.type, program)
        if (reply := load_from(_Source.FLASH, address)).status == ReplyStatus.NOT_HELD:
            device.store(address, program.pte)
            reply = load_from(_Source.FLASH, address)
    if reply.status == ReplyStatus.NOT_HELD:
        raise BenchFault(
            f"The core of {device.bench.name} does not read the program that is in its flash.",
            hint="Check `size` under [flash] in board.toml against the flash that is fitted.",
        )
    if reply.status == ReplyStatus.UNABLE:
        raise NotToBeRetried(
            f"The firmware of {device.bench.name} cannot switch the cache for its pools.",
            hint="Provide port::cache_pools, or remove data_cache from board.toml.",
        )
    counts = zip(methods, struct.iter_unpack("<Q?", reply.body), strict=True)
    real = device.greeting.counts_are_real
    return {method.name: ticks for method, (ticks, valid) in counts if valid and real}


def _describe(methods: Sequence[Method], program: str) -> bytes:
    names = [method.name.encode() for method in methods]
    words = sum(len(each.state) + 2 * len(unplanned_state(each)) for each in methods)
    too_long = 4 * words + sum(map(len, names)) > CHUNK_BYTES
    if too_long or max(map(len, names)) > 255 or len(methods) > _MOST_METHODS:
        raise ModelFailure(
            f"{program} is past a limit: {_MOST_METHODS} methods in a sequence, 255 bytes of "
            "method name, 960 state tensors."
        ).because(kind="does not fit", stage="load")
    offsets: dict[object, int] = {}
    unplanned_bytes, parts = 0, []
    for name, method in zip(names, methods, strict=True):
        places = []
        for index, spec in unplanned_state(method).items():
            # An application would give a buffer of one name the same memory in every method.
            buffer = (method.state_names.get(index) or (name, index), spec.nbytes)
            if buffer not in offsets:
                offsets[buffer] = unplanned_bytes
                unplanned_bytes += -(-spec.nbytes // ALIGNMENT) * ALIGNMENT
            places += [index, offsets[buffer]]
        parts += [bytes([len(name)]), name, counted_list(method.state), counted_list(places)]
    sizes = struct.pack("<IIB", _shared_bytes(methods), unplanned_bytes, len(methods))
    return sizes + b"".join(parts)


def unplanned_state(method: Method) -> dict[int, TensorSpec]:
    specs = {index: method.values[index] for index in method.state if index not in method.locations}
    return {index: spec for index, spec in specs.items() if isinstance(spec, TensorSpec)}


def _shared_bytes(methods: Sequence[Method]) -> int:
    """The file does not mark a shared buffer. It is one that holds all the state, and only that."""
    state = {each.locations[i] for each in methods for i in each.state if i in each.locations}
    second = {
        at for each in methods for at in each.locations.values() if at[0] == _SHARED_MEMORY_ID
    }
    sizes = {each.planned_bytes[-1] for each in methods if len(each.planned_bytes) > 1}
    shared = len(methods) > 1 and state and state == second and len(sizes) == 1
    return sizes.pop() if shared else 0


@dataclass(frozen=True)
class Need:
    nbytes: int
    basis: Literal["exact", "estimate", "needs a run", "measured"]


def pool_needs(bench: Bench, program: Program, method: Method, weights: str) -> dict[str, Need]:
    """A run's `memory`, for the largest shapes. Raises if the weights cannot be placed so."""
    placement = MemoryPlacement.on(bench.type, weights, cached_pools=False)
    placement.require_match(program)
    inputs = [method.values[index] for index in method.inputs]
    packed = sum(4 * len(x.shape) + x.nbytes for x in inputs if isinstance(x, TensorSpec))
    return {
        "program": Need(len(program.pte) if placement.weights == "sram" else 0, "exact"),
        "input": Need(4 * len(inputs) + packed, "exact"),
        "planned": Need(_planned(method), "exact"),
        "method": Need(_bookkeeping(method, 8 if bench.type.cpu == "host" else 4), "estimate"),
        "temp": Need(0, "needs a run"),
    }


def _planned(method: Method) -> int:
    """The bytes of the method's planned buffers, in the order in which LoadedMethod::load takes
    them.
    """

    def sizes(indexes: tuple[int, ...]) -> list[int]:
        return [x.nbytes for i in indexes if isinstance(x := method.values[i], TensorSpec)]

    state = sum(_aligned(spec.nbytes) for spec in unplanned_state(method).values())
    ends = tuple(
        index
        for index in (*method.inputs, *method.outputs)
        if index not in method.locations and not getattr(method.values[index], "constant", False)
    )
    used = 0
    for size in (state, *method.planned_bytes, *sizes(ends), *sizes(method.state)):
        used = _aligned(used) + size
    return used


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _bookkeeping(method: Method, word: int) -> int:
    """ExecuTorch's tables of values and calls. Their layout is its own; a delegate adds more."""
    total = _EVALUE_BYTES * len(method.values)
    for value in method.values:
        if isinstance(value, TensorSpec):
            total += 8 * word + len(value.shape) * (9 if value.dynamic else 4)
        elif isinstance(value, ListSpec):
            total += 3 * word + (len(value.items) * (word + 8) if value.of_values else 0)
    return total + sum((3 + len(each.arguments)) * word for each in method.instructions)
