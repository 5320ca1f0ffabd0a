"""Shows a command's progress, and that it is still at work when it has nothing new to say."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness._text import log

_LONGEST_SILENCE_SECONDS = 5.0
_STDERR = 2


class _Progress(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self) -> None:
        super().__init__(sys.stderr)
        self.started = self.last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.last_line = time.monotonic()
        super().emit(record)

    def break_silences(self, ended: threading.Event) -> None:
        while not ended.wait(self.last_line + _LONGEST_SILENCE_SECONDS - time.monotonic()):
            if (now := time.monotonic()) >= self.last_line + _LONGEST_SILENCE_SECONDS:
                self.last_line = now
                # This takes no lock, which a worker that is forked meanwhile would inherit.
                with suppress(OSError):
                    os.write(_STDERR, f"still working, {now - self.started:.0f} s\n".encode())


@contextmanager
def showing_progress(*, may_be_silent: bool) -> Iterator[None]:
    progress, ended = _Progress(), threading.Event()
    log.addHandler(progress)
    if not may_be_silent:
        threading.Thread(target=progress.break_silences, args=(ended,), daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        log.removeHandler(progress)
