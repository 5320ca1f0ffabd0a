"""Samples in any form that a user has them. Batches are read once, and kept on disk.

A loader may shuffle or augment, and an iterator can be read only once. Calibration, the references
and the board must all see the same samples, and a data set need not fit in memory.
"""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import numpy as np

from harness._system import cache_folder
from harness._text import step
from harness.errors import BenchFault, ModelFailure
from harness.program.pte import PteFile, is_tensor, to_numpy, to_torch
from harness.program.samples._example import (
    BATCH_HINT,
    HOW_TO_GIVE_AN_EXAMPLE,
    Arguments,
    Cutter,
    Example,
    common_rows,
    listed,
    shapes_of,
    with_rows,
)
from harness.program.samples._sample import Sample, leaves, mapped

_Item = TypeVar("_Item")
_HINT = (
    "Pass one sample as a tuple, such as (x,), or as Sample(x, mask=mask). "
    "Pass several as a list of those."
)


@dataclass(frozen=True)
class FreeLabel:
    """One sample's label, exactly as it was given. Only a user's metric can read it."""

    value: Any


def free_labels(batches: Sequence[tuple[int, Any]]) -> list[FreeLabel]:
    """`batches` has the number of samples in each, and its labels."""
    if all(isinstance(given, list | tuple) and len(given) == rows for rows, given in batches):
        return [FreeLabel(each) for _, given in batches for each in given]
    for number, (rows, given) in enumerate(batches):
        if rows > 1 and (entries := _entries(given)) != rows:
            found = (
                f"labels in a {type(given).__name__}" if entries is None else f"{entries} labels"
            )
            raise ModelFailure(
                f"Batch {number} holds {rows} samples, and {found}.",
                hint="Give a tensor with a row for each sample, or a list with anything for each.",
            )
    return [
        FreeLabel(given[n] if rows > 1 else given) for rows, given in batches for n in range(rows)
    ]


def _entries(labels: Any) -> int | None:
    return (
        len(labels)
        if isinstance(labels, list | tuple) or (is_tensor(labels) and labels.ndim)
        else None
    )


class LazySequence(Sequence[_Item]):
    """Makes each item when it is asked for. A slice is a list."""

    def __init__(self, length: int, make: Callable[[int], _Item]) -> None:
        self._numbers, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[_Item]:
        return map(self._make, self._numbers)

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[_Item]: ...
    def __getitem__(self, index: int | slice) -> _Item | list[_Item]:
        if isinstance(index, slice):
            return list(map(self._make, self._numbers[index]))
        return self._make(self._numbers[index])


