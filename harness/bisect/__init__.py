"""The commit that broke a test or made it slower."""

from harness.bisect._search import find_culprit
from harness.bisect._tester import CommandTester

__all__ = ["CommandTester", "find_culprit"]
