"""Versioned JSON formats, and the way from their plain data to dataclasses.

A format is declared once, with one upgrade for each version before today's. A document is upgraded
as it is read, so the code behind the reader knows only today's version.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, get_type_hints

if TYPE_CHECKING:
    from cattrs import Converter

Document: TypeAlias = dict[str, Any]
_T = TypeVar("_T")


def unchanged(document: Document) -> Document:
    """The upgrade to a version that only added keys which have defaults."""
    return document


@dataclass(frozen=True)
class JsonFormat:
    """A kind of JSON document that carries its version."""

    name: str = ""
    """The value of its `format` key. It is empty for a format that has no such key."""
    upgrades: tuple[Callable[[Document], Document], ...] = ()
    """The first takes a document from version 1 to version 2, the second from 2 to 3, and so on."""
    version_key: str = "version"

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1

    def stamped(self, content: Document) -> Document:
        """Returns the content with the format's name and today's version before it."""
        name = {"format": self.name} if self.name else {}
        return {**name, self.version_key: self.version, **content}

    def read(self, text: str | bytes) -> Document:
        """Returns the content of a document, upgraded to today's version and without its stamp.

        Raises ValueError, with a clause that says why the text is not of this format.
        """
        document: Document = json.loads(text)
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
        if self.name and document.pop("format", None) != self.name:
            raise ValueError(f"its format is not {self.name!r}")
        version = document.pop(self.version_key, None)
        if type(version) is not int or version < 1:
            raise ValueError(f"its version is {version!r}, which no release writes")
        if version > self.version:
            raise ValueError(
                f"a later release wrote it: it has version {version}, "
                f"and this release reads up to version {self.version}"
            )
        for upgrade in self.upgrades[version - 1 :]:
            document = upgrade(document)
        return document


def structure(plain: object, kind: type[_T]) -> _T:
    """Builds a dataclass, or any other annotated type, from what JSON gave.

    Unknown keys are ignored. A missing key raises KeyError, and a wrong value raises TypeError or
    ValueError. The annotations must name only what their module imports at run time.
    """
    return _converter().structure(plain, kind)


@cache
def _converter() -> Converter:
    from cattrs import Converter  # The import is slow, and most commands never need it.

    converter = Converter(detailed_validation=False)
    # By default cattrs converts, so it would take null for the text "None".
    for kind in (str, int, bool):
        converter.register_structure_hook(kind, _exactly)
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook(bool | int | float | str | None, lambda value, _: value)
    converter.register_structure_hook_factory(_is_named_tuple, _named_tuple_reader)
    return converter


def _is_named_tuple(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def _named_tuple_reader(kind: Any) -> Callable[[list[object], type], object]:
    """Unlike the reader that cattrs has, this one lets fields with defaults be left out."""
    hints = list(get_type_hints(kind).values())
    return lambda items, _: kind(*map(structure, items, hints))


def _exactly(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value


def _number(value: object, _kind: type) -> float:
    if value is None:  # JSON has no NaN, so it is stored as null.
        return math.nan
    if not isinstance(value, int | float):
        raise TypeError(f"{value!r} is not a number")
    return value
