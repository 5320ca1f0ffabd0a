"""The arguments of one call, in the shapes in which users pass them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self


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


def leaves(value: Any) -> list[Any]:
    """Nested tuples, lists and dicts, flattened in the order that torch.export uses."""
    if isinstance(value, Sample):
        value = [*value, value.kwargs]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """With each leaf changed, in the order of `leaves`."""
    if isinstance(value, Sample):
        return Sample(*mapped(value.args, change), **mapped(value.kwargs, change))
    if isinstance(value, Mapping):
        return {key: mapped(each, change) for key, each in value.items()}
    if isinstance(value, tuple | list):
        items = [mapped(each, change) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


def with_leaves(pattern: Sample, values: Iterable[Any]) -> Sample:
    rest = iter(values)
    sample: Sample = mapped(pattern, lambda _: next(rest))
    return sample
