"""Files as the inputs of a model or a program: one sample, or a data set with a row for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from harness.errors import ModelFailure
from harness.program.pte import Array, PteFile, TensorSpec, is_tensor, to_torch
from harness.program.samples._arguments import LABEL_KEYS, parameters_of
from harness.program.samples._example import Example
from harness.program.samples._files import read_arrays
from harness.program.samples._sample import NamedArrays, Sample, leaves
from harness.program.samples._signature import by_name

_RAW_SUFFIXES = (".bin", ".raw")
_ROWS_READ_AT_ONCE = 64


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
