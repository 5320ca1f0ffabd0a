"""Programs run on a board."""

from harness.run._board import Board, hold_device, open_board
from harness.run._debugging import GdbSession
from harness.run._failures import with_margin
from harness.run._loading import Need, pool_needs, product_placement
from harness.run._run import (
    DelegateEvent,
    Evidence,
    FunctionCount,
    OpCount,
    Provenance,
    Run,
    Step,
    slowest,
)
from harness.run._sanitizer import unwatched_instructions

__all__ = [
    "Board",
    "DelegateEvent",
    "Evidence",
    "FunctionCount",
    "GdbSession",
    "Need",
    "OpCount",
    "Provenance",
    "Run",
    "Step",
    "hold_device",
    "open_board",
    "pool_needs",
    "product_placement",
    "slowest",
    "unwatched_instructions",
    "with_margin",
]
