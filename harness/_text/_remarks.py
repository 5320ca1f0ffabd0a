"""What a run says at its end about how it compiled, and what it reached."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from harness._text._plain import one_line

_LONG_SECONDS = 10


@dataclass
class Remarks:
    """A pass is noted as (flow, name), and a kernel as (board, name)."""

    not_cached: set[str] = field(default_factory=set)
    """The reasons for which the cache was not used."""
    cacheable_seconds: float = 0.0
    """The time spent on lowering that the cache, which was off, could save the next run."""
    passes_run: set[tuple[str, str]] = field(default_factory=set)
    """The user's own."""
    passes_that_changed: set[tuple[str, str]] = field(default_factory=set)
    is_covering: bool = False
    """Whether a backend's own passes are watched too, and what follows is noted."""
    passes_of_flows: set[tuple[str, str]] = field(default_factory=set)
    kernels_run: set[tuple[str, str]] = field(default_factory=set)

    def take(self) -> dict[str, Any]:
        """All so far, in the plain types that pytest-xdist can send. They are then forgotten."""
        noted = {name: each for name, each in vars(self).items() if isinstance(each, set)}
        taken: dict[str, Any] = {name: sorted(values) for name, values in noted.items()}
        taken["cacheable_seconds"], self.cacheable_seconds = self.cacheable_seconds, 0.0
        for values in noted.values():
            values.clear()
        return taken

    def add(self, taken: Mapping[str, Any]) -> None:
        for name, values in taken.items():
            if name == "cacheable_seconds":
                self.cacheable_seconds += values
            else:
                getattr(self, name).update(values)

    def lines(self) -> list[str]:
        advice = (
            f"Lowering took {self.cacheable_seconds:.0f} s. If nothing patches the compiler in "
            "memory, --hil-cache (--cache for a command) saves that in the next run."
        )
        return [
            *([advice] if self.cacheable_seconds > _LONG_SECONDS else []),
            *(one_line(f"Not cached, because {reason}.") for reason in sorted(self.not_cached)),
            *(
                one_line(f"Warning: the pass {name} of the flow {flow} changed no graph,")
                + " so nothing tested it. To run it earlier, place it with Before or After."
                for flow, name in sorted(self.passes_run - self.passes_that_changed)
            ),
        ]


remarks = Remarks()
"""Of this process."""
