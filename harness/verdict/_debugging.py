"""A failure folder's failure, brought to GDB."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.errors import HarnessError, ModelFailure
from harness.run import Board, GdbSession
from harness.verdict._folder import load_trial
from harness.verdict._replay import as_it_failed, replay
from harness.verdict._verdict import Verdict


def replay_under_gdb(
    board: Board,
    folder: Path | str,
    announce: Callable[[GdbSession], None],
    *,
    failures: Path | None = None,
    weights: str | None = None,
) -> Verdict:
    """Repeats the failure, then stops in the kernel at fault until GDB leaves, and raises it.

    It returns only if the check passes now.
    """
    board.require_debuggable()
    try:
        verdict = replay(board, folder, failures=failures, weights=weights)
        verdict.raise_on_mismatch()
        return verdict
    except ModelFailure as error:
        failure = error
    if failure.instruction is None:
        raise failure.add("next", "No one kernel is at fault, so there is nowhere to stop for GDB.")
    trial = load_trial(folder := Path(folder).expanduser())
    numbers = trial.leading_to(failure.sample)
    methods: Any = [trial.methods[number].name for number in numbers]
    samples = [trial.samples[number] for number in numbers]
    try:
        with as_it_failed(board, folder, weights):
            board.debug(trial.program, samples, failure.instruction, announce, method=methods)
    except HarnessError as error:
        error.add("context", failure.message, "Stopping there for GDB failed:")
        raise
    raise failure
