"""Exports whose modules take seconds to import."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any


def on_first_use(
    package: str, exported: Sequence[str], modules: Sequence[str]
) -> Callable[[str], Any]:
    """A package's `__getattr__`, which looks for an exported name in these modules of it."""

    def find(name: str) -> Any:
        for each in modules if name in exported else ():
            if hasattr(module := importlib.import_module(f"{package}.{each}"), name):
                return getattr(module, name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
