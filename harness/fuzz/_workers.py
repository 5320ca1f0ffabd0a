"""Forked processes that check tests, each with its own hold on the boards."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Self, TypeAlias

from harness._system import become_worker
from harness._text import log, remarks
from harness.errors import BenchFault
from harness.flows import Flow
from harness.fuzz._attempt import Attempts, Outcome, after_death, lost_to
from harness.fuzz._test_file import ModelTest
from harness.run import Board

Callback: TypeAlias = Callable[[Outcome], None]

# PyTorch keeps something of every graph that it has traced, so a worker gives way to a new one.
_ATTEMPTS_OF_A_WORKER = 250
_SECONDS_TO_END = 10


class _Worker:
    def __init__(self, serve: Callable[[Connection], None]) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=(theirs,))
        self.process.start()
        theirs.close()
        self.attempts = 0

    def end(self, *, at_once: bool = False) -> int:
        with suppress(OSError):
            self.connection.send_bytes(b"")
        self.process.join(0 if at_once else _SECONDS_TO_END)
        self.process.kill()
        self.process.join()
        self.connection.close()
        return self.process.exitcode or 0


class Workers:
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
        self._idle: list[_Worker] = []
        self._busy: dict[Connection, tuple[_Worker, Callback]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker, _callback in self._busy.values():
            worker.end(at_once=True)
        for worker in self._idle:
            worker.end()
        self._folder.cleanup()

    @property
    def has_work(self) -> bool:
        return bool(self._waiting or self._busy)

    def submit(self, test: ModelTest, callback: Callback, *, first: bool = False) -> None:
        (self._waiting.appendleft if first else self._waiting.append)((test, callback))
        self._hand_out()

    def finish_one(self) -> None:
        """Waits for the next outcome, and gives it to its callback."""
        ready = wait(list(self._busy))
        connection = next(each for each in self._busy if each in ready)
        worker, callback = self._busy.pop(connection)
        try:
            outcome = pickle.loads(connection.recv_bytes())
        except (EOFError, OSError):
            outcome = after_death(worker.end(), self._seconds)
        else:
            if worker.attempts < _ATTEMPTS_OF_A_WORKER:
                self._idle.append(worker)
            else:
                worker.end()
        self._hand_out()
        callback(outcome)

    def _hand_out(self) -> None:
        while self._waiting and len(self._busy) < self._most:
            test, callback = self._waiting.popleft()
            worker = self._idle.pop() if self._idle else _Worker(self._serve)
            worker.attempts += 1
            with suppress(OSError):  # A dead worker shows when its answer is awaited.
                worker.connection.send_bytes(pickle.dumps(test))
            self._busy[worker.connection] = worker, callback

    def _serve(self, connection: Connection) -> None:
        become_worker()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.disable()  # A crash is a finding, and no news for the terminal.
        log.handlers.clear()
        # What a compiler prints of one graph in thousands shows when the finding's test is run.
        sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
        remarks.take()
        remarks.is_covering = True
        with ExitStack() as stack:
            attempt = self._prepared(stack)
            while request := connection.recv_bytes():
                connection.send_bytes(pickle.dumps(attempt(pickle.loads(request))))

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
