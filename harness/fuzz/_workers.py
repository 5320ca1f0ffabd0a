"""The processes that check generated tests, on one side or on two."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias

from harness._system import Channel, HungUp, Worker, WorkerPool
from harness._text import log, remarks
from harness.errors import BenchFault
from harness.flows import Flow
from harness.fuzz._attempts import AttemptOutcome, Attempts, after_death, lost_to
from harness.fuzz._sides import Side
from harness.fuzz._test_file import ModelTest
from harness.run import Board

Callback: TypeAlias = Callable[[AttemptOutcome], None]

# PyTorch keeps something of every graph that it has traced, so a worker gives way to a new one.
_ATTEMPTS_OF_A_WORKER = 250
# A worker's first request. Its answer shows that a later end is the fault of a graph.
_GREETING = "hello"


@dataclass(frozen=True)
class _WorkerMain:
    """What a worker runs."""

    make_flow: Callable[[], Flow]
    make_boards: Sequence[Callable[[], Board]]
    shared: Path
    compile_seconds: float
    compares: bool

    def __call__(self, parent: Channel) -> None:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.disable()  # A crash is a finding, and no news for the terminal.
        log.handlers.clear()
        # What a compiler prints of one graph in thousands shows when the finding's test is run.
        sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
        for descriptor in (1, 2):  # PyTorch's loggers and C++ code write to these directly.
            os.dup2(sys.stdout.fileno(), descriptor)
        remarks.is_covering = True
        with ExitStack() as stack:
            try:
                attempts = self._prepared(stack)
            except Exception as error:
                lost = lost_to(error)
                parent.serve(lambda _: lost)
            else:
                parent.serve(lambda x: None if x == _GREETING else attempts(x[0], with_old=x[1]))

    def _prepared(self, stack: ExitStack) -> Attempts:
        _load(flow := self.make_flow())
        (own := self.shared / str(os.getpid())).mkdir(exist_ok=True)
        boards = [stack.enter_context(make()) for make in self.make_boards]
        for board in boards:
            board.expect_sweep()
        return Attempts(boards, flow, own, self.compile_seconds, self.compares)


def _load(flow: Flow) -> None:
    """Raises for a broken install, which is then blamed on no graph."""
    flow.backend.compiler(flow.options)
    flow.backend.load(flow.options)
    flow.require_places()


@dataclass
class _Team:
    """The workers of one compiler."""

    main: _WorkerMain
    is_forked: bool
    idle: list[Worker] = field(default_factory=list)


@dataclass(frozen=True)
class _Job:
    team: _Team
    test: ModelTest
    with_old: bool
    callback: Callback


class Workers:
    """Checks tests in a pool of workers, and hands each outcome to its callback.

    `sides` are the new one, and the old one if there is any. If they share a compiler, one worker
    lowers a test and runs it on both. With `compares`, passes come with their figures.
    """

    def __init__(
        self, sides: Sequence[Side], most: int, compile_seconds: float, *, compares: bool = False
    ) -> None:
        self.has_old_side = len(sides) > 1
        self._most, self._seconds = most, compile_seconds
        for side in sides:
            if side.is_here:  # Its workers then need import nothing.
                _load(side.flow)
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="et-hil-fuzz-")
        except OSError as error:
            raise BenchFault(
                f"No temporary folder can be made: {error}.", hint="Free some space, or set TMPDIR."
            ) from error
        groups = [sides] if sides[0].shares_compiler(sides[-1]) else [[side] for side in sides]
        self._teams = [self._team(group, compares) for group in groups]
        self._waiting: deque[_Job] = deque()
        self._pool = WorkerPool()
        self._busy: dict[Worker, _Job] = {}

    def _team(self, sides: Sequence[Side], compares: bool) -> _Team:
        shared = Path(self._folder.name)
        boards = [side.board.opener(shared) for side in sides]
        main = _WorkerMain(sides[0].flow_maker(), boards, shared, self._seconds, compares)
        return _Team(main, is_forked=sides[0].is_here)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder:
            self._pool.close()

    @property
    def has_work(self) -> bool:
        return bool(self._waiting or self._busy)

    def submit(
        self,
        test: ModelTest,
        callback: Callback,
        *,
        first: bool = False,
        old_if: Callable[[AttemptOutcome], bool] | None = None,
    ) -> None:
        """`old_if` says by the new side's outcome whether the old side's is needed too."""
        is_apart = len(self._teams) > 1
        if old_if and is_apart:
            callback = partial(self._then_old, test, old_if, callback)
        job = _Job(self._teams[0], test, bool(old_if) and not is_apart, callback)
        (self._waiting.appendleft if first else self._waiting.append)(job)
        self._hand_out()

    def _then_old(
        self,
        test: ModelTest,
        old_if: Callable[[AttemptOutcome], bool],
        callback: Callback,
        new: AttemptOutcome,
    ) -> None:
        if new.is_lost or not old_if(new):
            callback(new)
            return
        job = _Job(self._teams[1], test, False, lambda old: callback(replace(new, old=old)))
        self._waiting.appendleft(job)

    def finish(self) -> None:
        while self.has_work:
            self.finish_one()

    def finish_one(self) -> None:
        """Waits for the next reply, and gives an outcome to its callback."""
        worker = self._pool.first_ready(self._busy)
        job, has_started = self._busy.pop(worker), worker.replies > 0
        try:
            outcome = worker.wait_for_reply()
        except HungUp:
            status = worker.exit_status()
            outcome = after_death(status, self._seconds)
            if not has_started:
                outcome = lost_to(BenchFault(f"A worker ended with status {status} as it started."))
            outcome = replace(outcome, old=outcome if job.with_old else None)
        if outcome is None:
            self._give(worker, job, (job.test, job.with_old))
            return
        if worker.is_idle and worker.replies < _ATTEMPTS_OF_A_WORKER:
            job.team.idle.append(worker)
        else:
            self._pool.end(worker)
        job.callback(outcome)
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and len(self._busy) < self._most:
            team = (job := self._waiting.popleft()).team
            if team.idle:
                self._give(team.idle.pop(), job, (job.test, job.with_old))
            else:
                self._give(self._pool.start(team.main, afresh=not team.is_forked), job, _GREETING)

    def _give(self, worker: Worker, job: _Job, request: object) -> None:
        with suppress(HungUp):  # A dead worker shows when its reply is awaited.
            worker.submit(request)
        self._busy[worker] = job
