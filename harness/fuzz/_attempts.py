"""Attempts to check a generated test, each in a worker that holds the boards itself."""

from __future__ import annotations

import shutil
import signal
import tempfile
import traceback
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from harness._options import declared
from harness._text import remarks
from harness.errors import BenchFault, Cause, HarnessError, Mismatch
from harness.flows import Flow
from harness.fuzz._script import channels_last_inputs
from harness.fuzz._test_file import ModelTest
from harness.lab import executorch_versions
from harness.program import Request
from harness.record import Result, observe
from harness.run import Board
from harness.verdict import Tolerance, check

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
    channels_last: Sequence[int] = ()
    """The positions of the inputs that the program takes channels-last."""
    result: Result | None = None
    """The figures of a pass, where two sides are compared."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Those of the ExecuTorch package that compiled it."""
    board_versions: Mapping[str, str] = field(default_factory=dict)
    """All that its board's latest run recorded. It is empty before the first."""
    old: AttemptOutcome | None = None
    """The outcome of the same test on the old side, if that was asked for."""

    @property
    def is_lost(self) -> bool:
        """Whether a bench fault left it without a verdict."""
        return bool(self.cause and self.cause.culprit == "bench")

    def call_in(self, test: ModelTest) -> int | None:
        """The call at fault."""
        file, _, line = (self.cause.source if self.cause else "").rpartition(":")
        return test.lines.get(int(line)) if file.endswith(FILE) else None


@dataclass
class Attempts:
    """Lowers a test once, and checks it on the first board, or on the old side's too."""

    boards: Sequence[Board]
    flow: Flow
    folder: Path
    compile_seconds: float
    compares: bool
    """Whether two sides are compared. It then takes figures, and no known bug excuses a failure."""
    _turns: int = 0

    def __call__(self, test: ModelTest, *, with_old: bool) -> AttemptOutcome:
        new, *old = self._outcomes(test, self.flow, self.boards if with_old else self.boards[:1])
        outcome = replace(new, remarks=remarks.take(), old=next(iter(old), None))
        kind = outcome.cause.kind if outcome.cause else ""
        if kind in _NO_KERNEL and not self.compares:
            (plain,) = self._outcomes(test, "float", self.boards[:1])
            if plain.is_lost:
                outcome = plain
            elif plain.cause and plain.cause.kind in _NO_KERNEL:
                outcome = replace(outcome, is_unsupported=True)
        elif kind == "bad request":
            (plain,) = self._outcomes(test, self.flow, self.boards[:1], with_plainest_model=True)
            outcome = replace(outcome, is_wrong_option=plain.message == outcome.message)
        remarks.take()
        return outcome

    def _outcomes(
        self,
        test: ModelTest,
        flow: Flow | str,
        boards: Sequence[Board],
        *,
        with_plainest_model: bool = False,
    ) -> list[AttemptOutcome]:
        outcomes: list[AttemptOutcome] = []
        requests: list[Request] = []

        def check_model(model: Any, samples: Any, **keywords: Any) -> None:
            if with_plainest_model:
                model, samples = torch.nn.Linear(8, 8), (torch.randn(1, 8),)
                keywords |= {"name": "Model", "calibration": None, "dynamic_shapes": None}
            bounds = {
                x.name: keywords.pop(x.name) for x in declared(Tolerance) if x.name in keywords
            }
            checking = {name: keywords.pop(name) for name in _TIMING if name in keywords}
            keywords |= {"flow": flow, "board": boards[0].benches[0].type, "is_cached": False}
            requests.append(
                request := Request(model, samples, weights=boards[0].weights, **keywords)
            )
            self._compile(request)
            checking["tolerance"] = Tolerance(**bounds)
            outcomes.extend(self._on_each(boards, request, checking))

        try:
            file = self.folder / FILE
            for name, content in test.files(file.stem).items():
                file.with_name(name).write_bytes(content)
            with warnings.catch_warnings(action="ignore"):
                test.run(file, check_model)
        except Exception as error:
            outcomes = [self._failed(error)] * len(boards)
        layout: Sequence[int] = ()
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            layout = channels_last_inputs(requests[0])
        return [
            replace(
                outcome,
                channels_last=layout,
                versions=executorch_versions(),
                board_versions=board.evidence().provenance.versions,
            )
            for outcome, board in zip(outcomes, boards, strict=True)
        ]

    def _compile(self, request: Request) -> None:
        # The alarm ends this process: a compiler that hangs may be past any handler.
        signal.setitimer(signal.ITIMER_REAL, self.compile_seconds)
        try:
            _ = request.program
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _on_each(
        self, boards: Sequence[Board], request: Request, checking: Mapping[str, Any]
    ) -> list[AttemptOutcome]:
        # Both sides may need one real board. Taking turns to start halves its flashing.
        self._turns += 1
        found: dict[Board, AttemptOutcome] = {}
        for board in boards if self._turns % 2 else reversed(boards):
            try:
                verdict = check(board, request.program, request.samples, **checking)
                if verdict.failure and not verdict.runs:  # No board had a part in it.
                    return [self._failed(verdict.failure)] * len(boards)
                verdict.raise_on_mismatch()
                result = _measured(board, request, checking) if self.compares else None
                found[board] = AttemptOutcome(is_weak=bool(verdict.warnings), result=result)
            except Exception as error:
                found[board] = self._failed(error)
        return [found[board] for board in boards]

    def _failed(self, error: Exception) -> AttemptOutcome:
        if isinstance(error, OSError | MemoryError):
            return lost_to(error)
        if isinstance(error, HarnessError):
            if self.compares:
                error.sections.pop("known bug", None)
            is_of_compiler = error.cause.stage in ("export", "quantize", "lower")
            has_raised = is_of_compiler and not isinstance(error, Mismatch)
            return (has_raised and _out_of_room()) or AttemptOutcome(error.cause, str(error))
        place = traceback.extract_tb(error.__traceback__)[-1]
        raised = f"{Path(place.filename).name}:{place.name} ({type(error).__name__})"
        text = f"The harness has a bug:\n{''.join(traceback.format_exception(error))}"
        return _out_of_room() or AttemptOutcome(Cause("bench fault", "harness", check=raised), text)


def _measured(board: Board, request: Request, checking: Mapping[str, Any]) -> Result:
    """Takes the figures on the ordinary samples, as clipping a hard one would drown any other loss.

    A profile gives the count of each kernel. A host's times are not compared.
    """
    samples, is_timed = request.calibration or request.samples, board.cpu != "host"
    verdict = check(board, request.program, samples, **{**checking, "profile": is_timed})
    verdict.raise_on_mismatch()
    return observe("graph", request.program, verdict.runs[0], verdict)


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
