"""Generated graphs: checked, grouped by cause, and shrunk to tests."""

from typing import TYPE_CHECKING

from harness._system import on_first_use
from harness.fuzz._findings import Finding, FuzzOptions, FuzzReport

if TYPE_CHECKING:
    from harness.fuzz._campaign import fuzz
    from harness.fuzz._users_model import shrink

__all__ = ["Finding", "FuzzOptions", "FuzzReport", "fuzz", "shrink"]

__getattr__ = on_first_use(__name__, __all__, ["_campaign", "_users_model"])
