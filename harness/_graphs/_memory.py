"""The compiler as it is in memory, which a monkeypatch makes differ from its files.

The harness notes what each of the compiler's modules holds when it first meets it. What it imports
itself is as the files say. What the user's code imported may have been changed already, so its
content is part of a cached program's key. A later change, or the user's own code in there, is a
patch.
"""

from __future__ import annotations

import gc
import hashlib
import re
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import partial
from operator import is_
from types import CellType, FunctionType, MappingProxyType, ModuleType
from typing import Any
from unittest.mock import NonCallableMock

from harness._system import collecting_later

_WATCHED = ("executorch", "torchao", "torch._decomp", "torch._refs", "harness.flows")
# What Python, or the compiler itself, writes to in ordinary use.
_NOT_WATCHED = {
    *("__builtins__", "__spec__", "__loader__", "__file__", "__cached__", "__path__", "__doc__"),
    *("__warningregistry__", "__slotnames__", "__annotations__", "__dataclass_fields__"),
    *("Pack", "memory_planning_pass", "PhiloxStateTracker", "_FLOWS"),
    *("aten_op_to_transform_op", "transform_op_to_aten_op", "enable_non_cpu_memory_planning"),
    # What a pass keeps of the last graph that it ran on.
    *("fake_tensor_mode", "tracer", "interpreter", "node_debug_str", "_initialized"),
    # ExecuTorch makes these anew in a forked process.
    *("_flatc_lock", "_flatc_exit_stack"),
    # Large, and no one's to patch.
    *("__abstractmethods__", "_edge_dialect_info", "SAMPLE_INPUT"),
}
_HOLDERS = (dict, list, set, tuple, frozenset, MappingProxyType, CellType, partial)
_WRAPPERS = (staticmethod, classmethod, property)
_PLAIN = (bool, int, float, str, bytes, type(None), Enum)
_INSTALLED = ("<", sysconfig.get_path("stdlib"), *site.getsitepackages())

_Members = list[tuple[Any, Any]]


@dataclass(frozen=True)
class CompilerMemory:
    digest: str
    """Of what the user's code imported."""
    patch: str
    """The name of something that is patched now, or empty."""
    was_patched: bool


@dataclass
class _Note:
    name: str
    holder: Any
    members: _Members

    def first_change(self) -> str:
        now = _members(self.holder)
        if _same([value for _, value in now], [value for _, value in self.members]):
            return ""
        before = {_text(key): value for key, value in self.members}
        keys = (key for key, value in now if before.get(_text(key), before) is not value)
        return f"{self.name}.{_text(next(keys, '')).strip(chr(39))}".rstrip(".")


class _Watch:
    def __init__(self) -> None:
        self.state = CompilerMemory("", "", was_patched=False)
        self.is_working = False
        self._notes: dict[int, _Note] = {}
        self._users: dict[str, str] = {}
        self._patched: list[_Note] = []
        self._foreign = ""
        self._modules = 0
        self._stores: list[Any] = []
        self._contents: list[Any] = []

    @collecting_later()
    def look(self, *, after_user: bool) -> None:
        modules = list(sys.modules.items()) if len(sys.modules) != self._modules else []
        new = [
            (n, m) for n, m in modules if m and n.startswith(_WATCHED) and id(m) not in self._notes
        ]
        self._modules = len(sys.modules)
        if not new and _same(gc.get_referents(*self._stores), self._contents):
            return
        changed = [note for note in self._notes.values() if note.first_change()]
        if after_user and not new:
            self._patched = changed
        else:  # An import adds to other modules' tables, as may our own work.
            changed = [note for note in changed if all(note is not p for p in self._patched)]
            for note in changed:
                note.members = _members(note.holder)
            changed += self._add([*new, *(each for note in changed for each in _named(note))])
            self._stores = [_store(note.holder) for note in self._notes.values()]
            if after_user:
                self._describe(changed)
        self._contents = gc.get_referents(*self._stores)
        patch = next(filter(None, (note.first_change() for note in self._patched)), self._foreign)
        digest = hashlib.sha256(repr(sorted(self._users.items())).encode()).hexdigest()
        self.state = CompilerMemory(digest, patch, self.state.was_patched or bool(patch))

    def _add(self, found: Iterable[tuple[str, Any]]) -> list[_Note]:
        waiting, added = deque(found), []
        while waiting:
            name, holder = waiting.popleft()
            if id(holder) not in self._notes and _is_watched(holder):
                added.append(note := _Note(name, holder, _members(holder)))
                self._notes[id(holder)] = note
                waiting += _named(note)
        return added

    def _describe(self, notes: Iterable[_Note]) -> None:
        for note in notes:
            texts = []
            for key, value in note.members:
                inner = self._notes.get(id(value))
                texts.append(f"{_text(key)}={_text(value)} {inner.name if inner else ''}")
                if _is_foreign(value) and not self._foreign:
                    self._foreign = f"{note.name}.{_text(key).strip(chr(39))}"
            self._users[note.name] = hashlib.sha256(repr(sorted(texts)).encode()).hexdigest()


