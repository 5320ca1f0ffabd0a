"""What a run says at its end about how it compiled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from harness._text._plain import one_line


@dataclass
class Remarks:
    not_cached: set[str] = field(default_factory=set)
    """The reasons for which the cache was not used."""
    passes_run: set[str] = field(default_factory=set)
    """The user's own."""
    passes_that_changed: set[str] = field(default_factory=set)

    def take(self) -> dict[str, list[str]]:
        """All so far, in the plain types that pytest-xdist can send. They are then forgotten."""
        taken = {name: sorted(values) for name, values in vars(self).items()}
        for values in vars(self).values():
            values.clear()
        return taken

    def add(self, taken: Mapping[str, Iterable[str]]) -> None:
        for name, values in taken.items():
            getattr(self, name).update(values)

    def lines(self) -> list[str]:
        idle = self.passes_run - self.passes_that_changed
        return [
            *(one_line(f"Not cached, because {reason}.") for reason in sorted(self.not_cached)),
            *(
                one_line(f"Warning: the pass {name} changed no graph, so nothing tested it.")
                + " To run it earlier, place it with Before or After."
                for name in sorted(idle)
            ),
        ]


remarks = Remarks()
"""Of this process."""
