"""Reads what other firmware returned for the vectors of an exported folder, and judges it."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

import numpy as np

from harness._text import counted, one_line
from harness.errors import ModelFailure
from harness.export._folder import read_manifest
from harness.image import Vector
from harness.program import (
    Array,
    TensorSpec,
    from_bytes,
    load_inputs,
    numpy_dtype,
    require_no_lfs_pointer,
)
from harness.verdict import Verdict, judge_given

_PathLike: TypeAlias = str | os.PathLike[str]
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".json", ".hex")
_TEXT = re.compile(rb"[\t\r\n -~]{8,}")
_HINT = (
    "Give each output of each vector in order: as raw bytes in one file or several, or as arrays "
    "in .npy or .npz files. --sample N judges one vector alone."
)
_ARRAY_SUFFIXES = (".npy", ".npz", ".pt")
_SUFFIXES = (".bin", ".raw", *_ARRAY_SUFFIXES)
_NUMBER = re.compile(r"([0-9]+)")
_MOST_NAMED = 5


def judge_outputs(
    folder: _PathLike, captured: _PathLike | Iterable[_PathLike], *, sample: int | None = None
) -> Verdict:
    """Compares what other firmware returned with the vectors of an exported folder.

    `captured` is files, or a folder of them, for all vectors or for the vector `sample`.
    A pass that proves little says why in its `warnings`.
    """
    manifest = read_manifest(place := Path(folder).expanduser())
    vectors, names = manifest.vectors, manifest.output_names
    if sample is not None:
        if not 0 <= sample < len(vectors):
            raise ModelFailure(
                f"There is no vector {sample}.", hint=f"They go from 0 to {len(vectors) - 1}."
            )
        vectors = vectors[sample : sample + 1]
    files = _capture_files([captured] if isinstance(captured, str | os.PathLike) else captured)
    are_arrays = all(file.suffix.lower() in _ARRAY_SUFFIXES for file in files)
    flat = iter((_from_arrays if are_arrays else _from_raw)(files, vectors, names))
    verdict = judge_given(
        [[next(flat) for _ in vector.outputs] for vector in vectors],
        [[each.array for each in vector.outputs] for vector in vectors],
        [each.spec.quantization for each in vectors[0].outputs],
        manifest.tolerance,
        first_sample=sample or 0,
    )
    if verdict.failure:
        verdict.failure.add("details", f"Read from {_listed(files)}.")
        return verdict
    weak = (*_self_comparison(files, place, vectors), *verdict.warnings)
    return replace(verdict, warnings=weak)


def _self_comparison(files: Sequence[Path], folder: Path, vectors: Sequence[Vector]) -> list[str]:
    """Returns a warning if the captures are the export's own vectors, or a copy of them.

    Those hold the right outputs before any firmware has run.
    """
    outputs = [each for vector in vectors for each in vector.outputs]
    if own := [x for x in files if any(x.samefile(folder / each.file) for each in outputs)]:
        return [f"The export's own vectors were compared with themselves: {_listed(own)}."]
    ends = {Path(each.file).parts[1:] for each in outputs}
    alike = [file for file in files if file.absolute().parts[-2:] in ends]
    if copies := [file for file in alike if any(file.parent.glob("input*.bin"))]:
        return [
            f"These lie in a copy of the export's own vectors: {_listed(copies)}. They would pass "
            "if no firmware had written them. Capture into a folder of its own."
        ]
    return []


def _by_names(labels: Sequence[str], names: Sequence[str]) -> list[int]:
    """Returns the order in which to read the labelled captures.

    If no label names an output, they are read in the order given.
    """
    found = [_output_in(label, names) for label in labels]
    if len(names) == 1 or all(each is None for each in found):
        return list(range(len(labels)))
    places = [[n for n, each in enumerate(found) if each == name] for name in names]
    if None in found or len({len(each) for each in places}) > 1:
        listed = ", ".join(label or "an unnamed array" for label in labels[:8])
        raise ModelFailure(
            one_line(f"The capture has {listed}, and the model returns {', '.join(names)}."),
            hint="Name every output as the model does, or none to have them read in order.",
        )
    return [place for vector in zip(*places, strict=True) for place in vector]


def _output_in(label: str, names: Sequence[str]) -> str | None:
    """Finds the longest output name in the label, as `boxes` is in `frame3_boxes` and `Boxes3`."""
    if label in names:
        return label

    def is_in(name: str) -> bool:
        # A number after a name is the vector's, unless the name ends with a number itself.
        after = "a-z0-9" if name[-1:].isdecimal() else "a-z"
        return bool(re.search(rf"(?<![a-z]){re.escape(name)}(?![{after}])", label, re.IGNORECASE))

    return max(filter(is_in, names), key=len, default=None)


def _label(file: Path, names: Sequence[str]) -> str:
    """Returns the file's stem if it names an output, and otherwise "".

    A default name such as output1 does not count, since that file could as well be the second
    vector's.
    """
    own = [name for number, name in enumerate(names) if name != f"output{number}"]
    return file.stem if _output_in(file.stem, own) else ""


def _from_raw(
    files: Sequence[Path], vectors: Sequence[Vector], names: Sequence[str]
) -> list[Array]:
    specs = [each.spec for vector in vectors for each in vector.outputs]
    ends = [0, *accumulate(spec.nbytes for spec in specs)]
    try:
        size = sum(file.stat().st_size for file in files)
        for file in files:
            _require_no_text(file, has_right_size=size == ends[-1])
        if size != ends[-1]:
            raise _other_amount(files, counted(size, "byte"), counted(ends[-1], "byte"), vectors)
        contents = [file.read_bytes() for file in files]
    except OSError as error:
        raise ModelFailure(
            f"{error.filename} cannot be read: {error.strerror}.", hint="Check the path."
        ) from error
    labels = [_label(file, names) for file in files]
    order = _by_names(labels, names)
    if len(files) == len(names) < len(specs) and _output_in(labels[0], names):
        return _from_one_file_each([contents[n] for n in order], vectors, files)
    content = b"".join(contents[n] for n in order)
    return [from_bytes(content[ends[n] : ends[n + 1]], spec) for n, spec in enumerate(specs)]


def _from_one_file_each(
    contents: Sequence[bytes], vectors: Sequence[Vector], files: Sequence[Path]
) -> list[Array]:
    """Reads captures in which each output has one file that holds all vectors."""
    starts, arrays = [0] * len(contents), []
    for vector in vectors:
        for n, (content, output) in enumerate(zip(contents, vector.outputs, strict=True)):
            part = content[starts[n] : starts[n] + output.spec.nbytes]
            if len(part) != output.spec.nbytes:
                sizes = ", ".join(counted(len(each), "byte") for each in contents)
                raise _other_amount(files, sizes, "of other sizes", vectors)
            starts[n] += len(part)
            arrays.append(from_bytes(part, output.spec))
    return arrays


def _require_no_text(file: Path, *, has_right_size: bool) -> None:
    with file.open("rb") as stream:
        start = stream.read(4096)
    require_no_lfs_pointer(start, file)
    if file.suffix.lower() in _TEXT_SUFFIXES or (not has_right_size and _TEXT.fullmatch(start)):
        raise ModelFailure(
            f"{file} is text, and a capture is raw bytes or arrays.",
            hint='Convert its numbers: numpy.save("capture.npy", numpy.loadtxt(FILE, '
            'delimiter=",")).',
        )


def _from_arrays(
    files: Sequence[Path], vectors: Sequence[Vector], names: Sequence[str]
) -> list[Array]:
    """Reads captures that are arrays.

    There may be one for each output of each vector, one for each output with all vectors stacked,
    or a single one that holds everything.
    """
    given: list[Array] = []
    labels: list[str] = []
    for file in files:
        loaded = load_inputs(file)
        given += loaded
        labels += [name or _label(file, names) for name in loaded.names]
    specs = [each.spec for vector in vectors for each in vector.outputs]
    sizes = [math.prod(spec.shape) for spec in specs]
    if len(given) == 1 < len(names) and given[0].size == sum(sizes):
        given, labels = np.split(given[0].ravel(), np.cumsum(sizes)[:-1]), [""] * len(specs)
    arrays = [given[n] for n in _by_names(labels, names)]
    stacked = [len(vectors) * size for size in sizes[: len(names)]]
    if len(vectors) > 1 and [each.size for each in arrays] == stacked:
        split = [_by_vector(array, len(vectors)) for array in arrays]
        arrays = [each[number] for number in range(len(vectors)) for each in split]
    if len(arrays) != len(specs):
        shapes = ", ".join(str(each.shape) for each in arrays[:8])
        raise _other_amount(files, shapes, f"{len(specs)} arrays", vectors)
    return [_as_logical(_in_dtype(x, spec), spec) for x, spec in zip(arrays, specs, strict=True)]


def _by_vector(array: Array, count: int) -> Array:
    return array if array.ndim and len(array) == count else array.reshape(count, -1)


def _in_dtype(array: Array, spec: TensorSpec) -> Array:
    """Converts to the output's dtype, since numbers that went through a log come back wider.

    Integers are converted only if no value changes.
    """
    if array.dtype.kind == "c":
        return array
    with np.errstate(all="ignore"):
        converted = np.asarray(array).astype(numpy_dtype(spec.dtype))
    are_floats = "float" in spec.dtype and "float" in array.dtype.name
    return converted if are_floats or np.array_equal(converted, array) else array


def _as_logical(array: Array, spec: TensorSpec) -> Array:
    """Gives a captured array the output's shape.

    A flat array is taken to be in memory order. Any other is in PyTorch's order, though it may lack
    dimensions of size 1.
    """
    if array.dtype.name == spec.dtype and array.nbytes == spec.nbytes and array.ndim <= 1:
        return from_bytes(array.tobytes(), spec)
    is_alike = array.squeeze().shape == tuple(size for size in spec.shape if size != 1)
    return array.reshape(spec.shape) if is_alike else array


def _other_amount(
    files: Sequence[Path], found: str, wanted: str, vectors: Sequence[Vector]
) -> ModelFailure:
    outputs = ", ".join(str(each.spec) for each in vectors[0].outputs)
    return ModelFailure(
        f"The capture has {found}, and the outputs ({outputs}) of "
        f"{counted(len(vectors), 'vector')} are {wanted}. It was read from {_listed(files)}.",
        hint=_HINT,
    )


def _capture_files(given: Iterable[str | os.PathLike[str]]) -> list[Path]:
    paths = _by_numbers([Path(each).expanduser() for each in given])
    return [file for path in paths for file in (_in_folder(path) if path.is_dir() else [path])]


def _listed(files: Sequence[Path]) -> str:
    more = f" and {len(files) - _MOST_NAMED} more" if len(files) > _MOST_NAMED else ""
    return one_line(", ".join(map(str, files[:_MOST_NAMED]))) + more


def _in_folder(folder: Path) -> list[Path]:
    """Lists the captures in a folder.

    Any file but an input or a hidden one may be a capture, so one with an unknown suffix is an
    error.
    """
    files = [
        each
        for each in sorted(folder.rglob("*"), key=_numbered)
        if not each.is_dir() and not each.name.startswith("input")
        if not any(part.startswith(".") for part in each.relative_to(folder).parts)
    ]
    if others := [each for each in files if each.suffix.lower() not in _SUFFIXES]:
        raise ModelFailure(
            f"{folder} also holds {_listed(others)}, so it is not clear which files were captured.",
            hint=f"Name the files themselves, or a folder whose files all end in "
            f"{', '.join(_SUFFIXES)}.",
        )
    if not files:
        raise ModelFailure(f"{folder} holds no outputs.", hint="Name the captured files.")
    return files


def _numbered(path: Path) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(_NUMBER.split(str(path)))]


def _by_numbers(paths: list[Path]) -> list[Path]:
    """Sorts names that differ only in a number by its value: a shell puts out10 before out2."""
    series = defaultdict(list)
    for place, path in enumerate(paths):
        series[_NUMBER.sub("0", str(path))].append(place)
    ordered = list(paths)
    for places in series.values():
        members = [paths[place] for place in places]
        if len({len(str(each)) for each in members}) > 1:
            for place, path in zip(places, sorted(members, key=_numbered), strict=True):
                ordered[place] = path
    return ordered
