"""Inputs and outputs on their way to and from the runner."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from harness.device import BULK_BYTES, CHUNK_BYTES, Device, Fields, Kind, Reply, Request
from harness.errors import ModelFailure
from harness.program import (
    DTYPE_NAMES,
    Array,
    Method,
    Program,
    TensorSpec,
    as_samples,
    from_bytes,
    read_program,
)

_TENSOR = 1
_SCALARS = {2: np.int64, 3: np.float64, 4: np.bool_}
# Up to here one more reply is quicker than a trip through the probe.
_SMALL_BYTES = 4 * BULK_BYTES
# What a reply says of a value, apart from its dimensions and its content.
_HEADER_BYTES = 32
Methods: TypeAlias = str | Sequence[str | None] | None


def pack_inputs(method: Method, inputs: Sequence[Array | None]) -> bytes:
    """The runtime does not check an input's dim order, so the bytes must be in the declared one."""
    parts = []
    for index, array in zip(method.inputs, inputs, strict=True):
        spec = method.values[index]
        parts.append(struct.pack("<I", index))
        if isinstance(spec, TensorSpec) and array is not None:
            parts.append(struct.pack(f"<{array.ndim}i", *array.shape))
            parts.append(array.transpose(spec.dim_order).tobytes())
    return b"".join(parts)


def fetch_spec(device: Device, index: int) -> TensorSpec:
    """A tensor's present shape."""
    fields = _ask(device, index, 0, 0)
    fields.take("B")
    return _read_header(fields)[0]


def first_pages(device: Device, method: Method, taken: int) -> list[Request]:
    """Requests for the start of as many outputs as fit in a reply of which `taken` is gone."""
    requests, room = [], CHUNK_BYTES - taken
    for index in method.outputs:
        spec = method.values[index]
        size, rank = (spec.nbytes, len(spec.shape)) if isinstance(spec, TensorSpec) else (0, 0)
        room -= _HEADER_BYTES + 5 * rank
        if room < 0:
            break
        limit = min(size, _first_page_bytes(device), room)
        requests.append(_request(index, 0, limit, with_crc=device.adapter.has_probe))
        room -= limit
    return requests


def _first_page_bytes(device: Device) -> int:
    return _SMALL_BYTES if device.adapter.has_probe else CHUNK_BYTES


def read_pages(device: Device, kind: Kind, size: int) -> bytes:
    requests = (struct.pack("<IH", at, CHUNK_BYTES) for at in range(0, size, CHUNK_BYTES))
    return b"".join(device.request(kind, each).body for each in requests)


def fetch_value(device: Device, index: int, first_page: Reply | None = None) -> Array:
    if first_page is None:
        limit = _first_page_bytes(device)
        first_page = device.request(*_request(index, 0, limit, with_crc=device.adapter.has_probe))
    fields = Fields(first_page.body)
    (tag,) = fields.take("B")
    if tag in _SCALARS:
        return np.frombuffer(fields.rest(), _SCALARS[tag]).reshape(()).copy()
    if tag != _TENSOR:
        return np.empty(0, np.uint8)
    spec, address, size, crc = _read_header(fields)
    if size != spec.nbytes:
        raise ModelFailure(
            f"Value {index} is a {spec} with {size} bytes of memory.",
            hint="Export the model with memory planning for all its tensors.",
        ).because(kind="refused", stage="run")
    content = bytearray(fields.rest())
    if len(content) < size and (whole := device.read_in_bulk(address, size, crc)) is not None:
        return from_bytes(whole, spec)
    for offset in range(len(content), size, CHUNK_BYTES):
        fields = _ask(device, index, offset, CHUNK_BYTES)
        fields.take("B")
        _read_header(fields)
        content += fields.rest()
    return from_bytes(memoryview(content), spec)


def _request(index: int, offset: int, limit: int, with_crc: bool = False) -> Request:
    return Kind.FETCH, struct.pack("<I?IH", index, with_crc, offset, limit)


def _ask(device: Device, index: int, offset: int, limit: int) -> Fields:
    return Fields(device.request(*_request(index, offset, limit)).body)


def _read_header(fields: Fields) -> tuple[TensorSpec, int, int, int]:
    code, rank, address, size, crc = fields.take("BBQII")
    shape, dim_order = fields.take(f"{rank}i"), fields.take(f"{rank}B")
    if (
        code not in DTYPE_NAMES
        or sorted(dim_order) != list(range(rank))
        or min(shape, default=0) < 0
    ):
        raise ModelFailure(
            f"A tensor on the board has dtype code {code}, shape {shape}, dim order {dim_order}.",
            hint="A kernel may have written outside its output.",
        ).because(kind="bad memory access", culprit="unknown", stage="run")
    return TensorSpec(DTYPE_NAMES[code], shape, dim_order), address, size, crc


@dataclass(frozen=True)
class PackedCall:
    method: Method
    inputs: bytes
    shapes: tuple[tuple[int, ...] | None, ...]
    """The shape of each input, or None for a scalar."""


def prepare_calls(
    source: Program | str | os.PathLike[str], samples: Any, method: Methods
) -> tuple[Program, list[PackedCall]]:
    if not isinstance(source, Program | str | os.PathLike | bytes):
        raise ModelFailure(
            f"A board runs a Program or a .pte file, not a {type(source).__name__}.",
            hint="Compile the model with compile_model first.",
        )
    program = source if isinstance(source, Program) else read_program(source)
    listed = as_samples(samples)
    names = [method] * len(listed) if method is None or isinstance(method, str) else list(method)
    if len(names) != len(listed):
        raise ModelFailure(
            f"There are {len(listed)} samples, and method names {len(names)}.",
            hint="Give one name, or a name for each sample.",
        )
    calls = []
    for name, sample in zip(names, listed, strict=True):
        chosen = program.method(name)
        arrays = program.prepare_inputs(sample, name)
        shapes = tuple(None if array is None else array.shape for array in arrays)
        calls.append(PackedCall(chosen, pack_inputs(chosen, arrays), shapes))
    return program, calls
