"""The commit that broke a test or made it slower."""

from harness.bisect._search import FirstBadCommit, find_culprit
from harness.bisect._tester import CommandTester, CommitTester

__all__ = ["CommandTester", "CommitTester", "FirstBadCommit", "find_culprit"]
