"""Names as people type them: compared leniently, and corrected when they are unknown."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_MOST_LISTED = 30


def canonical(name: str) -> str:
    """Names compare without regard to letter case, or to - against _."""
    return name.strip().casefold().replace("-", "_")


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is a spelling of."""
    return next((each for each in known if canonical(each) == canonical(name)), None)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Sentences with the closest known name and the others; of a long list, the nearest five."""
    names = {canonical(each): each for each in sorted(known)}
    close = difflib.get_close_matches(canonical(name), names, n=1, cutoff=0.4)
    guess = f"Did you mean {names[close[0]]}? " if close else ""
    if len(names) <= _MOST_LISTED:
        return f"{guess}Known: {', '.join(names.values()) or 'none'}."
    nearest = difflib.get_close_matches(canonical(name), names, n=5, cutoff=0)
    return f"{guess}Nearest: {', '.join(names[each] for each in nearest)}."
