"""Loads the methods of a program, with memory for the state that they share."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from enum import IntEnum

from harness.device import CHUNK_BYTES, Kind, Reply, ReplyStatus, counted_list
from harness.errors import BenchFault, ModelFailure
from harness.image import digest, missing_kernels
from harness.program import Method, TensorSpec
from harness.run import _failures
from harness.run._placement import MemoryPlacement, flash_address, require_fetching_backend
from harness.run._recovery import NotToBeRetried
from harness.run._requester import Requester

_MOST_METHODS = 16
ALIGNMENT = 16
# Where ExecuTorch's planner puts the buffers of share_mutable_buffers=True.
_SHARED_MEMORY_ID = 2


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
