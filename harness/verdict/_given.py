"""Expected outputs and labels, in whichever form a user has them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.errors import ModelFailure
from harness.program import to_numpy, value_names
from harness.verdict._accuracy import are_class_numbers
from harness.verdict._judge import Results

if TYPE_CHECKING:
    from harness.program import Array


def as_results(expected: Any, names: Sequence[Sequence[str]]) -> Results:
    """A list has an entry for each sample; anything else is what the model returns for one.

    `names` are those of each sample's outputs.
    """
    samples = len(names)
    listed = isinstance(expected, list) and (samples > 1 or len(expected) == 1)
    entries = expected if listed else [expected]
    if len(entries) != samples:
        raise ModelFailure(
            f"expected= has the outputs of {len(entries)} samples, and there are {samples}.",
            hint="Give a list with one entry for each sample: a tensor, or a tuple of tensors.",
        )
    return [_by_name(entry, own) for entry, own in zip(entries, names, strict=True)]


def _by_name(entry: Any, names: Sequence[str]) -> tuple[Array, ...]:
    """Where the outputs have keys and so has `entry`, its own order does not matter."""
    arrays, keys = tuple(_arrays(entry, "expected")), value_names(entry)
    if len(keys) != len(arrays) or set(keys).isdisjoint(names):
        return arrays
    given = {
        key or f"output{n}": array for n, (key, array) in enumerate(zip(keys, arrays, strict=True))
    }
    if given.keys() != set(names):
        raise ModelFailure(
            f"expected= has {', '.join(given)}, and the model returns {', '.join(names)}.",
            hint="Give every output, under the model's own keys.",
        )
    return tuple(given[name] for name in names)


def as_labels(labels: Any) -> Array:
    whole = _stacked(labels)
    if not are_class_numbers(whole):
        raise ModelFailure(
            f"labels= holds {whole.size} values of dtype {whole.dtype}.",
            hint="Give one whole class number for each prediction.",
        )
    return whole


def _stacked(labels: Any) -> Array:
    """Their shape tells which dimension has the classes, so it is kept where they have one."""
    if not isinstance(labels, Mapping | list | tuple | range):
        return next(_arrays(labels, "labels"))
    parts = list(map(_stacked, labels.values() if isinstance(labels, Mapping) else labels))
    if len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate([part.ravel() for part in parts]) if parts else np.zeros(0)


def _arrays(value: Any, keyword: str) -> Iterator[Array]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | range):
        for item in value:
            yield from _arrays(item, keyword)
        return
    array = np.empty(0, np.uint8) if value is None else to_numpy(value)
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        raise ModelFailure(
            f"{keyword}= holds a {type(value).__name__} that is not made of numbers.",
            hint="Give tensors, NumPy arrays or numbers.",
        )
    yield array
