"""Checks one graph's test, in a worker."""

from __future__ import annotations

import signal
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness._text import remarks
from harness.errors import Cause, HarnessError
from harness.flows import Flow
from harness.fuzz._findings import FindingStatus
from harness.fuzz._test_file import ModelTest
from harness.program import Request
from harness.run import Board
from harness.verdict import Tolerance, check

# The name under which a test is run, until it has a file of its own.
FILE = "test_generated_graph.py"
_NO_KERNEL = ("missing kernel", "unsupported")


@dataclass(frozen=True)
class Outcome:
    cause: Cause | None = None
    """None for a pass."""
    message: str = ""
    is_unsupported: bool = False
    """Whether ExecuTorch cannot run the graph in floats either."""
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

    def __call__(self, test: ModelTest) -> Outcome:
        test.save(self._file)
        cause, message = self._failure(test, self._flow)
        seen = remarks.take()
        is_unsupported = False
        if cause and cause.kind in _NO_KERNEL:
            plain = self._failure(test, "float")[0]
            is_unsupported = bool(plain and plain.kind in _NO_KERNEL)
            remarks.take()
        return Outcome(cause, message, is_unsupported, seen)

    def _failure(self, test: ModelTest, flow: Flow | str) -> tuple[Cause | None, str]:
        def check_model(model: Any, samples: Any, **keywords: Any) -> None:
            bounds = {k: keywords.pop(k) for k in ("atol", "rtol", "lsb") if k in keywords}
            request = Request(
                model,
                samples,
                board=self._board.benches[0].type,
                weights=self._board.weights,
                is_cached=False,
                **{**keywords, "flow": flow},
            )
            # The alarm ends this process: a compiler that hangs may be past any handler.
            signal.setitimer(signal.ITIMER_REAL, self._seconds)
            try:
                program = request.program
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
            verdict = check(self._board, program, request.samples, tolerance=Tolerance(**bounds))
            verdict.raise_on_mismatch()

        try:
            with warnings.catch_warnings(action="ignore"):
                test.run(self._file, check_model)
        except HarnessError as error:
            return error.cause, str(error)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raised = f"{Path(place.filename).name}:{place.name} ({type(error).__name__})"
            text = f"The harness has a bug:\n{traceback.format_exc()}"
            return Cause("bench fault", "harness", check=raised), text
        return None, ""


def after_death(exit_code: int, compile_seconds: float) -> Outcome:
    """What it means that a worker ended in the middle of an attempt."""
    if exit_code == -signal.SIGALRM:
        text = f"The compiler did not end within {compile_seconds:g} s."
        return Outcome(Cause("hang", "flow", "lower"), text)
    if exit_code == -signal.SIGKILL:
        return Outcome(Cause("bench fault", "bench"), "A worker was killed, perhaps for memory.")
    how = signal.Signals(-exit_code).name if exit_code < 0 else f"exit status {exit_code}"
    return Outcome(Cause("crash", "flow", "lower"), f"Compiling it ended Python with {how}.")
