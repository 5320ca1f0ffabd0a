"""How a board ran a program. A failure may need any of these options, so its folder keeps them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.run import Board


@dataclass(frozen=True)
class BoardOptions:
    sanitize: bool = False
    embed: bool = False
    weights: str = "sram"
    cached_pools: bool = False

    @staticmethod
    def of(board: Board) -> BoardOptions:
        return BoardOptions(board.sanitize, board.embed, board.weights, board.cached_pools)

    @staticmethod
    def placed(placement: str) -> BoardOptions:
        """Those that a run's `Provenance.placement` tells."""
        weights = "flash" if placement.startswith("weights in flash, pools") else "sram"
        return BoardOptions(weights=weights, cached_pools=placement.endswith(", pools cached"))

    @contextmanager
    def added_to(self, board: Board) -> Iterator[tuple[str, ...]]:
        """Meanwhile the board has these too. Gives those for which it lacks the hardware."""
        own, kind = BoardOptions.of(board), board.benches[0].type
        weights, cached_pools, lacking = own.weights, own.cached_pools, []
        if self.weights == "flash" and kind.flash:
            weights = "flash"
        elif self.weights == "flash":
            lacking.append("weights in flash")
        if self.cached_pools and kind.data_cache:
            cached_pools = True
        elif self.cached_pools:
            lacking.append("cached pools")
        board.sanitize, board.embed = own.sanitize or self.sanitize, own.embed or self.embed
        try:
            with board.placing(weights=weights, cached_pools=cached_pools):
                yield tuple(lacking)
        finally:
            board.sanitize, board.embed = own.sanitize, own.embed
