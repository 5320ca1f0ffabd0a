"""Runs the check of a failure folder again, also up to the kernel at fault for GDB."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.errors import Cause, HarnessError, Mismatch, ModelFailure
from harness.run import Board, GdbSession
from harness.verdict._board_link import BoardLink
from harness.verdict._check import with_warnings
from harness.verdict._compare import Results
from harness.verdict._folder import load_failure, load_outputs, load_trial
from harness.verdict._links import check_trial, explaining
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict

_UNEXPLAINED = Cause("mismatch", stage="compare")


def replay(
    board: Board, folder: Path | str, *, failures: Path | None = None, weights: str | None = None
) -> Verdict:
    """Run a failure folder's check again, with the options that it failed with.

    `weights` tries another place for them. The folder is only read.
    """
    folder = Path(folder).expanduser()
    trial = load_trial(folder)
    failed = load_outputs(folder, trial)
    with as_it_failed(board, folder, weights) as lacking:
        if not trial.expected:
            raise _without_reference(board, trial, failed, failures)
        verdict = with_warnings(check_trial(board, trial, failures), trial.name)
    if not verdict.passed:
        return verdict
    cause = load_failure(folder).cause
    if reason := _why_no_pass(cause, [run.outputs for run in verdict.runs], failed):
        text = (
            f"{trial.program.name} on {board.name} is within the tolerance of "
            f"{trial.reference_name}, but {reason}\nOnly the test itself can judge it: run that."
        )
        return replace(verdict, failure=Mismatch(text).because(**vars(cause or _UNEXPLAINED)))
    return replace(verdict, unchecked=(*verdict.unchecked, *lacking))


@contextmanager
def as_it_failed(
    board: Board, folder: Path, weights: str | None = None
) -> Iterator[tuple[str, ...]]:
    """Meanwhile the board has the folder's options. Gives those that it runs without."""
    options, other = load_failure(folder).options, []
    if weights not in (None, options.weights):
        other.append(f"weights in {options.weights}")
        options = replace(options, weights="sram")
    with (
        board.placing(weights=weights or board.weights, cached_pools=board.cached_pools),
        options.added_to(board) as lacking,
    ):
        yield (*other, *lacking)


def _why_no_pass(cause: Cause | None, outputs: Results, failed: Results) -> str:
    """A replay has neither the model nor the test's assertions, which may have seen more."""
    if cause and cause.kind not in ("mismatch", "bound missed"):
        return ""
    if cause and cause.culprit in ("rewrite", "lowering"):
        return f"the program itself is wrong, on any board: {cause.summary}."
    if failed and _contents(outputs) == _contents(failed):
        return "it gives the same outputs as the run that its test failed."
    return ""


def _contents(outputs: Results) -> list[bytes]:
    return [array.tobytes() for sample in outputs for array in sample]


def _without_reference(
    board: Board, trial: Trial, failed: Results, failures: Path | None
) -> ModelFailure:
    with explaining(link := BoardLink(board, trial), board, failures):
        link.run()
    outputs = [run.outputs for run in link.runs]
    if failed and trial.compare(outputs, failed).passed:
        return Mismatch(f"{board.name} gives the same outputs as the run that its test failed.")
    outcome = "other outputs than" if failed else "outputs, unlike"
    return ModelFailure(
        f"{board.name} gives {outcome} the run that its test failed. That test judged them by "
        "itself, and the folder has no reference to say whether these are right.",
        hint="Run the test again.",
    ).because(kind="mismatch", culprit="unknown", stage="compare")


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
