"""How a method's arguments are nested and named, so that a sample binds as PyTorch binds it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from harness.errors import ModelFailure
from harness.program.pte import Buffer
from harness.program.samples._sample import NamedArrays, keywords_of, leaves

Nesting: TypeAlias = "list[Nesting] | dict[str, Nesting] | None"
"""The shape of a value: None for a tensor or a number."""


@dataclass(frozen=True)
class Signature:
    arguments: list[Nesting] = field(default_factory=list)
    """Those that the example gave by position."""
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
    """With `fields`, a named tuple counts as a dict."""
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
    """From PyTorch's serialized TreeSpec."""
    if tree["type"] is None:
        return None
    children = list(map(_read_nesting, tree["children_spec"]))
    if tree["type"] in ("builtins.dict", "collections.OrderedDict"):
        return dict(zip(map(str, json.loads(tree["context"])), children, strict=True))
    return children
