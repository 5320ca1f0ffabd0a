"""A lineup is one subject's programs. They are made and judged here, or in a forked worker.

In a worker each subject starts from the same state, whatever another subject's code did to a
module or a global, and all of its memory is given back.
"""

from __future__ import annotations

import signal
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from harness._system import Channel, HungUp, WorkerPool
from harness._text import log, remarks, steps_taken
from harness.bench._against import judge_against
from harness.bench._files import write_for_inspector
from harness.bench._lent_board import BoardCall, LentBoard, SentProgram
from harness.bench._measurement import Measurement, as_results
from harness.bench._meter import Meter, Outcome
from harness.bench._subject import Combination
from harness.errors import BenchFault, HarnessError, ModelFailure, Unsupported
from harness.flows import Flow, built_in_flows
from harness.lab import BoardType
from harness.program import Program, Request
from harness.record import OPERATORS_ALONE, Result, kept_operators

_ROUNDS = 5
# A busy spell can outlast those, so a change of time must also survive these, spread over a while.
_ROUNDS_TO_CONFIRM = 20
_PAUSE_SECONDS = 0.05
_OPERATORS = "operators"
# From so many different subjects on, one image with every kernel beats growing it for each.
_MANY_SUBJECTS = 20


class Lineup(Protocol):
    """A subject in each of its flows and placements. A side is the position of a meter."""

    @property
    def jobs(self) -> Sequence[Combination]: ...

    def operators(self) -> set[str]:
        """The operators that the programs need. It returns once they are all lowered."""

    def measure(self, number: int, sides: Sequence[int]) -> list[Outcome]:
        """The job of that number, on each of the sides."""

    def close(self) -> None: ...


class OwnLineup:
    def __init__(self, jobs: Sequence[Combination], meters: Sequence[Meter]) -> None:
        self.jobs, self._meters = jobs, meters

    def operators(self) -> set[str]:
        programs = filter(None, (job.prepared.program for job in self.jobs))
        return {name for program in programs for name in program.operators}

    def measure(self, number: int, sides: Sequence[int]) -> list[Outcome]:
        job, meters = self.jobs[number], [self._meters[side] for side in sides]
        first = [meter.measure(job) for meter in meters]
        for meter, outcome in zip(meters, first, strict=True):
            if meter.inspector and outcome.measurement.total and outcome.program:
                write_for_inspector(outcome.measurement, outcome.program, meter.inspector)
        if not all(meter.takes_rounds for meter in meters):
            return first
        best = quickest(
            [outcome.measurement for outcome in first],
            lambda side: meters[side].measure(job).measurement,
            meters[-1].old,
        )
        return [replace(each, measurement=m) for each, m in zip(first, best, strict=True)]

    def close(self) -> None:
        self.jobs = ()


def made(jobs: Sequence[Combination]) -> list[Combination]:
    """Copies of one subject's jobs, which hold its model and programs only as long as they last."""
    subject = jobs[0].subject.made()
    return [replace(job, subject=subject) for job in jobs]


def quickest(
    first: Sequence[Measurement], again: Callable[[int], Measurement], old: Sequence[Result]
) -> list[Measurement]:
    """Measures the sides in turn. `first` has each side's first round, and `again` takes a side.

    `old` is the earlier run that a single side is set against, if any.
    """
    best = list(first)
    for number in range(1, _ROUNDS + _ROUNDS_TO_CONFIRM):
        if number >= _ROUNDS:
            if not _has_moved(as_results(best[:-1]) or old, best[-1]):
                break
            time.sleep(_PAUSE_SECONDS)
        best = [_quicker(m, again(side)) if m.total else m for side, m in enumerate(best)]
    return best


def _has_moved(old: Sequence[Result], new: Measurement) -> bool:
    ((_, comparison),) = judge_against(old, as_results([new]))
    findings = comparison.findings if comparison else ()
    return any(each.measure in ("latency", OPERATORS_ALONE) for each in findings)


def _quicker(best: Measurement, latest: Measurement) -> Measurement:
    """Other work only ever adds time. A round that failed stands, however the others went."""
    if not (best.total and latest.total):
        return latest
    found = latest if latest.total.median < best.total.median else best
    if not found.result or len(best.operators) != len(latest.operators):
        return found
    # Operators are timed in a pass of their own, which may have been quickest in another round.
    pairs = zip(best.operators, latest.operators, strict=True)
    operators = tuple(min(pair, key=lambda op: op.ticks) for pair in pairs)
    result = replace(
        found.result,
        operators=kept_operators(operators),
        # The quickest counts are about as steady as the quietest round.
        spread=min(each.result.spread for each in (best, latest) if each.result),
    )
    return replace(found, operators=operators, result=result)


class ForkedLineup:
    """A lineup in forked workers, which start to lower at once. Its programs lack references."""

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


def lineups(
    plan: Sequence[Sequence[Combination]],
    meters: Sequence[Meter],
    workers: int,
    size: int,
    *,
    keep: bool,
) -> Generator[list[Lineup]]:
    """Groups of `size`, in order. Each lasts until the next is asked for.

    With `keep`, programs stay in the plan's own jobs.
    """
    waiting, ahead, group = deque(plan), deque[Lineup](), list[Lineup]()
    boards, flows = [m.board for m in meters], {job.flow for jobs in plan for job in jobs}
    runs_code = any(jobs[0].subject._make for jobs in plan)
    forks = len(plan) > 1 and not keep and (workers > 1 or runs_code)
    # A host times its own processor, so there nothing is lowered while anything is measured.
    overlaps = forks and workers > 1 and all(board.cpu != "host" for board in boards)
    if forks:
        warm_up(filter(None, flows), boards[-1].benches[0].type)
    if len({jobs[0].subject.name for jobs in plan}) >= _MANY_SUBJECTS:
        for board in boards:
            board.expect_sweep()

    def start_more() -> None:
        while waiting and len(ahead) < (max(workers, 1) if forks else 1):
            jobs = waiting.popleft()
            if forks and jobs[0].flow:
                ahead.append(ForkedLineup(pool, jobs, meters))
            else:
                is_kept = keep and not jobs[0].subject._make
                ahead.append(OwnLineup(jobs if is_kept else made(jobs), meters))

    with WorkerPool() as pool:
        while waiting or ahead:
            if not ahead:
                start_more()
            operators = (ahead[0].operators(),) if overlaps else [x.operators() for x in ahead]
            group.append(ahead.popleft())
            if overlaps:
                start_more()
            for board in boards:
                with suppress(Unsupported):  # It will say so again in its turn.
                    board.expect(set().union(*operators))
            if len(group) == size or not (waiting or ahead):
                yield group
                while group:
                    group.pop().close()
