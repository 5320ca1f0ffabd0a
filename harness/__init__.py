"""Hardware-in-the-loop tests for ExecuTorch."""

from harness.errors import BenchFault, HarnessError, Mismatch, ModelFailure, Unsupported

__all__ = ["BenchFault", "HarnessError", "Mismatch", "ModelFailure", "Unsupported"]
