"""What the fixtures saw during a test, for the hooks that record and summarize it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness.program import Program
    from harness.run import Run
    from harness.verdict import Verdict


@dataclass(frozen=True)
class Observation:
    """One call of `check_model` (which has a verdict) or of `board.run` (which has none)."""

    program: Program
    run: Run
    verdict: Verdict | None = None


# On every test item that uses one of the fixtures.
OBSERVATIONS = pytest.StashKey[list[Observation]]()
SEED = pytest.StashKey[int]()
