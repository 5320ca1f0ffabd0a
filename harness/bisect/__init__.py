"""The commit that broke a test or made it slower."""

from harness.bisect._search import Culprit, find_culprit
from harness.bisect._trials import CommandTrials, Trials

__all__ = ["CommandTrials", "Culprit", "Trials", "find_culprit"]
