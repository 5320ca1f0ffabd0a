"""Forked processes that check tests, each with its own hold on the boards."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, TypeAlias

from harness._system import Channel, HungUp, Worker, WorkerPool
from harness._text import log, remarks
from harness.errors import BenchFault
from harness.flows import Flow
from harness.fuzz._attempt import Attempts, Outcome, after_death, lost_to
from harness.fuzz._test_file import ModelTest
from harness.run import Board

Callback: TypeAlias = Callable[[Outcome], None]

# PyTorch keeps something of every graph that it has traced, so a worker gives way to a new one.
_ATTEMPTS_OF_A_WORKER = 250


class Workers:
    """Checks tests in a pool of workers, and hands each outcome to its callback."""

    def __init__(self, board: Board, flow: Flow, most: int, compile_seconds: float) -> None:
        # Here a broken install is blamed on no graph, and the workers need import nothing.
        flow.backend.compiler(flow.options)
        flow.backend.load(flow.options)
        flow.require_places()
        self._board, self._flow, self._most, self._seconds = board, flow, most, compile_seconds
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="et-hil-fuzz-")
        except OSError as error:
            raise BenchFault(
                f"No temporary folder can be made: {error}.", hint="Free some space, or set TMPDIR."
            ) from error
        self._waiting: deque[tuple[ModelTest, Callback]] = deque()
        self._pool = WorkerPool()
        self._idle: list[Worker] = []
        self._busy: dict[Worker, Callback] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder:
            self._pool.close()

    @property
    def has_work(self) -> bool:
        return bool(self._waiting or self._busy)

    def submit(self, test: ModelTest, callback: Callback, *, first: bool = False) -> None:
        (self._waiting.appendleft if first else self._waiting.append)((test, callback))
        self._hand_out()

    def finish_one(self) -> None:
        """Waits for the next outcome, and gives it to its callback."""
        worker = self._pool.first_ready(self._busy)
        callback = self._busy.pop(worker)
        try:
            outcome = worker.wait_for_reply()
        except HungUp:
            outcome = after_death(worker.exit_status(), self._seconds)
        if worker.is_idle and worker.replies < _ATTEMPTS_OF_A_WORKER:
            self._idle.append(worker)
        else:
            self._pool.end(worker)
        self._hand_out()
        callback(outcome)

    def _hand_out(self) -> None:
        while self._waiting and len(self._busy) < self._most:
            test, callback = self._waiting.popleft()
            worker = self._idle.pop() if self._idle else self._pool.start(self._serve)
            with suppress(HungUp):  # A dead worker shows when its reply is awaited.
                worker.submit(test)
            self._busy[worker] = callback

    def _serve(self, parent: Channel) -> None:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.disable()  # A crash is a finding, and no news for the terminal.
        log.handlers.clear()
        # What a compiler prints of one graph in thousands shows when the finding's test is run.
        sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
        remarks.is_covering = True
        with ExitStack() as stack:
            parent.serve(self._prepared(stack))

    def _prepared(self, stack: ExitStack) -> Callable[[ModelTest], Outcome]:
        """A worker that cannot start says so of each graph. If it ended, that would be a crash."""
        shared = Path(self._folder.name)
        try:
            (own := shared / str(os.getpid())).mkdir(exist_ok=True)
            board = stack.enter_context(self._board.for_worker(shared))
            board.expect_sweep()
        except Exception as error:
            lost = lost_to(error)
            return lambda _: lost
        return Attempts(board, self._flow, own, self._seconds)
