"""What a search has found so far, kept in the repository's git folder so that it can go on."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness._system import JsonFormat, structure, try_lock, unchanged, write_atomically
from harness.errors import BenchFault
from harness.record import Entry, Result, entry_from_json, entry_to_json

# Version 1 has no `visited`, and its results no causes. Those of version 2 have no warnings.
_FORMAT = JsonFormat(upgrades=(unchanged, unchanged))
_FILE = "progress.json"


@dataclass
class Progress:
    request: list[str]
    """A search goes on only if it is asked the same again."""
    head: str = ""
    """Where the repository belongs. Empty while it is there."""
    unbuildable: list[str] = field(default_factory=list)
    runs: dict[str, list[list[str]]] = field(default_factory=dict)
    builds: int = 0
    visited: list[str] = field(default_factory=list)
    """The commits that the search checked out. Any other at HEAD is the user's."""

    def runs_of(self, commit: str) -> list[list[Result]]:
        return [[entry_from_json(each).result for each in run] for run in self.runs.get(commit, ())]

    def add(self, commit: str, results: Sequence[Result]) -> None:
        self.runs.setdefault(commit, []).append([entry_to_json(Entry(each)) for each in results])

    def save(self, folder: Path) -> None:
        write_atomically(folder / _FILE, json.dumps(_FORMAT.stamped(asdict(self))).encode())


@contextmanager
def kept_progress(folder: Path, request: list[str]) -> Iterator[Progress]:
    """That of the same request if it was left unfinished. One search at a time holds it."""
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        if not try_lock(lock.fileno()):
            raise BenchFault("Another `et-hil bisect` is at work here.", hint="Wait for its end.")
        progress = _read(folder / _FILE)
        if progress.request != request:
            progress = Progress(request, progress.head, visited=progress.visited)
        yield progress
        (folder / _FILE).unlink()


def _read(path: Path) -> Progress:
    if not path.exists():
        return Progress([])
    try:
        return structure(_FORMAT.read(path.read_bytes()), Progress)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BenchFault(
            f"The progress of an earlier search, {path}, cannot be read: {error}.",
            hint="Delete it, run `git bisect reset`, and check out your branch.",
        ) from error
