"""Whether a program fits a board: its RAM, its flash and its operators. No board is needed."""

from harness.size._measure import measure_size
from harness.size._size import FlashUse, LiveTensor, Peak, PoolUse
from harness.size._tables import Size

__all__ = ["FlashUse", "LiveTensor", "Peak", "PoolUse", "Size", "measure_size"]
