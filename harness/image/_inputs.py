"""Notices when a file that a build read has changed, whatever its modification time says."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def stamp(path: str) -> list[int]:
    """Returns a file's times, size and inode, or [] if it is missing.

    `cp -p` can set the modification time, so the time of change is included.
    """
    try:
        status = Path(path).stat()
    except OSError:
        return []
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def describe(paths: Iterable[str]) -> dict[str, Any]:
    return {path: [stamp(path), _content_hash(path)] for path in paths}


def have_same_content(described: Mapping[str, Any]) -> bool:
    """Whether no file has changed.

    A file is hashed only if its stamp differs, as all do when a cache is copied.
    """
    return all(
        stamp(path) == known_stamp or _content_hash(path) == known_hash
        for path, (known_stamp, known_hash) in described.items()
    )


def _content_hash(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return ""
