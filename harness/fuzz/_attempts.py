"""Attempts to check a generated test, each in a worker that holds the boards itself."""

from __future__ import annotations

import faulthandler
import os
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import torch

from harness._options import declared
from harness._system import Channel, HungUp, Worker, WorkerPool
from harness._text import log, remarks
from harness.errors import BenchFault, Cause, HarnessError, Mismatch
from harness.flows import Flow
from harness.fuzz._findings import FindingStatus
from harness.fuzz._test_file import ModelTest
from harness.program import Request
from harness.run import Board
from harness.verdict import Tolerance, Verdict, check

# The name under which a test is run, until it has a file of its own.
FILE = "test_generated_graph.py"
_NO_KERNEL = ("missing kernel", "unsupported")
_TIMING = ("repeat", "warmup", "profile")
_OF_BENCH = Cause("bench fault", "bench")
# A compiler that ran out of room has deleted its files by the time that we look.
_LEAST_FREE_BYTES = 4 << 20


@dataclass(frozen=True)
class AttemptOutcome:
    cause: Cause | None = None
    """None for a pass."""
    message: str = ""
    is_unsupported: bool = False
    """Whether ExecuTorch cannot run the graph in floats either."""
    is_weak: bool = False
    """Whether it passed against a reference that wrong code could match too."""
    is_wrong_option: bool = False
    """Whether the plainest model is refused in the same words."""
    remarks: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def status(self) -> FindingStatus:
        if self.cause and self.cause.known_bug:
            return "known"
        return "unsupported" if self.is_unsupported else "new"

    def call_in(self, test: ModelTest) -> int | None:
        """The call at fault."""
        file, _, line = (self.cause.source if self.cause else "").rpartition(":")
        return test.lines.get(int(line)) if file.endswith(FILE) else None


class Attempts:
    def __init__(self, board: Board, flow: Flow, folder: Path, compile_seconds: float) -> None:
        self._board, self._flow, self._seconds = board, flow, compile_seconds
        self._file = folder / FILE

    def __call__(self, test: ModelTest) -> AttemptOutcome:
        outcome = replace(self._outcome(test, self._flow), remarks=remarks.take())
        kind = outcome.cause.kind if outcome.cause else ""
        if kind in _NO_KERNEL:
            plain = self._outcome(test, "float")
            if plain.cause and plain.cause.culprit == "bench":
                outcome = plain
            elif plain.cause and plain.cause.kind in _NO_KERNEL:
                outcome = replace(outcome, is_unsupported=True)
        elif kind == "bad request":
            plain = self._outcome(test, self._flow, with_plainest_model=True)
            outcome = replace(outcome, is_wrong_option=plain.message == outcome.message)
        remarks.take()
        return outcome

    def _outcome(
        self, test: ModelTest, flow: Flow | str, *, with_plainest_model: bool = False
    ) -> AttemptOutcome:
        verdicts: list[Verdict] = []

        def check_model(model: Any, samples: Any, **keywords: Any) -> None:
            if with_plainest_model:
                model, samples = torch.nn.Linear(8, 8), (torch.randn(1, 8),)
                keywords |= {"name": "Model", "calibration": None, "dynamic_shapes": None}
            verdicts.append(self._check(model, samples, {**keywords, "flow": flow}))
            verdicts[-1].raise_on_mismatch()

        try:
            for name, content in test.files(self._file.stem).items():
                self._file.with_name(name).write_bytes(content)
            with warnings.catch_warnings(action="ignore"):
                test.run(self._file, check_model)
        except (OSError, MemoryError) as error:
            return lost_to(error)
        except HarnessError as error:
            is_of_compiler = error.cause.stage in ("export", "quantize", "lower")
            has_raised = is_of_compiler and not isinstance(error, Mismatch)
            return (has_raised and _out_of_room()) or AttemptOutcome(error.cause, str(error))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raised = f"{Path(place.filename).name}:{place.name} ({type(error).__name__})"
            text = f"The harness has a bug:\n{traceback.format_exc()}"
            return _out_of_room() or AttemptOutcome(
                Cause("bench fault", "harness", check=raised), text
            )
        return AttemptOutcome(is_weak=any(verdict.warnings for verdict in verdicts))

    def _check(self, model: Any, samples: Any, keywords: dict[str, Any]) -> Verdict:
        bounds = {x.name: keywords.pop(x.name) for x in declared(Tolerance) if x.name in keywords}
        timing = {name: keywords.pop(name) for name in _TIMING if name in keywords}
        board = self._board
        kind, weights = board.benches[0].type, board.weights
        request = Request(model, samples, board=kind, weights=weights, is_cached=False, **keywords)
        # The alarm ends this process: a compiler that hangs may be past any handler.
        signal.setitimer(signal.ITIMER_REAL, self._seconds)
        try:
            program = request.program
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return check(board, program, request.samples, tolerance=Tolerance(**bounds), **timing)


def lost_to(error: Exception) -> AttemptOutcome:
    """For an error of this computer's, which says nothing of the graph."""
    if isinstance(error, HarnessError):
        return AttemptOutcome(_OF_BENCH, str(error))
    return _out_of_room() or AttemptOutcome(_OF_BENCH, f"A worker failed: {error!r}")


def _out_of_room() -> AttemptOutcome | None:
    """Compilers meet a full disk with errors and crashes of every kind."""
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free >= _LEAST_FREE_BYTES:
        return None
    text = f"The temporary folder {folder} is full."
    return AttemptOutcome(_OF_BENCH, str(BenchFault(text, hint="Free some space, or set TMPDIR.")))


def after_death(exit_code: int, compile_seconds: float) -> AttemptOutcome:
    """What it means that a worker ended in the middle of an attempt."""
    if exit_code == -signal.SIGALRM:
        text = f"The compiler did not end within {compile_seconds:g} s."
        return AttemptOutcome(Cause("hang", "flow", "lower"), text)
    if exit_code == -signal.SIGKILL:
        return AttemptOutcome(_OF_BENCH, "A worker was killed, perhaps for memory.")
    how = signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"
    text = f"Compiling it ended Python with {how}."
    return _out_of_room() or AttemptOutcome(Cause("crash", "flow", "lower"), text)


Callback: TypeAlias = Callable[[AttemptOutcome], None]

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

    def _prepared(self, stack: ExitStack) -> Callable[[ModelTest], AttemptOutcome]:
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
