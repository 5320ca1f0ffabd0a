"""A board's outputs compared with the reference, and failures explained."""

from harness.verdict._check import check, check_bundled, replay
from harness.verdict._keeping import keep_run, keeping_wrong_conversion
from harness.verdict._tolerance import Tolerance
from harness.verdict._verdict import Verdict
from harness.verdict._weakness import WeakReferenceWarning

__all__ = [
    "Tolerance",
    "Verdict",
    "WeakReferenceWarning",
    "check",
    "check_bundled",
    "keep_run",
    "keeping_wrong_conversion",
    "replay",
]
