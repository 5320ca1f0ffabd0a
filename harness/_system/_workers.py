"""The pool of forked worker processes that `bench` and `fuzz` use.

A worker is forked, so it starts with PyTorch imported. The parent and a worker exchange requests
and replies, and either side may ask the other.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Self, TypeAlias

from harness._text import remarks, steps_taken
from harness.errors import HarnessError

Handler: TypeAlias = Callable[[Any], Any]

_SECONDS_TO_END = 10


class HungUp(Exception):
    """The other process has ended."""


class _Reply(NamedTuple):
    value: Any = None
    error: HarnessError | None = None


class Channel:
    """One end of the connection between a worker and its parent."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.requests = self.replies = 0

    def ask(self, request: Any, handler: Handler | None = None) -> Any:
        """Sends a request and waits for the reply."""
        self.submit(request)
        return self.wait_for_reply(handler)

    def submit(self, request: Any) -> None:
        self.requests += 1
        self.send(request)

    def wait_for_reply(self, handler: Handler | None = None) -> Any:
        """Returns the other end's reply, or raises its error.

        `handler` answers the requests that the other end makes in the meantime.
        """
        while not isinstance(message := self._receive(), _Reply):
            assert handler
            self._reply(message, handler)
        if message.error:
            raise message.error
        self.replies += 1
        return message.value

    def serve(self, handler: Handler) -> None:
        """Answers requests until the other end sends None."""
        while (request := self._receive()) is not None:
            self._reply(request, handler)

    def send(self, message: Any) -> None:
        # `Connection.send` would pass tensors through shared memory, which ends with its owner.
        content = pickle.dumps(message)
        try:
            self.connection.send_bytes(content)
        except OSError as error:
            raise HungUp from error

    def _reply(self, request: Any, handler: Handler) -> None:
        try:
            reply = _Reply(handler(request))
        except HarnessError as error:
            reply = _Reply(error=error)
        self.send(reply)

    def _receive(self) -> Any:
        try:
            return pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError) as error:
            raise HungUp from error


class Worker(Channel):
    """A forked process that runs `main`, as its parent sees it."""

    def __init__(self, main: Callable[[Channel], None]) -> None:
        ours, theirs = multiprocessing.Pipe()
        super().__init__(ours)
        self.process = multiprocessing.get_context("fork").Process(target=_run, args=(main, theirs))
        self.process.start()
        theirs.close()

    @property
    def is_idle(self) -> bool:
        """Whether it has answered every request, and so would end at once if told to."""
        return self.replies == self.requests > 0

    def exit_status(self) -> int:
        """Waits for a worker that has hung up. A negative status is the signal that ended it."""
        self.process.join(_SECONDS_TO_END)
        self.process.kill()
        self.process.join()
        return self.process.exitcode or 0


class WorkerPool:
    """Starts workers, and ends those that are left when its `with` block ends."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in self._workers[:]:
            self.end(worker)

    def start(self, main: Callable[[Channel], None]) -> Worker:
        self._workers.append(worker := Worker(main))
        return worker

    def end(self, worker: Worker) -> None:
        """An idle worker gets the time to release its boards. A busy one is killed."""
        self._workers.remove(worker)
        if worker.is_idle:
            with suppress(HungUp):
                worker.send(None)
        else:
            worker.process.kill()
        worker.exit_status()
        worker.connection.close()

    @staticmethod
    def first_ready(workers: Collection[Worker]) -> Worker:
        """Waits until one of these workers has replied or ended, and returns it."""
        ready = wait([worker.connection for worker in workers])
        return next(worker for worker in workers if worker.connection in ready)


def _run(main: Callable[[Channel], None], connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # The parent's thread pool did not survive the fork.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    gc.freeze()  # A collection would copy every page that is shared with the parent.
    remarks.take()
    steps_taken.clear()
    with suppress(HungUp):
        main(Channel(connection))


def _die_with_parent() -> None:
    """An orphan would keep the board's lock, which it inherited."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
