"""Runs the check of a failure folder again."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import Mismatch, ModelFailure
from harness.verdict._check import run_and_judge, run_trial
from harness.verdict._folder import load_outputs, load_trial
from harness.verdict._verdict import Verdict

if TYPE_CHECKING:
    from harness.run import Board


def replay(board: Board, folder: Path | str, *, failures: Path | None = None) -> Verdict:
    """Run a failure folder's check again. The folder is only read."""
    trial = load_trial(Path(folder))
    if trial.expected:
        return run_and_judge(board, trial, failures)
    outputs, failed = (
        [run.outputs for run in run_trial(board, trial, failures)],
        load_outputs(Path(folder)),
    )
    outcome = "other outputs than" if failed else "outputs, unlike"
    if failed and trial.compare(outputs, failed).passed:
        raise Mismatch(f"{board.name} gives the same outputs as the run that its test failed.")
    raise ModelFailure(
        f"{board.name} gives {outcome} the run that its test failed. That test judged them by "
        "itself, and the folder has no reference to say whether these are right.",
        hint="Run the test again.",
    ).because(kind="mismatch", culprit="unknown", stage="compare")