_watch = _Watch()


def compiler_memory() -> CompilerMemory:
    if not _watch.is_working:
        _watch.look(after_user=True)
    return _watch.state


@contextmanager
def own_work(*, runs_users_code: bool = False) -> Iterator[None]:
    """What is imported or changed in here is no patch, unless a user's code may have done it and
    it is still there at the end.
    """
    if _watch.is_working:
        yield
        return
    _watch.look(after_user=True)
    _watch.is_working = True
    try:
        yield
    finally:
        _watch.is_working = False
        _watch.look(after_user=runs_users_code)


def _same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(is_, now, before))


def _is_watched(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return any(map(_is_watched, value))
    if issubclass(kind, (*_HOLDERS, *_WRAPPERS, ModuleType)):
        return True
    if _is_operator(value):
        return False
    owner = value if issubclass(kind, type | FunctionType) else kind
    return str(owner.__module__).startswith(_WATCHED) and kind.__dictoffset__ != 0


def _store(holder: Any) -> Any:
    """The object that refers to a holder's members itself."""
    if isinstance(holder, (*_HOLDERS, *_WRAPPERS, FunctionType)):
        return gc.get_referents(holder)[0] if type(holder) is MappingProxyType else holder
    return _store(vars(holder))


def _members(holder: Any) -> _Members:
    store = _store(holder)
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(store, FunctionType):
        parts = ("__code__", "__defaults__", "__kwdefaults__", "__closure__")
        pairs = ((name, getattr(store, name)) for name in parts)
    elif isinstance(store, dict):
        pairs = dict.items(store)
    elif _is_unordered(store):
        pairs = sorted(((_text(each), each) for each in store), key=lambda pair: pair[0])
    else:
        pairs = enumerate(store if isinstance(store, list | tuple) else gc.get_referents(store))
    return [
        (key, value)
        for key, value in pairs
        if not isinstance(value, ModuleType) and not (type(key) is str and _is_volatile(key, value))
    ]


def _is_unordered(store: Any) -> bool:
    """Names and operators are often listed from a set, whose order differs in each process."""
    if not isinstance(store, list | tuple):
        return isinstance(store, set | frozenset)
    return not any(
        isinstance(each, int | float) or (_is_watched(each) and not _is_unordered(each))
        for each in store
    )


def _is_operator(value: Any) -> bool:
    return "OpOverload" in type(value).__name__


def _is_volatile(name: str, value: Any) -> bool:
    return name in _NOT_WATCHED or ("cache" in name.lower() and not callable(value))


def _named(note: _Note) -> Iterator[tuple[str, Any]]:
    for key, value in note.members:
        if not isinstance(value, _PLAIN):
            yield f"{note.name}.{key if type(key) is str else _text(key)}", value


def _text(value: Any) -> str:
    """The same in every process."""
    kind = type(value)
    if issubclass(kind, _PLAIN) or kind.__module__ in ("torch", "numpy", "torch._ops"):
        return re.sub(r"0x[0-9a-f]{8,}", "", repr(value))
    if kind is tuple:
        texts = list(map(_text, value))
        return f"({', '.join(sorted(texts) if _is_unordered(value) else texts)})"
    if code := getattr(value, "co_code", None) if kind.__name__ == "code" else None:
        return f"{code.hex()} {value.co_names} {_text(value.co_consts)}"
    owner = value if issubclass(kind, type | FunctionType) else kind
    return f"{owner.__module__}.{owner.__qualname__} {getattr(value, '__name__', '')}"


def _is_foreign(value: Any) -> bool:
    """Whether it is code that is in no installed package, and so could do anything."""
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
    file = getattr(sys.modules.get(str(module)), "__file__", None) or "<"
    is_known = str(module).startswith((*_WATCHED, "torch", "harness.")) or file.startswith(
        _INSTALLED
    )
    return isinstance(value, NonCallableMock) or module == "__main__" or not is_known
