"""One user for a board at a time, among all processes and accounts on this machine.

The locks are the operating system's, so they end with their process. Beside each is a turnstile,
which a waiting process holds. It tells the holder that the board is wanted, and keeps the holder
from taking it straight back.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

from harness._system import try_lock
from harness.errors import BenchFault

_FOR_EVERYONE = 0o666


def lock_folder() -> Path:
    # Not TMPDIR: jobs that share a board often each have their own.
    folder = Path(os.environ.get("ET_HIL_LOCK_DIR") or "/tmp/et-hil-locks").expanduser()
    with suppress(OSError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder


class BoardLock:
    def __init__(self, identity: str) -> None:
        folded = identity.casefold()
        readable = re.sub(r"[^a-z0-9]+", "-", folded)[:48]
        path = lock_folder() / f"{readable}-{hashlib.sha256(folded.encode()).hexdigest()[:8]}"
        self._lock = _open_shared(path.with_suffix(".lock"))
        self._turnstile = _open_shared(path.with_suffix(".turnstile"))

    def try_acquire(self) -> bool:
        """After a failure this process is in line, until it succeeds or calls `leave_line`."""
        if not (try_lock(self._turnstile) and try_lock(self._lock)):
            return False
        self.leave_line()
        since = time.strftime("%Y-%m-%d %H:%M:%S")
        command = " ".join([Path(sys.argv[0]).name, *sys.argv[1:]])[:200]
        user = os.environ.get("USER") or f"user {os.getuid()}"
        self._write(f"process {os.getpid()} of {user}, since {since}: {command}")
        return True

    def leave_line(self) -> None:
        fcntl.flock(self._turnstile, fcntl.LOCK_UN)

    def is_wanted(self) -> bool:
        free = try_lock(self._turnstile)
        self.leave_line()
        return not free

    def release(self) -> None:
        self._write("")
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def holder(self) -> str:
        return os.pread(self._lock, 8192, 0).decode(errors="replace")

    def close(self) -> None:
        os.close(self._lock)
        os.close(self._turnstile)

    def _write(self, text: str) -> None:
        os.ftruncate(self._lock, 0)
        os.pwrite(self._lock, text.encode(errors="replace"), 0)


def _open_shared(path: Path) -> int:
    try:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, _FOR_EVERYONE)
        except FileExistsError:
            # Linux refuses O_CREAT on another user's file in a shared folder.
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        os.fchmod(descriptor, _FOR_EVERYONE)
    except OSError as error:
        raise BenchFault(
            f"The lock file {path} cannot be opened: {error.strerror}.",
            hint="Set ET_HIL_LOCK_DIR to a folder that everyone who uses the board can write to.",
        ) from error
    return descriptor
