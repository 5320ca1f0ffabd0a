"""The one rule for files that commands write: none replaces or deletes a file of the user's.

A file is the harness's own while it has the content that the harness gave it. A hidden ledger in
the folder holds the checksums, so the rule still holds after the folder is moved or committed.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from harness._system._cache import write_atomically
from harness.errors import BenchFault

LEDGER = ".et-hil-written.json"
_MOST_NAMED = 5


class OutFolder:
    """A folder that a command writes to. Names are relative to it, and may have slashes.

    A file of the user's that is in the way stops the command before it writes anything. With
    `set_aside`, that file is renamed to NAME.orig instead.
    """

    def __init__(self, path: str | os.PathLike[str], *, set_aside: bool = False) -> None:
        self.path = Path(path).expanduser()
        self._set_aside = set_aside

    def own(self) -> list[str]:
        """The files that the harness wrote here, and that nobody has edited since."""
        ledger = self._ledger()
        return [name for name in ledger if self._checksum(name) in ledger[name]]

    def users(self, names: Iterable[str]) -> list[str]:
        """The `names` under which the folder holds something of the user's."""
        ledger = self._ledger()
        taken = (name for name in names if os.path.lexists(self.path / name))
        return [name for name in taken if self._checksum(name) not in ledger.get(name, ())]

    def require_free(self, names: Iterable[str], hint: str = "") -> None:
        """Call it before long work, so that a refusal comes at once."""
        if self._set_aside or not (taken := self.users(names)):
            return
        more = f" and {len(taken) - _MOST_NAMED} more" if len(taken) > _MOST_NAMED else ""
        raise BenchFault(
            f"{self.path} has {', '.join(taken[:_MOST_NAMED])}{more}, which et-hil did not write "
            "or which changed since. Nothing was replaced.",
            hint=hint or "Give another --out, or move those files away.",
        )

    def write(
        self, files: Mapping[str, bytes], *, remove: Iterable[str] = (), hint: str = ""
    ) -> list[Path]:
        """Writes `files`, and deletes those in `remove` that are the harness's own.

        Returns the new paths of the user's files that were set aside.
        """
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with _locked(self.path):
                changed = [name for name in files if self._checksum(name) != checksums[name]]
                self.require_free(changed, hint)
                moved = [_rename_aside(self.path / name) for name in self.users(changed)]
                ledger = self._ledger()
                for name in set(remove) - files.keys():
                    if self._checksum(name) in ledger.pop(name, ()):
                        self._delete(name)
                # The old checksum stays too, in case this process is killed before it writes.
                for name, checksum in checksums.items():
                    ledger[name] = sorted({checksum, self._checksum(name) or checksum})
                text = json.dumps(ledger, indent=1, sort_keys=True)
                write_atomically(self.path / LEDGER, f"{text}\n".encode())
                for name in changed:
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(self.path / name, files[name])
        except OSError as error:
            raise BenchFault(
                f"{self.path} cannot be written: {error.strerror}.",
                hint="Free some disk space, or choose a folder that you can write to.",
            ) from error
        return moved

    def _delete(self, name: str) -> None:
        (self.path / name).unlink()
        with suppress(OSError):  # A folder goes only if it is now empty.
            for parent in Path(name).parents[:-1]:
                (self.path / parent).rmdir()

    def _checksum(self, name: str) -> str | None:
        """The checksum of a plain file inside the folder, and None for anything else."""
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            return None
        if not path.resolve().is_relative_to(self.path.resolve()):
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _ledger(self) -> dict[str, list[str]]:
        """The checksums of what was written. Without a sound ledger, every file is the user's."""
        try:
            stored = json.loads((self.path / LEDGER).read_bytes())
            return {name: list(map(str, checksums)) for name, checksums in stored.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}


def write_out(path: Path, content: bytes, *, set_aside: bool = False) -> None:
    """One file, by the rule of `OutFolder`."""
    OutFolder(path.parent, set_aside=set_aside).write({path.name: content})


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _rename_aside(path: Path) -> Path:
    names = (f"{path.name}.orig{number or ''}" for number in count())
    return path.rename(next(p for p in map(path.with_name, names) if not os.path.lexists(p)))
