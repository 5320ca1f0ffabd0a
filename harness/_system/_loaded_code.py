"""Tells whether code that is loaded has been patched in memory."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from operator import is_
from types import FunctionType, ModuleType
from typing import Any


class LoadedCode:
    """What the modules of some packages hold now, down through their classes and tables."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self._held: dict[int, tuple[Any, list[Any]]] = {}
        waiting = [x for name, x in list(sys.modules.items()) if name.split(".")[0] in packages]
        while waiting:
            if id(holder := waiting.pop()) not in self._held:
                parts = list(_parts(holder))
                self._held[id(holder)] = holder, parts
                waiting += filter(self._is_followed, parts)

    def is_unchanged(self) -> bool:
        return all(_are_same(list(_parts(holder)), parts) for holder, parts in self._held.values())

    def _is_followed(self, value: object) -> bool:
        if type(value) in (dict, list, set, tuple):
            return True
        owner: Any = value if type(value) is FunctionType or _is_class(value) else type(value)
        return str(owner.__module__).split(".")[0] in self._packages


def _is_class(value: object) -> bool:
    # Unlike isinstance, this asks nothing of the value, which may be a lazy proxy.
    return issubclass(type(value), type)


def _parts(holder: Any) -> Iterator[Any]:
    if type(holder) is dict:
        yield from (*holder, *holder.values())
    elif type(holder) in (list, set, tuple):
        yield from holder
    elif type(holder) is FunctionType:
        yield from (holder.__code__, holder.__defaults__, holder.__kwdefaults__)
    else:
        # An import adds a module to its package, and changes no code.
        members = list(getattr(holder, "__dict__", {}).items())
        yield from (x for name, x in members if type(x) is not ModuleType and name not in _NOISE)


def _are_same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(is_, now, before))


# Python keeps its own records under these names.
_NOISE = ("__builtins__", "__warningregistry__", "__slotnames__")
