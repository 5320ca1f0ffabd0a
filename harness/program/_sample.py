"""The arguments of one call, in the shapes in which users pass them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from harness.errors import ModelFailure
from harness.program._tensors import is_tensor

_HINT = (
    "Pass one sample as a tuple, such as (x,), or as Sample(x, mask=mask). "
    "Pass several as a list of those."
)


class Sample(tuple[Any, ...]):
    """`Sample(x, mask=mask)` stands for `model(x, mask=mask)`. As a tuple it is `args`."""

    kwargs: Mapping[str, Any]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        sample = super().__new__(cls, args)
        sample.kwargs = kwargs
        return sample

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self.kwargs), self.args

    def __repr__(self) -> str:
        keywords = [f"{name}={value!r}" for name, value in self.kwargs.items()]
        return f"Sample({', '.join([*map(repr, self), *keywords])})"


class NamedArrays(tuple[Any, ...]):
    """Tensors from a file, in the order they were saved. A name is empty where there is none."""

    names: tuple[str, ...]

    def __new__(cls, arrays: Iterable[Any], names: Iterable[str] = ()) -> Self:
        named = super().__new__(cls, arrays)
        named.names = tuple(names) or ("",) * len(named)
        return named


def keywords_of(sample: tuple[Any, ...]) -> Mapping[str, Any]:
    return sample.kwargs if isinstance(sample, Sample) else {}


def as_samples(inputs: Any, model: Any = None) -> Sequence[tuple[Any, ...]]:
    """A tuple or a lone tensor is one sample. A list, or any iterable, of tuples is several.

    So is a DataLoader, in whose batches `model` tells the inputs from the labels.
    """
    from harness.program._batches import StoredSamples, is_data_loader, read_batches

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


def leaves(value: Any) -> list[Any]:
    """Nested tuples, lists and dicts, flattened in the order that torch.export uses."""
    if isinstance(value, Sample):
        value = [*value, value.kwargs]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]
