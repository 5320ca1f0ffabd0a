"""A failure folder's failure, brought to GDB."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.errors import ModelFailure
from harness.run import Board, GdbSession
from harness.verdict._folder import load_trial
from harness.verdict._replay import replay
from harness.verdict._verdict import Verdict


def replay_under_gdb(
    board: Board,
    folder: Path | str,
    announce: Callable[[GdbSession], None],
    *,
    failures: Path | None = None,
) -> Verdict:
    """Repeats the failure, then stops in the kernel at fault until GDB leaves, and raises it.

    It returns only if the check passes now.
    """
    board.require_debuggable()
    try:
        verdict = replay(board, folder, failures=failures)
        verdict.raise_on_mismatch()
        return verdict
    except ModelFailure as error:
        failure = error
    if failure.instruction is None:
        failure.message += "\nNo one kernel is at fault, so there is nowhere to stop for GDB."
        raise failure
    trial = load_trial(Path(folder))
    numbers = trial.leading_to(failure.sample)
    methods: Any = [trial.methods[number].name for number in numbers]
    board.debug(
        trial.program,
        [trial.samples[number] for number in numbers],
        failure.instruction,
        announce,
        method=methods,
    )
    raise failure
