"""The arguments of one call: how users pass them, how they bind, and what a method takes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from harness.errors import ModelFailure
from harness.program.pte import (
    MAX_TENSOR_BYTES,
    Array,
    Buffer,
    Method,
    Quantization,
    ScalarSpec,
    TensorSpec,
    is_tensor,
    to_numpy,
)

Nesting: TypeAlias = "list[Nesting] | dict[str, Nesting] | None"
"""The shape of a value: None for a tensor or a number."""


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
    """A copy of `value` with `change` applied to each leaf, in the order of `leaves`."""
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


@dataclass(frozen=True)
class Signature:
    arguments: list[Nesting] = field(default_factory=list)
    """The nesting of each argument that the example gave by position."""
    keywords: dict[str, Nesting] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)
    """The names of the parameters that can be given by position, where they are known."""
    outputs: list[str] = field(default_factory=list)
    """The name of each value returned. Empty for one that has only a position."""

    @property
    def _slots(self) -> dict[str, Nesting]:
        return self._by_name(self.arguments) | self.keywords

    def _by_name(self, arguments: Sequence[Any]) -> dict[str, Any]:
        names = [*self.parameters, *map(str, range(len(self.parameters), len(arguments)))]
        return dict(zip(names, arguments, strict=False))

    @property
    def input_names(self) -> list[str]:
        """One for each input of the program, such as `x` or `parts.a`."""
        return list(paths(self._slots))

    def bind(self, sample: tuple[Any, ...], method: str) -> list[Any]:
        """The sample's tensors and numbers, in the order of the program's inputs."""
        if isinstance(sample, NamedArrays):
            named = by_name(sample, self.input_names, method)
            return list(sample if named is None else named.values())
        if not has_keys(sample):
            return leaves(sample)
        given, slots = self._by_name(sample), self._slots
        for name in given.keys() & keywords_of(sample).keys():
            raise ModelFailure(f"{method!r} was given {name} twice.", hint="Give it once.")
        return list(_matched(given | dict(keywords_of(sample)), slots, f"The method {method!r}"))


def by_name(arrays: NamedArrays, inputs: Sequence[str], method: str) -> dict[str, Any] | None:
    """A file's arrays in the order of `inputs`. None if no name is an input's: they go in order."""
    places = {name.rpartition(".")[2]: name for name in inputs if _is_unique(name, inputs)}
    places |= {name: name for name in inputs}
    named = {places.get(n, n): array for n, array in zip(arrays.names, arrays, strict=True)}
    if not any(name in inputs and not name.isdecimal() for name in named):
        return None
    if len(named) != len(arrays) or not named.keys() <= set(inputs):
        raise ModelFailure(
            f"The file holds {_listed(name or 'an unnamed array' for name in arrays.names)}, "
            f"and the method {method!r} takes {_listed(inputs)}.",
            hint="Save the arrays under those names, or under none to bind them in order.",
        )
    return {name: named[name] for name in inputs if name in named}


def _is_unique(name: str, names: Sequence[str]) -> bool:
    return [each.rpartition(".")[2] for each in names].count(name.rpartition(".")[2]) == 1


def has_keys(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(getattr(value, "kwargs", None)) or any(map(has_keys, value))
    return isinstance(value, Mapping)


def _matched(value: Any, nesting: Nesting, subject: str) -> Iterator[Any]:
    if isinstance(nesting, dict) and isinstance(value, Mapping):
        given = {str(key): item for key, item in value.items()}
        if given.keys() != nesting.keys():
            raise ModelFailure(
                f"{subject} takes {_listed(nesting)}, and was given {_listed(given)}.",
                hint="Give what the example had, or compile the model with a sample like this one.",
            )
        for key, inner in nesting.items():
            yield from _matched(given[key], inner, f"The input {key!r}")
    elif isinstance(nesting, list) and isinstance(value, tuple | list):
        if len(value) != len(nesting):
            raise ModelFailure(
                f"{subject} holds {len(value)} values, and the example {len(nesting)}.",
                hint="Nest the sample as the example was.",
            )
        for item, inner in zip(value, nesting, strict=True):
            yield from _matched(item, inner, subject)
    elif nesting is None and not isinstance(value, Mapping | tuple | list):
        yield value
    else:
        raise ModelFailure(
            f"{subject} is a {type(value).__name__}, which it was not in the example.",
            hint="Nest the sample as the example was.",
        )


def _listed(names: Any) -> str:
    return ", ".join(f"argument {n}" if n.isdecimal() else n for n in names) or "nothing"


def nesting_of(value: Any, *, fields: bool = False) -> Nesting:
    """How the leaves of `value` are nested. With `fields`, a named tuple counts as a dict."""
    names = getattr(value, "_fields", getattr(value, "__match_args__", None)) if fields else None
    if isinstance(value, tuple) and names:
        value = dict(zip(names, value, strict=False))
    if isinstance(value, Mapping):
        return {str(key): nesting_of(item, fields=fields) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [nesting_of(item, fields=fields) for item in value]
    return None


def paths(nesting: Nesting, prefix: str = "") -> Iterator[str]:
    if nesting is None:
        yield prefix
        return
    for key, inner in nesting.items() if isinstance(nesting, dict) else enumerate(nesting):
        yield from paths(inner, f"{prefix}.{key}" if prefix else str(key))


def output_names(nesting: Nesting) -> list[str]:
    return ["" if re.fullmatch(r"[\d.]*", path) else path for path in paths(nesting)]


def value_names(value: Any) -> list[str]:
    """The key or field of each leaf of a nested value. Empty for one that has only a position."""
    return output_names(nesting_of(value, fields=True))


def read_signatures(pte: bytes) -> dict[str, Signature]:
    """What a .pte itself keeps: nesting, keys and keywords, but no parameter's name."""
    found = {}
    for plan in Buffer(pte).root().tables(1):
        texts = plan.table(1)
        # A constant method has none, and a build of ExecuTorch may write another notation.
        with suppress(ValueError, LookupError, TypeError):
            match [_read_nesting(json.loads(texts.text(n))[1]) for n in (0, 1)] if texts else None:
                case [[list() as arguments, dict() as keywords], returned]:
                    found[plan.text(0)] = Signature(arguments, keywords, [], output_names(returned))
    return found


