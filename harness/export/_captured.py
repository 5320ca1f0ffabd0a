"""Judges what other firmware returned for the vectors of an exported folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

from harness._text import counted
from harness.errors import ModelFailure
from harness.export._vectors import Vector, read_manifest
from harness.program import Array, TensorSpec, from_bytes, load_inputs
from harness.verdict import Verdict, judge_given

_Path: TypeAlias = str | os.PathLike[str]
_ARRAY_SUFFIXES = (".npy", ".npz", ".pt")
_SUFFIXES = (".bin", ".raw", *_ARRAY_SUFFIXES)
_HINT = (
    "Give each output of each vector in order: as raw bytes in one file or several, or as arrays "
    "in .npy or .npz files. --sample N judges one vector alone."
)


def judge_outputs(
    folder: _Path, captured: _Path | Iterable[_Path], *, sample: int | None = None
) -> Verdict:
    """Compares what other firmware returned with the vectors of an exported folder.

    `captured` is files, or a folder of them, for all vectors or for the vector `sample`.
    """
    manifest = read_manifest(Path(folder).expanduser())
    vectors = manifest.vectors
    if sample is not None:
        if not 0 <= sample < len(vectors):
            raise ModelFailure(
                f"There is no vector {sample}.", hint=f"They go from 0 to {len(vectors) - 1}."
            )
        vectors = vectors[sample : sample + 1]
    files = _files([captured] if isinstance(captured, str | os.PathLike) else captured)
    are_arrays = all(file.suffix.lower() in _ARRAY_SUFFIXES for file in files)
    flat = iter(_from_arrays(files, vectors) if are_arrays else _from_raw(files, vectors))
    return judge_given(
        [[next(flat) for _ in vector.outputs] for vector in vectors],
        [[each.array for each in vector.outputs] for vector in vectors],
        [each.spec.quantization for each in vectors[0].outputs],
        manifest.tolerance,
        first_sample=sample or 0,
    )


def _files(given: Iterable[_Path]) -> list[Path]:
    """Those of a folder in the order of the numbers in their names, and without its inputs."""

    def order(file: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", str(file))
        return [int(part) if n % 2 else part for n, part in enumerate(parts)]

    files: list[Path] = []
    for path in (Path(each).expanduser() for each in given):
        inside = (each for each in path.rglob("*") if each.suffix.lower() in _SUFFIXES)
        outputs = (each for each in inside if not each.name.startswith(("input", ".")))
        files += sorted(outputs, key=order) if path.is_dir() else [path]
    if not files:
        raise ModelFailure(f"No file ends in {', '.join(_SUFFIXES)}.", hint=_HINT)
    return files


def _from_raw(files: Sequence[Path], vectors: Sequence[Vector]) -> list[Array]:
    specs = [each.spec for vector in vectors for each in vector.outputs]
    ends = [0, *accumulate(spec.nbytes for spec in specs)]
    try:
        if (size := sum(file.stat().st_size for file in files)) != ends[-1]:
            raise _other_amount(counted(size, "byte"), counted(ends[-1], "byte"), vectors)
        content = b"".join(file.read_bytes() for file in files)
    except OSError as error:
        raise ModelFailure(
            f"{error.filename} cannot be read: {error.strerror}.", hint="Check the path."
        ) from error
    return [from_bytes(content[ends[n] : ends[n + 1]], spec) for n, spec in enumerate(specs)]


def _from_arrays(files: Sequence[Path], vectors: Sequence[Vector]) -> list[Array]:
    """There is one for each output of each vector, or one for each output with all vectors."""
    arrays = [array for file in files for array in load_inputs(file)]
    specs = [each.spec for vector in vectors for each in vector.outputs]
    outputs = len(vectors[0].outputs)
    if len(arrays) == outputs < len(specs):
        sizes = [(array.size, vectors[0].outputs[n].array.size) for n, array in enumerate(arrays)]
        if all(size == len(vectors) * each for size, each in sizes):
            split = [_by_vector(array, len(vectors)) for array in arrays]
            arrays = [each[number] for number in range(len(vectors)) for each in split]
    if len(arrays) != len(specs):
        raise _other_amount(
            ", ".join(str(a.shape) for a in arrays[:8]), f"{len(specs)} arrays", vectors
        )
    return list(map(_as_logical, arrays, specs))


def _by_vector(array: Array, count: int) -> Array:
    return array if len(array) == count else array.reshape(count, -1)


def _as_logical(array: Array, spec: TensorSpec) -> Array:
    """A flat array is memory. Any other has PyTorch's layout, though it may lack sizes of 1."""
    if array.dtype.name == spec.dtype and array.nbytes == spec.nbytes and array.ndim <= 1:
        return from_bytes(array.tobytes(), spec)
    is_alike = array.squeeze().shape == tuple(size for size in spec.shape if size != 1)
    return array.reshape(spec.shape) if is_alike else array


def _other_amount(found: str, wanted: str, vectors: Sequence[Vector]) -> ModelFailure:
    outputs = ", ".join(str(each.spec) for each in vectors[0].outputs)
    return ModelFailure(
        f"The capture has {found}, and the outputs ({outputs}) of "
        f"{counted(len(vectors), 'vector')} are {wanted}.",
        hint=_HINT,
    )
