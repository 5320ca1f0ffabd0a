"""What boards there are: `board.toml` files, and the lab file that says which are attached."""

from harness.lab._board_type import BoardType, board_types
from harness.lab._lab import Bench, Lab, load_lab

__all__ = ["Bench", "BoardType", "Lab", "board_types", "load_lab"]
