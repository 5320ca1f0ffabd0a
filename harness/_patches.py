"""Notices that the compiler in memory is not the one in its files, as after a monkeypatch.

Each of its modules is noted as its import ends, and compared with that note when a cached program
is about to be used or stored.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from itertools import chain
from operator import is_
from types import ModuleType
from typing import Any

_WATCHED = ("executorch.", "torchao.quantization.pt2e", "harness.flows.")
# ExecuTorch patches these itself, when it first serializes.
_SELF_PATCHING = "serialize.generated"
# Python adds these to a class that is copied, and to a module that warns.
_BOOKKEEPING = ("__slotnames__", "__warningregistry__", "__annotations__")
# Filled as flows are registered, and as a partitioner keeps operators from being decomposed.
_REGISTRIES = ("_built_in", "_registered", "aten_op_to_transform_op", "transform_op_to_aten_op")
_CONTAINERS = (list, dict, set)


class _Note:
    """What a module, a class or one of their containers held."""

    def __init__(self, name: str, owner: Any) -> None:
        self.name, self.owner = name, owner
        members = {} if isinstance(owner, _CONTAINERS) else vars(owner)
        # A private name that starts as None is filled in on first use.
        lazy = (key for key, value in members.items() if value is None and key.startswith("_"))
        self._ignored = {*_BOOKKEEPING, *lazy}
        self.renew()

    def renew(self) -> None:
        self._everything, self._what_matters = self._content(), self._content(all_of_it=False)

    def holds(self) -> bool:
        if _same(self._content(), self._everything):
            return True
        if unchanged := _same(self._content(all_of_it=False), self._what_matters):
            self.renew()
        return unchanged

    def _content(self, *, all_of_it: bool = True) -> tuple[Any, ...]:
        if isinstance(self.owner, dict):
            return (*self.owner, *self.owner.values())
        if isinstance(self.owner, _CONTAINERS):
            return tuple(self.owner)
        if all_of_it:
            return tuple(vars(self.owner).values())
        return tuple(
            value
            for name, value in vars(self.owner).items()
            if name not in self._ignored and not isinstance(value, ModuleType)
        )


_namespaces: dict[str, _Note] = {}
_containers: dict[int, _Note] = {}
_imported_unwatched: list[str] = []
_importing: list[str] = []


def watch_imports() -> None:
    _imported_unwatched.extend(name for name in sys.modules if name.startswith(_WATCHED))
    sys.meta_path.insert(0, _Watcher())


def first_patch() -> str:
    """The name of something that has changed, or of a module that may have. Else empty."""
    notes = [*_namespaces.values(), *_containers.values()]
    return next(chain(_imported_unwatched, (note.name for note in notes if not note.holds())), "")


def _same(now: tuple[Any, ...], before: tuple[Any, ...]) -> bool:
    return len(now) == len(before) and all(map(is_, now, before))


def _note_module(module: ModuleType) -> None:
    owners: dict[str, Any] = {module.__name__: module}
    for name, value in vars(module).items():
        if isinstance(value, type) and value.__module__ == module.__name__:
            owners[f"{module.__name__}.{name}"] = value
    for name, owner in owners.items():
        _namespaces[name] = _Note(name, owner)
        for attribute, value in vars(owner).items():
            is_cache = "cache" in attribute.lower() or attribute in _REGISTRIES
            changes_anyway = attribute.startswith("__") or is_cache
            if type(value) in _CONTAINERS and id(value) not in _containers and not changes_anyway:
                _containers[id(value)] = _Note(f"{name}.{attribute}", value)


class _Watcher(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not name.startswith(_WATCHED) or _SELF_PATCHING in name:
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                # Whatever its loader: pytest and editable installs have their own.
                if spec.loader and (spec.origin or "").endswith(".py"):
                    spec.loader = _NotingLoader(spec.loader)
                return spec
        return None


class _NotingLoader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        # A module may add to another's registry as it is imported, and that is no patch.
        outermost = not _importing
        patched = {key for key, note in _containers.items() if outermost and not note.holds()}
        _importing.append(module.__name__)
        try:
            self._loader.exec_module(module)
            _note_module(module)
        finally:
            _importing.pop()
            for key in _containers.keys() - patched if outermost else ():
                _containers[key].renew()
