"""Keeps out what a library's native code prints, which Python's logging cannot reach."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_STDERR = 2


@contextmanager
def without_stderr() -> Iterator[None]:
    with os.fdopen(os.dup(_STDERR), "wb") as kept, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), _STDERR)
