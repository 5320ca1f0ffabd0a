"""A folder of entries keyed by content: bounded, safe between processes, and self-healing."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import BenchFault

_DEFAULT_LIMIT_MB = 2048
_MANIFEST = "manifest.json"
_FORMAT = 1
# Entries used this recently may be open in another process: they go only if they must.
_IN_USE_SECONDS = 60


def cache_root() -> Path:
    named = os.environ.get("ET_HIL_CACHE_DIR")
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "et-hil"
    return Path(named or default).expanduser().absolute()


def cache_folder(*parts: str) -> Path:
    folder = cache_root().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BenchFault(
            f"The cache folder {folder} cannot be created: {error.strerror}.",
            hint="Set ET_HIL_CACHE_DIR to a folder you can write to.",
        ) from error
    return folder


@contextmanager
def exclusive(path: Path, *, seconds: float = 1800) -> Iterator[None]:
    """Hold a lock on `path` that the operating system releases if this process dies."""
    deadline = time.monotonic() + seconds
    with path.open("a") as file:
        while not try_lock(file.fileno()):
            if time.monotonic() > deadline:
                raise BenchFault(
                    f"Another process has held {path} for over {seconds:g} s.",
                    hint=f"Find it with `fuser {path}` and end it.",
                )
            time.sleep(0.02)
        yield


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` so that a reader, or a kill, sees the old content or the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Cache:
    """Entries are folders of files. One that fails its checksums counts as absent."""

    def __init__(self, name: str) -> None:
        self.folder = cache_folder(name)
        self._limit = _limit_in_bytes()

    def path(self, key: str) -> Path:
        return self.folder / key

    def get(self, key: str) -> dict[str, bytes] | None:
        entry = self.path(key)
        try:
            manifest = json.loads((entry / _MANIFEST).read_bytes())
            files = {name: (entry / name).read_bytes() for name in manifest["files"]}
            if manifest != _manifest(key, files):
                return None
            os.utime(entry)
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return files

    def put(self, key: str, files: Mapping[str, bytes]) -> None:
        # Staging happens under the lock, so a staging folder found here is a killed writer's.
        with exclusive(self.folder / ".lock"):
            for abandoned in self.folder.glob(".staging-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            staging = Path(tempfile.mkdtemp(prefix=".staging-", dir=self.folder))
            try:
                for name, content in files.items():
                    (staging / name).write_bytes(content)
                (staging / _MANIFEST).write_text(json.dumps(_manifest(key, files)))
                _remove(self.path(key))
                staging.rename(self.path(key))
            except OSError as error:
                raise BenchFault(
                    f"The cache in {self.folder} cannot be written: {error.strerror}.",
                    hint="Free some disk space, or set ET_HIL_CACHE_DIR to another folder.",
                ) from error
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            self._account(sum(map(len, files.values())))

    @contextmanager
    def producing(self, key: str) -> Iterator[None]:
        """Hold while making an entry, so that two processes do not both make it."""
        with exclusive(self.folder / f".producing-{key[:2]}"):
            yield

    def _account(self, added: int) -> None:
        """Keep a running total, so that the folder is only walked when it may be too large."""
        ledger = self.folder / ".size"
        try:
            total = int(ledger.read_text()) + added
        except (OSError, ValueError):
            total = self._limit + 1
        ledger.write_text(str(self._evict() if total > self._limit else total))

    def _evict(self) -> int:
        entries = []
        for entry in self.folder.glob("[!.]*"):
            with suppress(OSError):
                size = sum(file.stat().st_size for file in entry.iterdir())
                entries.append((entry.stat().st_mtime, size, entry))
        total = sum(size for _, size, _ in entries)
        for used, size, entry in sorted(entries)[:-1]:
            may_be_open = time.time() - used < _IN_USE_SECONDS
            if total <= (self._limit if may_be_open else 0.8 * self._limit):
                break
            _remove(entry)
            total -= size
        return total


def _remove(entry: Path) -> None:
    if entry.is_dir():
        shutil.rmtree(entry, ignore_errors=True)
    else:
        entry.unlink(missing_ok=True)


def _manifest(key: str, files: Mapping[str, bytes]) -> dict[str, object]:
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return {"format": _FORMAT, "key": key, "files": checksums}


def _limit_in_bytes() -> int:
    text = os.environ.get("ET_HIL_CACHE_MB") or str(_DEFAULT_LIMIT_MB)
    if not text.strip().isdecimal():
        raise BenchFault(
            f"ET_HIL_CACHE_MB is {text!r}.", hint="Set it to a whole number of megabytes."
        )
    return int(text) * 1_000_000
