"""Keeps slow imports cheap: they come late, quietly, and without the garbage collector."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_STDERR = 2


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


@contextmanager
def collecting_later() -> Iterator[None]:
    """Pauses the garbage collector, for work that makes very many objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_large(module: str) -> None:
    """Imports a package such as torch, whose millions of objects live as long as the process.

    The garbage collector is told to skip all that exists by then. It would otherwise walk through
    it again and again, while a model is lowered and when the process ends.
    """
    if module not in sys.modules:
        with collecting_later():
            importlib.import_module(module)
            gc.freeze()


@contextmanager
def without_stderr() -> Iterator[None]:
    with os.fdopen(os.dup(_STDERR), "wb") as kept, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), _STDERR)
