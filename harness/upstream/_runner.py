"""Runs the programs of one of ExecuTorch's tests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytest

from harness.errors import BenchFault
from harness.program import Program
from harness.run import Board, Run


class Runner:
    def __init__(self, request: pytest.FixtureRequest, cpu: str) -> None:
        self.cpu = cpu
        self.model_name: str = request.node.originalname.removeprefix("test_")
        self.reached_board = self.lowered_for_another = False
        self.bench_fault: BenchFault | None = None
        self._request = request

    def on_board(
        self, program: Program, samples: Sequence[tuple[Any, ...]], *, profile: bool = False
    ) -> Sequence[Run]:
        option = self._request.config.option
        timing = {"repeat": option.hil_repeat, "profile": profile or option.hil_profile}
        with self._board() as board:
            self.reached_board = True
            if len(samples) == 1:
                # Only a single run leaves a failure folder.
                return [board.run(program, samples[0], **timing)]
            return board.run_sequence(program, samples, **timing)

    def on_host(self, program: Program, samples: Sequence[tuple[Any, ...]]) -> Sequence[Run]:
        """Runs a test's own reference program, which is not recorded and takes no board time."""
        with self._board() as board:
            return board.host_runtime().run_sequence(program, samples)

    @contextmanager
    def _board(self) -> Iterator[Board]:
        try:
            # The board is opened only now, since most of ExecuTorch's tests need none.
            yield self._request.getfixturevalue("board")
        except BenchFault as fault:
            self.bench_fault = fault
            raise
