"""Progress of long steps. Silent until the plugin or the command line listens."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Progress(logging.Logger):
    def isEnabledFor(self, level: int) -> bool:
        """Progress is logged even while other packages' logging is switched off."""
        return level >= self.level


# Not one that `getLogger` knows, or pytest would repeat its lines under each failure.
log = _Progress("harness.progress", logging.INFO)
log.addHandler(logging.NullHandler())

# How often this process did each kind of step; a warm run shows zeros.
steps_taken: Counter[str] = Counter()

_SECONDS_BETWEEN_UPDATES = 2.0
_BAR_CELLS = 20


@contextmanager
def step(kind: str, subject: str, *, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Announce a step ("compile", "build", "flash", "upload"). Yields a fraction-done callback."""
    steps_taken[kind] += 1
    if not quiet:
        log.info("%s: %s", kind, subject)
    last_update, shown = time.monotonic(), -1

    def advance(fraction: float) -> None:
        nonlocal last_update, shown
        cells = int(_BAR_CELLS * fraction)
        if cells != shown and time.monotonic() - last_update >= _SECONDS_BETWEEN_UPDATES:
            last_update, shown = time.monotonic(), cells
            bar = ("#" * cells).ljust(_BAR_CELLS, ".")
            log.info("%s: %s [%s] %.0f%%", kind, subject, bar, 100 * fraction)

    yield advance
