"""Reads inputs from .npy, .npz, .pt and raw .bin files. Pickled code is never run."""

from __future__ import annotations

import math
import pickle
import re
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from harness.errors import ModelFailure
from harness.program.pte import (
    DTYPE_CODES,
    MAX_INPUT_FILE_BYTES,
    Array,
    TensorSpec,
    from_bytes,
    is_tensor,
    require_no_lfs_pointer,
    to_numpy,
)
from harness.program.samples._sample import NamedArrays, leaves
from harness.program.samples._signature import value_names

_HINT = "Save the inputs with numpy.save, numpy.savez, or torch.save of plain tensors."
_NPY_MAGIC = b"\x93NUMPY"
_PICKLE_PROTOCOL = b"\x80"


def load_inputs(path: str | PathLike[str]) -> NamedArrays:
    """The arrays of the file, in the order they were saved. The content decides, not the suffix.

    As a sample they bind by their names, if any of those is an input's.
    """
    return read_arrays(Path(path))


def read_arrays(
    file: Path, *, raw: TensorSpec | None = None, is_data_set: bool = False
) -> NamedArrays:
    """A data set may hold text, and be of any size: as a .npy it is mapped, and not read."""
    file, limit = file.expanduser(), math.inf if is_data_set else MAX_INPUT_FILE_BYTES
    try:
        _require_size(file.stat().st_size, limit)
        with file.open("rb") as stream:
            require_no_lfs_pointer(stream.peek(), file)
            arrays = _read_raw(stream, raw) if raw else _read(stream, limit)
        for array in () if is_data_set else arrays:
            if array.dtype.name not in DTYPE_CODES:
                raise ValueError(f"it holds {array.dtype}, not numbers")
        if not arrays:
            raise ValueError("it holds no array")
    except OSError as error:
        raise ModelFailure(
            f"The input file {file} cannot be read: {error.strerror or error}.",
            hint="Check the path.",
        ) from error
    except zlib.error as error:
        raise ModelFailure(
            f"The input file {file} cannot be read: its compressed data is damaged.",
            hint="Copy or save it again.",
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
        return _read(stream, MAX_INPUT_FILE_BYTES)
    raise ModelFailure(
        f"The input file {stream.name} has {len(data):,} bytes, and its input, {spec}, "
        f"{spec.nbytes:,}.",
        hint=f"Write the bare {spec.dtype} values in dim order {spec.dim_order}, or give a .npy.",
    )


def _read(stream: IO[bytes], limit: float) -> NamedArrays:
    start = stream.read(len(_NPY_MAGIC))
    stream.seek(0)
    if start == _NPY_MAGIC:
        mapped = limit == math.inf
        return NamedArrays([_read_npy(stream, limit, mapped=mapped)])
    if start.startswith(_PICKLE_PROTOCOL):
        return _read_torch(stream, limit)
    if not start.startswith(b"PK"):
        raise ValueError("it is not a .npy, .npz or .pt file" if start else "it is empty")
    with zipfile.ZipFile(stream) as archive:
        _require_size(sum(member.file_size for member in archive.infolist()), limit)
        names = archive.namelist()
        if not any(name.endswith("/data.pkl") for name in names):
            if all(re.fullmatch(r"arr_\d+\.npy", name) for name in names):
                names.sort(key=lambda name: int(name[4:-4]))
            given = [re.sub(r"^arr_\d+\.npy$|\.npy$", "", name) for name in names]
            return NamedArrays([_read_npy(archive.open(name), limit) for name in names], given)
    stream.seek(0)
    return _read_torch(stream, limit)


def _read_npy(stream: IO[bytes], limit: float, *, mapped: bool = False) -> Array:
    npy = np.lib.format
    first_version = npy.read_magic(stream) == (1, 0)  # type: ignore[no-untyped-call]
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)  # type: ignore[no-untyped-call]
    if dtype.name not in DTYPE_CODES and dtype.kind not in "US":
        raise ValueError(f"it holds {'Python objects' if dtype.hasobject else dtype}, not numbers")
    size = math.prod(shape) * dtype.itemsize
    _require_size(size, limit)
    if mapped and size:
        order: Any = "F" if fortran_order else "C"
        return np.memmap(stream, dtype, "r", stream.tell(), shape, order)
    data = stream.read(size)
    if len(data) != size:
        raise ValueError(f"it is cut short, with {len(data):,} of {size:,} bytes of data")
    return to_numpy(np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C"))


def _read_torch(stream: IO[bytes], limit: float) -> NamedArrays:
    import torch

    try:
        saved = torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError("it holds pickled objects other than tensors") from error
    values = leaves(saved)
    for value in values:
        if not is_tensor(value) and not isinstance(value, int | float):
            raise ValueError(f"it holds a {type(value).__name__}")
    _require_size(sum(value.nbytes for value in values if is_tensor(value)), limit)
    return NamedArrays(map(to_numpy, values), value_names(saved))


def _require_size(size: int, limit: float) -> None:
    if not 0 <= size <= limit:
        raise ValueError(f"it holds {size:,} bytes, and the limit is {limit:,}")
