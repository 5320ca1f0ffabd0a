"""Programs run on a board."""

from harness.run._run import DelegateEvent, Evidence, OpCount, Provenance, Run, Step

__all__ = ["DelegateEvent", "Evidence", "OpCount", "Provenance", "Run", "Step"]
