"""A folder of entries keyed by content: bounded, safe between processes, and self-healing.

A cache only saves time. What cannot be written to it goes to a folder that lasts as long as this
process, and what it already holds is still read.
"""

from __future__ import annotations

import atexit
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from harness.errors import BenchFault

_DEFAULT_LIMIT_MB = 2048
_MANIFEST = "manifest.json"
_FORMAT = 1
# Entries used this recently may be open in another process: they go only if they must.
_IN_USE_SECONDS = 60
# Enough for a firmware build, or an emulator's flash.
_WORKING_ROOM_BYTES = 128 << 20
# For each entry that the cache could not take, where this process keeps it.
_spilled: dict[Path, Path] = {}


def cache_root() -> Path:
    named = os.environ.get("ET_HIL_CACHE_DIR")
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "et-hil"
    return Path(named or default).expanduser().absolute()


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().casefold() not in ("", "0", "false", "no", "off")


def is_bypassed() -> bool:
    """Whether ET_HIL_NO_CACHE asks for everything to be made afresh."""
    return is_switched_on("ET_HIL_NO_CACHE")


def cache_folder(*parts: str) -> Path:
    """A folder to work in: the cache's own if it can be written, or else a temporary one."""
    shared = cache_root().joinpath(*parts)
    if not is_bypassed() and _has_room(shared):
        return shared
    try:
        folder = _temporary_root(os.getpid(), cache_root()).joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BenchFault(
            f"Neither {shared} nor a temporary folder can be written: {error.strerror}.",
            hint="Free some disk space, or set ET_HIL_CACHE_DIR to a folder you can write to.",
        ) from error
    return folder


def _has_room(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\0")
        return shutil.disk_usage(folder).free >= _WORKING_ROOM_BYTES
    except OSError:
        return False


@cache
def _temporary_root(process: int, _instead_of: Path) -> Path:
    root = Path(tempfile.mkdtemp(prefix="et-hil-cache-"))

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # A forked child inherits this handler.
            shutil.rmtree(root, ignore_errors=True)

    return root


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
        self.folder = cache_root() / name
        self._limit = _limit_in_bytes()
        self._places: dict[str, Path] = {}

    def path(self, key: str) -> Path:
        """The folder where the entry was last found or put."""
        return self._places.get(key, self.folder / key)

    def get(self, key: str) -> dict[str, bytes] | None:
        if is_bypassed():
            return None
        spilled = _spilled.get(self.folder / key)
        for entry in filter(None, (spilled, self.folder / key)):
            if (files := _read(entry, key)) is not None:
                self._places[key] = entry
                return files
        return None

    def put(self, key: str, files: Mapping[str, bytes], *, for_later_runs: bool = True) -> bool:
        """Whether the entry could be written, to the cache or else to a temporary folder."""
        if for_later_runs and not is_bypassed():
            with suppress(OSError):
                self._write(self.folder, key, files)
                _spilled.pop(self.folder / key, None)
                return True
        with suppress(OSError):
            self._write(_temporary_root(os.getpid(), cache_root()) / self.folder.name, key, files)
            if not is_bypassed():
                _spilled[self.folder / key] = self._places[key]
            return True
        return False

    def remove(self, key: str) -> None:
        with suppress(OSError):
            _remove(self.path(key))

    @contextmanager
    def producing(self, key: str) -> Iterator[None]:
        """Hold while making an entry, so that two processes do not both make it."""
        with ExitStack() as held:
            if not is_bypassed():
                with suppress(OSError):
                    self.folder.mkdir(parents=True, exist_ok=True)
                    held.enter_context(exclusive(self.folder / f".producing-{key[:2]}"))
            yield

    def _write(self, folder: Path, key: str, files: Mapping[str, bytes]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # Staging happens under the lock, so a staging folder found here is a killed writer's.
        with exclusive(folder / ".lock"):
            for abandoned in folder.glob(".staging-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            staging = Path(tempfile.mkdtemp(prefix=".staging-", dir=folder))
            try:
                for name, content in files.items():
                    (staging / name).write_bytes(content)
                (staging / _MANIFEST).write_text(json.dumps(_manifest(key, files)))
                staging.chmod(folder.stat().st_mode)  # Others may share the cache, if only to read.
                _remove(folder / key)
                self._places[key] = staging.rename(folder / key)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            self._account(folder, sum(map(len, files.values())))

    def _account(self, folder: Path, added: int) -> None:
        """Keep a running total, so that the folder is only walked when it may be too large."""
        ledger = folder / ".size"
        try:
            total = int(ledger.read_text()) + added
        except (OSError, ValueError):
            total = self._limit + 1
        ledger.write_text(str(self._evict(folder) if total > self._limit else total))

    def _evict(self, folder: Path) -> int:
        entries = []
        for entry in folder.glob("[!.]*"):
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


def _read(entry: Path, key: str) -> dict[str, bytes] | None:
    try:
        manifest = json.loads((entry / _MANIFEST).read_bytes())
        files = {name: (entry / name).read_bytes() for name in manifest["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        return None
    with suppress(OSError):
        os.utime(entry)
    return files if manifest == _manifest(key, files) else None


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
