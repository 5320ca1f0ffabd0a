"""Tells whether code that is loaded has been patched in memory."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection
from functools import cache
from operator import is_
from types import FunctionType, ModuleType
from typing import Any

_RECORDS = "__builtins__|__warningregistry__|__slotnames__"


class LoadedCode:
    """What the modules of some packages hold now, down through their classes and tables.

    `caches` is a pattern for the names of what fills by itself as the code runs: variables, and
    the classes of objects. Those are left out.
    """

    def __init__(self, packages: Collection[str], caches: str = "") -> None:
        self._packages = packages
        self._is_cache = cache(re.compile(f"{_RECORDS}|{caches}").fullmatch)
        self._held: dict[int, tuple[Any, list[Any]]] = {}
        waiting = [x for name, x in list(sys.modules.items()) if name.split(".")[0] in packages]
        while waiting:
            if id(holder := waiting.pop()) not in self._held:
                parts = self._parts(holder)
                self._held[id(holder)] = holder, parts
                waiting += filter(self._is_followed, parts)

    def is_unchanged(self) -> bool:
        return all(_are_same(self._parts(holder), parts) for holder, parts in self._held.values())

    def _is_followed(self, value: Any) -> bool:
        # Unlike isinstance, type asks nothing of the value, which may be a lazy proxy.
        if (kind := type(value)) in (dict, list, set, tuple):
            return True
        owner = value if kind is FunctionType or issubclass(kind, type) else kind
        is_ours = str(owner.__module__).split(".")[0] in self._packages
        return is_ours and not self._is_cache(kind.__name__)

    def _parts(self, holder: Any) -> list[Any]:
        if type(holder) is dict:
            return [*holder, *holder.values()]
        if type(holder) in (list, set, tuple):
            return list(holder)
        if type(holder) is FunctionType:
            return [holder.__code__, holder.__defaults__, holder.__kwdefaults__]
        # An import adds a module to its package, and changes no code.
        members = list(getattr(holder, "__dict__", {}).items())
        return [x for name, x in members if type(x) is not ModuleType and not self._is_cache(name)]


def _are_same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(is_, now, before))
