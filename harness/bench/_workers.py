"""One subject's programs, made and judged in a process of their own.

Each subject so starts from the same state, whatever another's code did to a module or a global,
and all of its memory is given back. The process is forked, and starts with torch imported.
"""

from __future__ import annotations

import signal
import traceback
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from harness._system import Channel, HungUp, WorkerPool
from harness._text import log, remarks, steps_taken
from harness.bench._lent_board import BoardCall, LentBoard, SentProgram
from harness.bench._lineup import OwnLineup, made
from harness.bench._meter import Meter, Outcome
from harness.bench._prepare import Combination
from harness.errors import BenchFault, HarnessError, ModelFailure
from harness.flows import Flow, built_in_flows
from harness.lab import BoardType
from harness.program import Program, Request

_OPERATORS = "operators"


class ForkedLineup:
    """It starts to lower at once. Its outcomes have their programs without the references."""

    def __init__(
        self, pool: WorkerPool, jobs: Sequence[Combination], meters: Sequence[Meter]
    ) -> None:
        self.jobs, self._meters, self._pool = jobs, meters, pool
        self._programs: dict[SentProgram, Program] = {}
        self._worker = pool.start(partial(_work, jobs, meters))

    def operators(self) -> set[str]:
        with suppress(HungUp):  # It shows in the measurements.
            return set(self._ask(_OPERATORS, None))
        return set()

    def measure(self, number: int, sides: Sequence[int]) -> list[Outcome]:
        job = self.jobs[number]
        try:
            found = self._ask((number, sides), partial(self._on_board, job))
        except HungUp:
            dead = replace(job, subject=replace(job.subject, _error=self._death()))
            return [self._meters[side].measure(dead) for side in sides]
        return [Outcome(m, sent and self._program(job, sent), v) for m, sent, v in found]

    def close(self) -> None:
        self._pool.end(self._worker)

    def _ask(self, request: Any, answer: Any) -> Any:
        value, noted, steps = self._worker.ask(request, answer)
        remarks.add(noted)
        steps_taken.update(steps)
        return value

    def _on_board(self, job: Combination, call: BoardCall) -> Any:
        board, options = self._meters[call.side].board, dict(call.options)
        if call.program is None:
            return getattr(board, call.method)()
        if options.pop("feed", False):
            options["feed"] = lambda number, run: self._worker.ask((number, run))
        with board.placing(**call.placement):
            program = self._program(job, call.program)
            return getattr(board, call.method)(program, call.samples, **options)

    def _program(self, job: Combination, sent: SentProgram) -> Program:
        if sent not in self._programs:
            program = self._programs[sent] = sent.load()
            # Its files name only built-in backends, and a user's own has checks for the board too.
            program.backend = job.flow.backend if job.flow else program.backend
        return self._programs[sent]

    def _death(self) -> ModelFailure:
        status = self._worker.exit_status()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return ModelFailure(
            f"The process that made and lowered {self.jobs[0].subject.name} ended: {how}.",
            hint="If it was killed for lack of memory, use fewer --workers. Otherwise call the "
            "model's own code in plain Python, to see whether that or the compiler crashes.",
        ).because(kind="compiler error", culprit="unknown", stage="lower")


def _work(jobs: Sequence[Combination], meters: Sequence[Meter], parent: Channel) -> None:
    with ExitStack() as boards:
        lent = [
            replace(meter, board=boards.enter_context(LentBoard(meter.board, side, parent.ask)))
            for side, meter in enumerate(meters)
        ]
        parent.serve(_Answers(jobs, lent))


class _Answers:
    """What the worker says to its parent."""

    def __init__(self, jobs: Sequence[Combination], meters: Sequence[Meter]) -> None:
        self._fault: HarnessError | None = None
        try:
            self._lineup = OwnLineup(made(jobs), meters)
            self._lineup.operators()
        except Exception as error:
            self._fault = _as_harness_error(error)

    def __call__(self, request: Any) -> Any:
        if self._fault:
            raise self._fault
        try:
            value = self._lineup.operators() if request == _OPERATORS else self._measure(*request)
        except Exception as error:
            raise _as_harness_error(error) from None
        steps = dict(steps_taken)
        steps_taken.clear()
        return value, remarks.take(), steps

    def _measure(self, number: int, sides: Sequence[int]) -> list[tuple[Any, ...]]:
        return [
            (each.measurement, each.program and SentProgram.of(each.program), each.verdict)
            for each in self._lineup.measure(number, sides)
        ]


def _as_harness_error(error: Exception) -> HarnessError:
    if isinstance(error, HarnessError):
        return error
    return BenchFault(
        f"A worker of the benchmark failed:\n{''.join(traceback.format_exception(error)).strip()}",
        hint="If the disk is not full, this is a fault of the harness. Please report it.",
    )


def warm_up(flows: Iterable[Flow], board: BoardType) -> None:
    """A process's first lowering takes seconds longer. After this one, no worker's is the first."""
    import torch

    backends = {flow.backend.name for flow in flows}
    was_disabled, log.disabled = log.disabled, True
    noted, steps = remarks.take(), steps_taken.copy()
    try:
        with torch.random.fork_rng(devices=[]):
            model, inputs = torch.nn.Conv2d(8, 8, 3), (torch.randn(1, 8, 4, 4),)
        for flow in built_in_flows():
            if flow.backend.name in backends:
                with suppress(HarnessError):  # Whatever is wrong shows again with a real subject.
                    request = Request(model, inputs, flow=flow, board=board, is_cached=False)
                    request.program.reference(inputs)
    finally:
        log.disabled = was_disabled
        remarks.take()
        remarks.add(noted)
        steps_taken.subtract(steps_taken - steps)
