"""Batches, as a DataLoader gives them, read once and kept on disk as single samples.

A loader may shuffle or augment, and an iterator can be read only once. Calibration, the references
and the board must all see the same samples, and a data set need not fit in memory.
"""

from __future__ import annotations

import inspect
import os
import pickle
import sys
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any, TypeVar, overload

import numpy as np

from harness._graphs import quiet
from harness._system import cache_folder
from harness._text import step
from harness.errors import BenchFault, ModelFailure
from harness.program.pte import is_tensor, to_numpy, to_torch
from harness.program.samples._labels import free_labels
from harness.program.samples._sample import Sample, leaves, mapped

_Item = TypeVar("_Item")
_HINT = (
    "Give batches of (inputs, labels) or of inputs alone, as a DataLoader does. The first "
    "dimension of every tensor counts the samples."
)
LABEL_KEYS = ("label", "labels", "target", "targets", "y")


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
    """Made by `read_batches`. Each sample is a batch of one."""

    def __init__(
        self, length: int, read: Callable[[int], tuple[Sample, Any]], *, labelled: bool
    ) -> None:
        super().__init__(length, lambda number: read(number)[0])
        self._read = read
        self.labels = LazySequence(length, lambda number: read(number)[1]) if labelled else None

    def spread(self, most: int) -> StoredSamples:
        """At most so many, evenly from first to last, since data is often sorted by class."""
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
        """The last batch is filled up from the first samples."""

        def read(number: int) -> tuple[Sample, Any]:
            samples = [self[(number * rows + row) % len(self)] for row in range(rows)]
            columns = zip(*map(leaves, samples), strict=True)
            joined = (np.concatenate(column) for column in columns if is_tensor(column[0]))
            return mapped(samples[0], lambda x: next(joined) if is_tensor(x) else x), None

        return StoredSamples(-(-len(self) // rows), read, labelled=False)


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


def read_batches(batches: Any, model: Any = None) -> StoredSamples:
    """The last item of a batch is its labels, unless `model` needs all of them as inputs."""
    if isinstance(batches, StoredSamples):
        return batches
    if _is_from_torch(batches, "Dataset") and not _is_from_torch(batches, "IterableDataset"):
        batches = sys.modules["torch.utils.data"].DataLoader(batches, batch_size=32)
    is_one_batch = is_tensor(batches) or isinstance(batches, tuple | Mapping)
    if isinstance(batches, tuple) and batches and all(_is_pair(each) for each in batches):
        is_one_batch = False
    if not isinstance(batches, Iterable) or isinstance(batches, str | bytes):
        raise ModelFailure(f"The data is a {type(batches).__name__}.", hint=_HINT)
    listed = [batches] if is_one_batch else batches
    spool, labelled, parameters = _Spool(), set[bool](), parameters_of(model)
    # For each batch, its size and its labels. Plain tensors are not held, since they are spooled.
    as_given: list[tuple[int, Any]] = []
    all_have_rows, shapes_of_lists = True, set[tuple[int, ...]]()
    with step("read", "samples", quiet=True) as advance:
        total = _length(listed)
        for number, batch in enumerate(listed):
            inputs, labels = _inputs_and_labels(batch, parameters, True in labelled)
            labelled.add(labels is not None)
            if len(labelled) > 1:
                raise ModelFailure(f"Of batches 0 and {number}, only one has labels.", hint=_HINT)
            samples = _samples_in(inputs, number)
            rows = [None] * len(samples) if labels is None else _label_rows(labels, len(samples))
            all_have_rows &= rows is not None
            if rows and isinstance(labels, list | tuple):
                shapes_of_lists.add(getattr(rows[0], "shape", ()))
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


def parameters_of(model: Any) -> Mapping[str, bool]:
    """Those of the model's forward, each with whether a positional argument must fill it."""
    if hasattr(model, "range_constraints"):
        with quiet():
            model = model.module(check_guards=False)
    if callable(forward := getattr(model, "forward", None)):
        return {
            each.name: each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
            for each in inspect.signature(forward).parameters.values()
        }
    signature = model._signature(None) if hasattr(model, "_signature") else None
    if signature is None:
        return {}
    named = [*signature.parameters, *map(str, range(len(signature.arguments)))]
    positional = dict.fromkeys(named[: len(signature.arguments)], True)
    return dict.fromkeys(signature.keywords, False) | positional


def _inputs_and_labels(
    batch: Any, parameters: Mapping[str, bool], labelled: bool
) -> tuple[Sample, Any]:
    """After a batch with labels, one may have fewer inputs: it leaves out what is fed back."""
    needed, labels, nested = 1 if labelled else max(1, sum(parameters.values())), None, False
    if isinstance(batch, Mapping):
        key = next((key for key in LABEL_KEYS if key in batch and key not in parameters), None)
        labels, batch = batch.get(key), {k: value for k, value in batch.items() if k != key}
        if len(batch) == 1 and key:
            batch = next(iter(batch.values()))
    elif isinstance(batch, tuple | list) and not isinstance(batch, Sample):
        nested = len(batch) == 2 and isinstance(batch[0], tuple | list | Mapping)
        if len(batch) > needed or nested:
            *batch, labels = batch
        if len(batch) == 1:
            batch = batch[0]
    if isinstance(batch, Sample):
        return batch, labels
    if isinstance(batch, Mapping) and batch.keys() <= parameters.keys():
        return Sample(**batch), labels
    if isinstance(batch, tuple | list) and not (nested and len(parameters) == 1 < len(batch)):
        return Sample(*batch), labels
    return Sample(batch), labels


def _samples_in(inputs: Sample, number: int) -> list[Sample]:
    """Inputs of which one has a single row are one sample: another may be state, [layers, 1, n]."""
    sizes = {len(x) if x.ndim else None for x in leaves(inputs) if is_tensor(x)}
    if 1 in sizes:
        return [_rows(inputs, ...)]
    if len(sizes) != 1 or (rows := sizes.pop()) is None:
        found = [
            str(tuple(value.shape)) if is_tensor(value) else type(value).__name__
            for value in leaves(inputs)
        ]
        raise ModelFailure(f"Batch {number} holds {', '.join(found) or 'nothing'}.", hint=_HINT)
    return [_rows(inputs, slice(row, row + 1)) for row in range(rows)]


def _label_rows(labels: Any, rows: int) -> list[Any] | None:
    """None unless the labels are made of tensors with a row for each sample."""
    if isinstance(labels, list | tuple) and not any(map(is_tensor, leaves(labels))):
        with suppress(ValueError):  # Lists of several lengths.
            labels = np.asarray(labels)
    parts = leaves(labels)
    if not parts or not all(
        is_tensor(x) and x.ndim and len(x) == rows and str(x.dtype) != "object" for x in parts
    ):
        return None
    return [_rows(labels, slice(row, row + 1)) for row in range(rows)]


def _rows(value: Any, rows: Any) -> Any:
    return mapped(value, lambda x: to_numpy(x[rows]) if is_tensor(x) else x)
