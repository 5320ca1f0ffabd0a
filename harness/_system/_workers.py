"""The pool of forked worker processes that `bench` and `fuzz` use.

A worker is forked, so it starts with PyTorch imported. The parent and a worker exchange requests
and replies, and either side may ask the other. A worker leads a process group, which ends with it.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Self, TypeAlias

from harness._text import remarks, steps_taken
from harness.errors import HarnessError

Handler: TypeAlias = Callable[[Any], Any]

_SECONDS_TO_END = 10
# A dead worker's children may hold its connection open, so its end is looked for this often.
_POLL_SECONDS = 0.5
_AFRESH = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import resume; resume()"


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
    """A forked process that runs `main`, as its parent sees it.

    With `afresh` it becomes a new interpreter first, which has imported nothing. `main` must then
    be picklable.
    """

    def __init__(self, main: Callable[[Channel], None], *, afresh: bool = False) -> None:
        ours, theirs = multiprocessing.Pipe()
        super().__init__(ours)
        target = partial(_start, main, theirs, afresh)
        self.process = multiprocessing.get_context("fork").Process(target=target)
        self.process.start()
        theirs.close()
        if afresh:
            with suppress(HungUp):  # A dead worker shows when its reply is awaited.
                self.send(main)

    @property
    def is_idle(self) -> bool:
        """Whether it has answered every request, and so would end at once if told to."""
        return self.replies == self.requests > 0

    def exit_status(self) -> int:
        """Waits for a worker that has hung up. A negative status is the signal that ended it."""
        deadline = time.monotonic() + _SECONDS_TO_END
        while self.process.is_alive() and time.monotonic() < deadline:
            time.sleep(0.01)
        self.kill()
        self.process.join()
        return self.process.exitcode or 0

    def kill(self) -> None:
        """Ends the worker and whatever it started."""
        assert self.process.pid
        self.process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def _receive(self) -> Any:
        WorkerPool.first_ready([self])
        if not self.connection.poll():
            raise HungUp
        return super()._receive()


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

    def start(self, main: Callable[[Channel], None], *, afresh: bool = False) -> Worker:
        self._workers.append(worker := Worker(main, afresh=afresh))
        return worker

    def end(self, worker: Worker) -> None:
        """An idle worker gets the time to release its boards. A busy one is killed."""
        self._workers.remove(worker)
        if worker.is_idle:
            with suppress(HungUp):
                worker.send(None)
        else:
            worker.kill()
        worker.exit_status()
        worker.connection.close()

    @staticmethod
    def first_ready(workers: Collection[Worker]) -> Worker:
        """Waits until one of these workers has replied or ended, and returns it."""
        while True:
            ready = wait([worker.connection for worker in workers], _POLL_SECONDS)
            for worker in workers:
                if worker.connection in ready or not worker.process.is_alive():
                    return worker


def _start(main: Callable[[Channel], None], connection: Connection, afresh: bool) -> None:
    os.setpgid(0, 0)
    parent = multiprocessing.parent_process()
    assert parent
    if afresh:
        descriptors = connection.fileno(), parent.sentinel
        for each in descriptors:
            os.set_inheritable(each, True)
        os.execv(
            sys.executable, [sys.executable, "-c", _AFRESH, *map(str, [*descriptors, *sys.path])]
        )
    _run(main, connection, parent.sentinel)


def resume() -> None:
    """What a worker that started afresh runs. The first message is its `main`."""
    connection, parent = Connection(int(sys.argv[1])), int(sys.argv[2])
    for each in (connection.fileno(), parent):
        os.set_inheritable(each, False)
    _run(pickle.loads(connection.recv_bytes()), connection, parent)
    os._exit(0)  # As in a forked worker, which spares the seconds that PyTorch takes to unload.


def _run(main: Callable[[Channel], None], connection: Connection, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # The parent's thread pool did not survive the fork.
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    gc.freeze()  # A collection would copy every page that is shared with the parent.
    remarks.take()
    steps_taken.clear()
    with suppress(HungUp):
        main(Channel(connection))


def _die_with(parent: int) -> None:
    """An orphan would keep the board's lock, which it inherited."""
    wait([parent])
    os.killpg(0, signal.SIGKILL)
