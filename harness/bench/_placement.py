"""Where a measured program's weights lie, and whether its pools are cached."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from harness._text import did_you_mean, find_name
from harness.errors import ModelFailure

if TYPE_CHECKING:
    from harness.program import Program
    from harness.run import Board


class PlacementChoice(NamedTuple):
    name: str
    """Empty for the one that the board was opened with."""
    weights: str | None = None
    """None leaves all to what a product would choose for the program."""
    cached_pools: bool = False

    def on(self, board: Board, program: Program) -> AbstractContextManager[object]:
        if self.weights is None:
            return board.placing(**board.product_placement(program))
        return board.placing(weights=self.weights, cached_pools=self.cached_pools)


_PLACEMENTS = {
    each.name: each
    for each in (
        PlacementChoice("product"),
        PlacementChoice("sram", "sram"),
        PlacementChoice("sram-cached", "sram", True),
        PlacementChoice("flash", "flash"),
        PlacementChoice("flash-cached", "flash", True),
    )
}


def find_placement(name: str) -> PlacementChoice:
    if found := find_name(str(name), _PLACEMENTS):
        return _PLACEMENTS[found]
    raise ModelFailure(
        f"There is no placement {name!r}.", hint=did_you_mean(str(name), _PLACEMENTS)
    )