class StoredSamples(LazySequence[tuple[Any, ...]]):
    """Made by `read_batches`."""

    def __init__(
        self, length: int, read: Callable[[int], tuple[Sample, Any]], *, labelled: bool
    ) -> None:
        super().__init__(length, lambda number: read(number)[0])
        self._read = read
        self.labels = LazySequence(length, lambda number: read(number)[1]) if labelled else None

    def spread(self, most: int) -> StoredSamples:
        """At most `most` samples, evenly from first to last, since data is
        often sorted by class.
        """
        count = min(most, len(self))
        return StoredSamples(
            count, lambda n: self._read(n * len(self) // count), labelled=self.labels is not None
        )

    def changed(self, change: Callable[[tuple[Any, ...], int], Sample]) -> StoredSamples:
        """`change` gets each sample and its number, whenever that is read."""

        def read(number: int) -> tuple[Sample, Any]:
            sample, label = self._read(number)
            return change(sample, number), label

        return StoredSamples(len(self), read, labelled=self.labels is not None)

    def in_batches_of(self, rows: int) -> StoredSamples:
        """Joins samples that are single rows. The last batch is filled up from the first."""
        if rows == 1 or any(common_rows(shapes_of(sample)) != 1 for sample in self):
            return self
        labelled = self.labels is not None and not isinstance(self.labels[0], FreeLabel)

        def read(number: int) -> tuple[Sample, Any]:
            found = [self._read((number * rows + row) % len(self)) for row in range(rows)]
            samples, labels = zip(*found, strict=True)
            return _joined(samples), _joined(labels) if labelled else None

        return StoredSamples(-(-len(self) // rows), read, labelled=labelled)


def _joined(rows: Sequence[Any]) -> Any:
    columns = zip(*map(leaves, rows), strict=True)
    joined = (np.concatenate(column) for column in columns if is_tensor(column[0]))
    return mapped(rows[0], lambda x: next(joined) if is_tensor(x) else x)


class _Spool:
    """A file without a name, which goes when this does."""

    def __init__(self) -> None:
        self._folder = cache_folder()
        self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.ends = array("q", [0])

    def append(self, item: object) -> None:
        rest = memoryview(pickle.dumps(item))
        self.ends.append(self.ends[-1] + len(rest))
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise BenchFault(
                f"The samples cannot be kept in {self._folder}: {error.strerror}.",
                hint="Free some disk space, or set ET_HIL_CACHE_DIR to a folder with room.",
            ) from error

    def read(self, number: int) -> Any:
        start, end = self.ends[number : number + 2]
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))


def store(samples: Iterable[tuple[Any, ...]], labels: Sequence[Any] | None) -> StoredSamples:
    spool = _Spool()
    for sample in samples:
        spool.append(sample)

    def read(number: int) -> tuple[Sample, Any]:
        return spool.read(number), None if labels is None else labels[number]

    return StoredSamples(len(spool.ends) - 1, read, labelled=labels is not None)


def is_data_loader(value: object) -> bool:
    return _is_from_torch(value, "DataLoader")


def _is_from_torch(value: object, kind: str) -> bool:
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(value, getattr(module, kind))


def read_batches(
    batches: Any, model: Any = None, example: Example | None = None, *, only_calibrate: bool = False
) -> StoredSamples:
    """Samples in the shape of `example`, which a program has of itself, or else of single rows.

    The last item of a batch is its labels, unless `model` needs all of them as inputs.
    """
    if isinstance(batches, StoredSamples):
        return batches
    if example is None and isinstance(model, PteFile):
        example = Example.of_program(model)
    batches = _as_batches(batches)
    cutter = Cutter(model, example, is_stacked=_stacks(batches), only_calibrate=only_calibrate)
    stored = _spooled(batches, Arguments(model, example), cutter)
    rows = cutter.rows_to_join
    has_free_labels = stored.labels is not None and isinstance(stored.labels[0], FreeLabel)
    if rows > 1 and not only_calibrate and (len(stored) % rows or has_free_labels):
        assert example
        why = "whose labels are no tensors" if has_free_labels else "which leaves some over"
        raise ModelFailure(
            f"The model's example is a batch of {rows}, and the data has {len(stored):,} rows, "
            f"{why}.",
            hint=f"Give it an example of one row, {listed(with_rows(example.shapes, 1), ',')}. "
            f"{HOW_TO_GIVE_AN_EXAMPLE}",
        )
    return stored.in_batches_of(rows)


def _as_batches(data: Any) -> Iterable[Any]:
    if _is_from_torch(data, "Dataset") and not _is_from_torch(data, "IterableDataset"):
        data = sys.modules["torch.utils.data"].DataLoader(data, batch_size=32)
    if not isinstance(data, Iterable) or isinstance(data, str | bytes):
        raise ModelFailure(f"The data is a {type(data).__name__}.", hint=BATCH_HINT)
    if isinstance(data, tuple) and data and all(_is_pair(each) for each in data):
        return data
    return [data] if is_tensor(data) or isinstance(data, tuple | Mapping) else data


def _stacks(batches: Any) -> bool:
    """Whether it is a DataLoader that stacks samples. A user's own collate_fn may do anything."""
    return (
        is_data_loader(batches)
        and batches.collate_fn is sys.modules["torch.utils.data"].default_collate
    )


def _spooled(batches: Iterable[Any], arguments: Arguments, cutter: Cutter) -> StoredSamples:
    spool, labelled = _Spool(), set[bool]()
    # For each batch, its size and its labels. Plain tensors are not held, since they are spooled.
    as_given: list[tuple[int, Any]] = []
    all_have_rows, shapes_of_lists = True, set[tuple[int, ...]]()
    with step("read", "samples", quiet=True) as advance:
        total = _length(batches)
        for number, batch in enumerate(batches):
            inputs, labels = arguments.inputs_and_labels(batch, labelled=True in labelled)
            labelled.add(labels is not None)
            if len(labelled) > 1:
                raise ModelFailure(
                    f"Of batches 0 and {number}, only one has labels.", hint=BATCH_HINT
                )
            samples = [_rows(inputs, piece) for piece in cutter.pieces(inputs, number)]
            rows = [None] * len(samples) if labels is None else _label_rows(labels, samples)
            all_have_rows &= rows is not None
            if rows and isinstance(labels, list | tuple):
                shapes_of_lists.add(getattr(rows[0], "shape", ())[1:])
            as_given.append((len(samples), None if rows and is_tensor(labels) else labels))
            for each in zip(samples, rows or [None] * len(samples), strict=True):
                spool.append(each)
            if total:
                advance((number + 1) / total)
    if len(spool.ends) == 1:
        raise ModelFailure("The data has no samples.", hint="An iterator can be read only once.")
    stored = StoredSamples(len(spool.ends) - 1, spool.read, labelled=True in labelled)
    if all_have_rows and len(shapes_of_lists) <= 1:
        return stored
    free = free_labels(list(_with_spooled(as_given, spool)))
    return StoredSamples(len(stored), lambda n: (spool.read(n)[0], free[n]), labelled=True)


def _with_spooled(batches: Iterable[tuple[int, Any]], spool: _Spool) -> Iterator[tuple[int, Any]]:
    start = 0
    for rows, labels in batches:
        if labels is None:
            labels = to_torch(np.concatenate([spool.read(start + n)[1] for n in range(rows)]))
        yield rows, labels
        start += rows


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _length(batches: Iterable[Any]) -> int:
    try:
        return len(batches) if isinstance(batches, Sized) else 0
    except TypeError:  # A DataLoader over a stream.
        return 0


def _label_rows(labels: Any, samples: Sequence[Sample]) -> list[Any] | None:
    """One label for each sample, or None unless the labels are tensors with a row for each."""
    if isinstance(labels, list | tuple) and not any(map(is_tensor, leaves(labels))):
        with suppress(ValueError):  # Lists of several lengths.
            labels = np.asarray(labels)
    if not all(is_tensor(x) and str(x.dtype) != "object" for x in leaves(labels)):
        return None
    rows = common_rows(shapes_of(labels))
    if rows == len(samples):
        return [_rows(labels, slice(row, row + 1)) for row in range(len(samples))]
    if rows and len(samples) == 1 and rows == common_rows(shapes_of(samples[0])):
        return [_rows(labels, ...)]
    return None


def _rows(value: Any, rows: Any) -> Any:
    return mapped(value, lambda x: to_numpy(x[rows]) if is_tensor(x) else x)


def as_samples(inputs: Any, model: Any = None) -> Sequence[tuple[Any, ...]]:
    """A tuple or a lone tensor is one sample. A list, or any iterable, of tuples is several.

    So is a DataLoader, in whose batches `model` tells the inputs from the labels.
    """
    if isinstance(inputs, StoredSamples) or is_data_loader(inputs):
        return read_batches(inputs, model)
    if isinstance(inputs, tuple):
        return [inputs]
    if is_tensor(inputs):
        return [(inputs,)]
    if not isinstance(inputs, Iterable) or isinstance(inputs, str | bytes | Mapping):
        raise ModelFailure(f"The inputs are a {type(inputs).__name__}.", hint=_HINT)
    samples = list(inputs)
    if not samples:
        raise ModelFailure("The list of samples is empty.", hint=_HINT)
    for number, sample in enumerate(samples):
        if not isinstance(sample, tuple):
            raise ModelFailure(
                f"Sample {number} is a {type(sample).__name__}, not a tuple.", hint=_HINT
            )
    return samples
