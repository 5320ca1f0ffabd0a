"""A failure folder for a run that a test judged by itself."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.program import as_samples
from harness.verdict import _interpreter
from harness.verdict._check import _how_to_repeat, _keep
from harness.verdict._diagnosis import aside
from harness.verdict._folder import save_arrays
from harness.verdict._judge import Results
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array, Program
    from harness.run import Board


def keep_run(
    board: Board,
    program: Program,
    inputs: Any,
    outputs: Sequence[Array] | None,
    *,
    method: str | None,
    failures: Path,
    name: str,
    seed: int | None,
) -> list[str]:
    """Returns what to tell the user. `outputs` is None for a run that did not end."""
    notes: list[str] = []
    with aside("Keeping the run", notes):
        samples = as_samples(inputs)
        expected: Results
        if program.has_reference:
            expected, source = program.reference(samples, method), program.reference_name
        elif outputs is not None:
            expected, source = [outputs], "the outputs of the run that failed"
        else:
            expected, source = _interpreter.interpret(program, samples, method), _interpreter.NAME
        trial = Trial(
            program, method, samples, expected, source, False, Tolerance(), name=name, seed=seed
        )
        folder = _keep(board, trial, failures, notes)
        if folder and outputs is not None:
            save_arrays(folder, "output", [outputs])
        notes += _how_to_repeat(board, trial, folder)
    return notes
