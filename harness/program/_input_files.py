"""Reads inputs from .npy, .npz, .pt and raw .bin files. Pickled code is never run."""

from __future__ import annotations

import math
import pickle
import re
import zipfile
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from harness.errors import ModelFailure
from harness.program._limits import MAX_INPUT_FILE_BYTES
from harness.program._program import Program
from harness.program._sample import NamedArrays, leaves
from harness.program._signature import value_names
from harness.program._structure import DTYPE_CODES, Array, TensorSpec
from harness.program._tensors import from_bytes, is_tensor, to_numpy

_HINT = "Save the inputs with numpy.save, numpy.savez, or torch.save of plain tensors."
_NPY_MAGIC = b"\x93NUMPY"
_RAW_SUFFIXES = (".bin", ".raw")
_PICKLE_PROTOCOL = b"\x80"


def load_inputs(path: str | PathLike[str]) -> NamedArrays:
    """The arrays of the file, in the order they were saved. The content decides, not the suffix.

    As a sample they bind by their names, if any of those is an input's.
    """
    return _load(Path(path).expanduser(), None)


def load_sample(
    paths: Iterable[str | PathLike[str]], program: Program, method: str | None = None
) -> NamedArrays:
    """One sample from several files. A .bin holds the next tensor input as the board stores it."""
    chosen = program.method(method)
    specs = [s for index in chosen.inputs if isinstance(s := chosen.values[index], TensorSpec)]
    arrays: list[Array] = []
    names: list[str] = []
    for file in (Path(path).expanduser() for path in paths):
        is_raw = file.suffix.lower() in _RAW_SUFFIXES
        if is_raw and len(arrays) >= len(specs):
            raise ModelFailure(
                f"{file} is one file too many: {chosen.name!r} takes {len(specs)} tensor(s).",
                hint="Give one .bin for each tensor input, in order.",
            )
        loaded = _load(file, specs[len(arrays)] if is_raw else None)
        arrays += loaded
        names += loaded.names
    return NamedArrays(arrays, names)


def _load(file: Path, raw: TensorSpec | None) -> NamedArrays:
    try:
        _require_size(file.stat().st_size)
        with file.open("rb") as stream:
            arrays = _read_raw(stream, raw) if raw else _read(stream)
        if not arrays:
            raise ValueError("it holds no array")
    except OSError as error:
        raise ModelFailure(
            f"The input file {file} cannot be read: {error.strerror or error}.",
            hint="Check the path.",
        ) from error
    except ModelFailure:
        raise
    except Exception as error:  # Each of the three decoders has many ways to fail.
        reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise ModelFailure(
            f"The input file {file} cannot be used: {reason}.", hint=_HINT
        ) from error
    return arrays


def _read_raw(stream: IO[bytes], spec: TensorSpec) -> NamedArrays:
    data = stream.read(MAX_INPUT_FILE_BYTES)
    if len(data) == spec.nbytes:
        return NamedArrays([from_bytes(data, spec)])
    stream.seek(0)
    if data.startswith((_NPY_MAGIC, b"PK\x03\x04")):
        return _read(stream)
    raise ModelFailure(
        f"The input file {stream.name} has {len(data):,} bytes, and its input, {spec}, "
        f"{spec.nbytes:,}.",
        hint=f"Write the bare {spec.dtype} values in dim order {spec.dim_order}, or give a .npy.",
    )


def _read(stream: IO[bytes]) -> NamedArrays:
    start = stream.read(len(_NPY_MAGIC))
    stream.seek(0)
    if start == _NPY_MAGIC:
        return NamedArrays([_read_npy(stream)])
    if start.startswith(_PICKLE_PROTOCOL):
        return _read_torch(stream)
    if not start.startswith(b"PK"):
        raise ValueError("it is not a .npy, .npz or .pt file" if start else "it is empty")
    with zipfile.ZipFile(stream) as archive:
        _require_size(sum(member.file_size for member in archive.infolist()))
        names = archive.namelist()
        if not any(name.endswith("/data.pkl") for name in names):
            if all(re.fullmatch(r"arr_\d+\.npy", name) for name in names):
                names.sort(key=lambda name: int(name[4:-4]))
            given = [re.sub(r"^arr_\d+\.npy$|\.npy$", "", name) for name in names]
            return NamedArrays([_read_npy(archive.open(name)) for name in names], given)
    stream.seek(0)
    return _read_torch(stream)


def _read_npy(stream: IO[bytes]) -> Array:
    npy = np.lib.format
    first_version = npy.read_magic(stream) == (1, 0)  # type: ignore[no-untyped-call]
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)  # type: ignore[no-untyped-call]
    if dtype.name not in DTYPE_CODES:
        raise ValueError(f"it holds {'Python objects' if dtype.hasobject else dtype}, not numbers")
    size = math.prod(shape) * dtype.itemsize
    _require_size(size)
    data = stream.read(size)
    if len(data) != size:
        raise ValueError(f"it is cut short, with {len(data):,} of {size:,} bytes of data")
    return to_numpy(np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C"))


def _read_torch(stream: IO[bytes]) -> NamedArrays:
    import torch

    try:
        saved = torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError("it holds pickled objects other than tensors") from error
    values = leaves(saved)
    for value in values:
        if not is_tensor(value) and not isinstance(value, int | float):
            raise ValueError(f"it holds a {type(value).__name__}")
    _require_size(sum(value.nbytes for value in values if is_tensor(value)))
    return NamedArrays(map(to_numpy, values), value_names(saved))


def _require_size(size: int) -> None:
    if not 0 <= size <= MAX_INPUT_FILE_BYTES:
        raise ValueError(f"it holds {size:,} bytes, and the limit is {MAX_INPUT_FILE_BYTES:,}")
