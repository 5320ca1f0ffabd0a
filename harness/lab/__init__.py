"""What boards there are: `board.toml` files, and the lab file that says which are attached."""

from harness.lab._board_type import (
    BOOT_BAUD,
    POOLS,
    BoardType,
    Flash,
    HeaderField,
    Timeouts,
    board_types,
    boards_with,
)
from harness.lab._installs import (
    ARM_COMPILER,
    SETTINGS,
    release_gap,
    untested_executorch,
)
from harness.lab._lab import Bench, Lab, language_of, load_lab
from harness.lab._package import (
    EDITS,
    edit_remarks,
    executorch_commit,
    executorch_package_folders,
    executorch_versions,
    package_folders,
    use_package,
    uses_package,
)

__all__ = [
    "ARM_COMPILER",
    "BOOT_BAUD",
    "EDITS",
    "POOLS",
    "SETTINGS",
    "Bench",
    "BoardType",
    "Flash",
    "HeaderField",
    "Lab",
    "Timeouts",
    "board_types",
    "boards_with",
    "edit_remarks",
    "executorch_commit",
    "executorch_package_folders",
    "executorch_versions",
    "language_of",
    "load_lab",
    "package_folders",
    "release_gap",
    "untested_executorch",
    "use_package",
    "uses_package",
]
