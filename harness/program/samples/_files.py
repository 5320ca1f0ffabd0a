"""Inputs from .npy, .npz, .pt and raw .bin files: one sample, or a data set. No code is run."""

from __future__ import annotations

import math
import pickle
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from harness.errors import ModelFailure
from harness.program.pte import (
    DTYPE_CODES,
    MAX_INPUT_FILE_BYTES,
    Array,
    PteFile,
    TensorSpec,
    from_bytes,
    is_tensor,
    require_no_lfs_pointer,
    to_numpy,
    to_torch,
)
from harness.program.samples._example import LABEL_KEYS, Example, parameters_of
from harness.program.samples._sample import NamedArrays, Sample, by_name, leaves, value_names

_HINT = "Save the inputs with numpy.save, numpy.savez, or torch.save of plain tensors."
_NPY_MAGIC = b"\x93NUMPY"
_PICKLE_PROTOCOL = b"\x80"
_RAW_SUFFIXES = (".bin", ".raw")
_ROWS_READ_AT_ONCE = 64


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


def load_sample(
    paths: Iterable[str | PathLike[str]], program: PteFile, method: str | None = None
) -> NamedArrays:
    """One sample from several files. A .bin holds the next tensor input as the board stores it."""
    chosen = program.method(method)
    specs = [s for index in chosen.inputs if isinstance(s := chosen.values[index], TensorSpec)]
    arrays = _joined(paths, specs, f"{chosen.name!r} takes {len(specs)} tensor(s)")
    return _narrowed(arrays, any(spec.dtype == "float64" for spec in specs))


def sample_for(model: Any, paths: Iterable[str | PathLike[str]], example: Any = None) -> Sample:
    """The arrays in these files, by keyword if they bear the names of the model's arguments.

    A file holds no layout, so each array takes that of the tensor of its shape in `example`.
    """
    tensors = [each for each in leaves(example) if is_tensor(each)]
    arrays = _joined(paths, [], "only a compiled program says what a .bin holds")
    arrays = _narrowed(
        arrays, _is_double(model, Example.of_sample((*tensors,)) if tensors else None)
    )
    layouts = {tuple(x.shape): x.dim_order() for x in tensors if hasattr(x, "dim_order")}
    given = (to_torch(each, layouts.get(each.shape)) for each in arrays)
    return _bound(NamedArrays(given, arrays.names), model)


def load_batches(
    path: str | PathLike[str],
    labels_path: str | PathLike[str] | None,
    model: Any,
    example: Example | None,
) -> Iterator[tuple[Sample, Array | None]]:
    arrays, parameters = read_arrays(Path(path), is_data_set=True), parameters_of(model)
    labels, inputs = [], []
    for name, array in zip(arrays.names, arrays, strict=True):
        if name.lower() in LABEL_KEYS and name not in parameters:
            labels.append(array)
        elif array.dtype.kind not in "US":  # Other text, such as file names, is no input.
            inputs.append((name, array))
    if labels_path:
        labels = list(read_arrays(Path(labels_path), is_data_set=True))
    listed = [*inputs, *(("labels", array) for array in labels)]
    sizes = {len(array) if array.ndim else 0 for _, array in listed}
    if len(sizes) != 1 or not inputs or len(labels) > 1:
        found = ", ".join(f"{name or 'inputs'} {array.shape}" for name, array in listed)
        raise ModelFailure(
            f"{path} gives {found or 'no numbers'}.",
            hint="Save an array for each input and one called labels, with a row for each sample.",
        )
    is_double = _is_double(model, example)
    # More than the example's, so that a part of the file is never taken for one sample.
    at_once = _ROWS_READ_AT_ONCE + ((example and example.rows) or 0)
    for start in range(0, sizes.pop(), at_once):
        rows = slice(start, start + at_once)
        batch = NamedArrays((array[rows] for _, array in inputs), (name for name, _ in inputs))
        yield _bound(_narrowed(batch, is_double), model), labels[0][rows] if labels else None


def _joined(
    paths: Iterable[str | PathLike[str]], specs: list[TensorSpec], why_no_more: str
) -> NamedArrays:
    arrays: list[Array] = []
    names: list[str] = []
    for file in map(Path, paths):
        is_raw = file.suffix.lower() in _RAW_SUFFIXES
        if is_raw and len(arrays) >= len(specs):
            raise ModelFailure(
                f"{file} is one file too many: {why_no_more}.",
                hint="Give a program one .bin for each tensor input, in order, or give a .npy.",
            )
        loaded = read_arrays(file, raw=specs[len(arrays)] if is_raw else None)
        arrays += loaded
        names += loaded.names
    return NamedArrays(arrays, names)


def _bound(arrays: NamedArrays, model: Any) -> Sample:
    named = by_name(arrays, list(parameters_of(model)), "forward")
    return Sample(*arrays) if named is None else Sample(**named)


def _is_double(model: Any, example: Example | None) -> bool:
    if example:
        return "float64" in example.dtypes
    weights = model.parameters() if hasattr(model, "parameters") else ()
    return any(str(each.dtype) == "torch.float64" for each in weights)


def _narrowed(arrays: NamedArrays, takes_float64: bool) -> NamedArrays:
    """NumPy saves float64 by default, which hardly a model for a board takes."""
    if takes_float64:
        return arrays
    narrow = (each.astype("f") if each.dtype.name == "float64" else each for each in arrays)
    return NamedArrays(narrow, arrays.names)
