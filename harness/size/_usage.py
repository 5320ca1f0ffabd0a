"""What runs on a board showed of a program's time and memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.run import Board, Run, slowest
from harness.verdict import Verdict


@dataclass(frozen=True)
class Usage:
    board: Board
    samples: Sequence[tuple[Any, ...]]
    runs: Sequence[Run]
    verdict: Verdict | None = None
    """The check's verdict, which has figures for the runs that a long check did not keep."""

    @property
    def memory(self) -> dict[str, int]:
        return {pool: max(run.memory[pool] for run in self.runs) for pool in self.runs[0].memory}

    @property
    def stack_bytes(self) -> int | None:
        earlier = int(self.verdict.metrics.get("stack_bytes", 0)) if self.verdict else 0
        return max(earlier, *(run.stack_bytes or 0 for run in self.runs)) or None

    @property
    def slowest(self) -> tuple[int, Run]:
        """The number of the slowest sample, and its run."""
        return (self.verdict and self.verdict.slowest) or slowest(enumerate(self.runs))
