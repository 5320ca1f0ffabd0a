"""Hardware-in-the-loop tests for ExecuTorch."""

from harness.errors import (
    BenchFault,
    Cause,
    HarnessError,
    Mismatch,
    ModelFailure,
    Unsupported,
    WrongConversion,
)

__all__ = [
    "BenchFault",
    "Cause",
    "HarnessError",
    "Mismatch",
    "ModelFailure",
    "Unsupported",
    "WrongConversion",
]