def _read_nesting(tree: Mapping[str, Any]) -> Nesting:
    """Reads a nesting from PyTorch's serialized TreeSpec."""
    if tree["type"] is None:
        return None
    children = list(map(_read_nesting, tree["children_spec"]))
    if tree["type"] in ("builtins.dict", "collections.OrderedDict"):
        return dict(zip(map(str, json.loads(tree["context"])), children, strict=True))
    return children


def prepare(
    method: Method, given: Sequence[Any], smallest: Sequence[Sequence[int] | None]
) -> tuple[Array | None, ...]:
    """`smallest` has the lower bounds of each input's shape, or is empty where none are known."""
    specs = [method.values[index] for index in method.inputs]
    if len(given) != len(specs):
        takes = ", ".join(str(s.value if isinstance(s, ScalarSpec) else s) for s in specs)
        raise ModelFailure(
            f"The method {method.name!r} takes {len(specs)} input(s) and was given {len(given)}.",
            hint=f"Pass a tuple of: {takes or 'nothing'}.",
        )
    prepared: list[Array | None] = []
    for position, (value, spec) in enumerate(zip(given, specs, strict=True)):
        subject = f"Input {position} of {method.name!r}"
        if isinstance(spec, TensorSpec):
            prepared.append(_tensor(subject, value, spec, smallest[position] if smallest else None))
        elif isinstance(spec, ScalarSpec):
            _require_scalar(subject, value, spec)
            prepared.append(None)
        else:
            raise ModelFailure(f"{subject} is a list.", hint="Export it with one input a tensor.")
    return tuple(prepared)


def quantize(array: Array, quantization: Quantization, dtype: str) -> Array:
    """Quantizes as PyTorch does: a float32 product with the inverse scale, rounded half to even."""
    steps = np.rint(array.astype(np.float32) * np.float32(1.0 / quantization.scale))
    return np.asarray(
        np.clip(steps + quantization.zero_point, quantization.minimum, quantization.maximum),
        dtype=dtype,
    )


def _require_scalar(subject: str, value: Any, spec: ScalarSpec) -> None:
    if is_tensor(value) and value.ndim == 0:
        value = value.item()
    if is_tensor(value) or value != spec.value:
        found = "a tensor" if is_tensor(value) else repr(value)
        raise ModelFailure(
            f"{subject} is {found}, but export fixed it to {spec.value!r}.",
            hint="Pass that value, or make it a tensor of no dimensions and compile again.",
        )


def _tensor(subject: str, value: Any, spec: TensorSpec, smallest: Sequence[int] | None) -> Array:
    if not is_tensor(value) and not isinstance(value, np.generic):
        raise ModelFailure(
            f"{subject} is a {type(value).__name__}, and the program takes a tensor, {spec}.",
            hint="Pass a torch.Tensor or a NumPy array.",
        )
    # The shape goes first: an expanded tensor can be far larger than the memory it takes.
    _require_shape(subject, tuple(value.shape), spec, smallest)
    if value.nbytes > MAX_TENSOR_BYTES:
        raise ModelFailure(
            f"{subject} has {value.nbytes:,} bytes; the limit is {MAX_TENSOR_BYTES:,}.",
            hint="Test the model at a smaller size.",
        )
    array = to_numpy(value)
    if array.dtype.name == spec.dtype:
        return array
    if spec.quantization and array.dtype.kind == "f":
        if np.isnan(array).any():
            raise ModelFailure(
                f"{subject} holds NaN, which {spec.dtype} cannot represent.",
                hint="Pass numbers, or compile without quantized_io.",
            )
        return quantize(array, spec.quantization, spec.dtype)
    raise ModelFailure(
        f"{subject} is {array.dtype.name}, and the program takes {spec.dtype}.",
        hint=f"Convert it to {spec.dtype}, or compile the model with inputs like this one.",
    )


def _require_shape(
    subject: str, shape: tuple[int, ...], spec: TensorSpec, smallest: Sequence[int] | None
) -> None:
    hint = "Pass that shape, or compile with dynamic_shapes that allow this one."
    if len(shape) != len(spec.shape):
        raise ModelFailure(
            f"{subject} has the shape {shape}, and the program takes {spec.shape}.", hint=hint
        )
    if smallest is None:
        smallest = [0] * len(shape) if spec.dynamic else spec.shape
    for axis, (size, low, high) in enumerate(zip(shape, smallest, spec.shape, strict=True)):
        if low <= size <= high:
            continue
        found = f"{subject} has the shape {shape}: dimension {axis} is {size}"
        if low == high:
            raise ModelFailure(f"{found}, and the program takes {high} ({spec}).", hint=hint)
        bound = f"upper bound of {high}" if size > high else f"lower bound of {low}"
        raise ModelFailure(
            f"{found}, past its {bound}.",
            hint="Keep within the bound, or widen the Dim in dynamic_shapes.",
        )
