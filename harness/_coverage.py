"""Which of a board's kernels ran, and which of a flow's passes changed a graph."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from harness._text import Remarks, one_line
from harness.image import board_kernels
from harness.lab import Bench

_WIDTH = 100


@dataclass(frozen=True)
class Share:
    reached: list[str]
    missed: list[str]

    def within(self, can_reach: Callable[[str], bool]) -> Share:
        return Share(self.reached, list(filter(can_reach, self.missed)))

    def __str__(self) -> str:
        return f"{len(self.reached)} of {len(self.reached) + len(self.missed)}"


@dataclass(frozen=True)
class Coverage:
    board: str
    kernels: Mapping[str, Share]
    """The coverage of the kernels, by their namespace."""
    passes: Mapping[str, Share]
    """The coverage of the passes, for each flow that has passes and compiled a model."""

    @classmethod
    def of(cls, seen: Remarks, bench: Bench) -> Coverage:
        """Computes the coverage from what was noted while `is_covering` was set."""
        ran = {name for board, name in seen.kernels_run if board == bench.type.name}
        kernels = [(name.partition("::")[0], name) for name in board_kernels(bench, ran)]
        return cls(
            bench.type.name,
            _shares(kernels, [(group, name) for group, name in kernels if name in ran]),
            _shares(seen.passes_of_flows, seen.passes_that_changed),
        )

    def within(self, can_run: Callable[[str], bool], passes: Collection[str] | None) -> Coverage:
        """Returns it with only those misses that the run could have reached.

        `passes` names the passes that it could have, if not all.
        """
        kernels = {group: share.within(can_run) for group, share in self.kernels.items()}
        return Coverage(
            self.board,
            {group: share for group, share in kernels.items() if share.reached or share.missed},
            {
                flow: share if passes is None else share.within(passes.__contains__)
                for flow, share in self.passes.items()
            },
        )

    def lines(self) -> list[str]:
        lines = []
        for namespace, share in self.kernels.items():
            lines.append(f"{share} {namespace} kernels ran on {self.board}.")
            lines += _listed("Not run", [name.partition("::")[2] for name in share.missed])
        for flow, share in self.passes.items():
            lines.append(one_line(f"{share} passes of the flow {flow} changed a graph."))
            lines += _listed("Changed none", share.missed)
        return lines

    def as_json(self) -> dict[str, Any]:
        return {
            "board": self.board,
            "kernels": {
                namespace: {"ran": share.reached, "not_run": share.missed}
                for namespace, share in self.kernels.items()
            },
            "passes": {
                flow: {"changed": share.reached, "changed_none": share.missed}
                for flow, share in self.passes.items()
            },
        }


def _shares(
    every: Iterable[tuple[str, str]], reached: Collection[tuple[str, str]]
) -> dict[str, Share]:
    shares: dict[str, Share] = {}
    for group, name in sorted(every):
        share = shares.setdefault(group, Share([], []))
        (share.reached if (group, name) in reached else share.missed).append(name)
    return shares


def _listed(title: str, names: list[str]) -> list[str]:
    text = one_line(f"{title}: {', '.join(names)}") if names else ""
    return textwrap.wrap(text, _WIDTH, initial_indent="  ", subsequent_indent="    ")
