"""Samples, in whichever form a user has them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from harness.errors import ModelFailure
from harness.program.pte import is_tensor
from harness.program.samples._batches import StoredSamples, is_data_loader, read_batches

_HINT = (
    "Pass one sample as a tuple, such as (x,), or as Sample(x, mask=mask). "
    "Pass several as a list of those."
)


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
