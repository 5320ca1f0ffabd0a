"""Who is wrong: the reference, ExecuTorch on every machine, or this board."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from harness.errors import HarnessError, ModelFailure
from harness.verdict import _interpreter
from harness.verdict._compare import compare
from harness.verdict._divergence import Divergence, find_divergence
from harness.verdict._judge import Judgement, Results
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.run import Board
    from harness.verdict._verdict import Culprit

_FINDINGS: dict[Culprit, str] = {
    "board": "The board differs: ExecuTorch's host runtime agrees with the reference.",
    "executorch": (
        "ExecuTorch differs from PyTorch everywhere: its host runtime gives the board's values."
    ),
    "reference": (
        "The references disagree, which is a host problem and not the board's: "
        "the board agrees with {second}, and not with {first}."
    ),
    "unknown": "All three differ: the reference, ExecuTorch's host runtime and the board.",
}


@dataclass
class Diagnosis:
    culprit: Culprit = "unknown"
    finding: str = ""
    lines: list[str] = field(default_factory=list)
    operator: str = ""
    host: Results | None = None


@contextmanager
def aside(what: str, notes: list[str]) -> Iterator[None]:
    """For work that only explains a verdict. Its failure becomes a note, and changes nothing."""
    try:
        yield
    except Exception as error:
        cause = error.message if isinstance(error, HarnessError) else repr(error)
        notes.append(f"{what} failed: {cause}")


def diagnose(board: Board, trial: Trial, actual: Results, judgement: Judgement) -> Diagnosis:
    diagnosis = Diagnosis()
    worst = judgement.worst()
    if worst is None:
        return diagnosis
    if not judgement.misses and trial.judge(trial.expected).objections:
        diagnosis.culprit = "reference"
        diagnosis.finding = (
            "The reference itself misses the bound: the model or labels are at fault."
        )
        return diagnosis
    with aside("Running ExecuTorch's host runtime", diagnosis.lines):
        _ask_host_runtime(board, trial, actual, diagnosis)
    with aside("Computing PyTorch's own reference", diagnosis.lines):
        if diagnosis.culprit != "board" and _pytorch_sides_with_board(trial, actual):
            _blame_reference(diagnosis, trial, trial.program.reference_name)
            return diagnosis
    with aside("The search for the first diverging operator", diagnosis.lines):
        sample = (judgement.misses[0] if judgement.misses else worst).sample
        _step_through(board, trial, actual, sample, diagnosis)
    return diagnosis


def _ask_host_runtime(board: Board, trial: Trial, actual: Results, diagnosis: Diagnosis) -> None:
    try:
        runs = board.host_runtime().run_sequence(trial.program, trial.samples, method=trial.method)
    except ModelFailure as error:
        diagnosis.finding = "There are two results only, the reference's and the board's."
        diagnosis.lines.append(f"ExecuTorch's host runtime cannot run this: {error.message}")
        return
    diagnosis.host = host = [run.outputs for run in runs]
    if trial.judge(host).passed:
        diagnosis.culprit = "board"
    elif not trial.judge(actual, host).misses:
        diagnosis.culprit = "executorch"
    diagnosis.finding = _FINDINGS[diagnosis.culprit]


def _pytorch_sides_with_board(trial: Trial, actual: Results) -> bool:
    if not (trial.expected_is_given and trial.program.has_reference):
        return False
    return trial.judge(actual, trial.program.reference(trial.samples, trial.method)).passed


def _blame_reference(diagnosis: Diagnosis, trial: Trial, second: str) -> None:
    diagnosis.culprit = "reference"
    diagnosis.finding = _FINDINGS["reference"].format(first=trial.reference_name, second=second)


def _step_through(
    board: Board, trial: Trial, actual: Results, sample: int, diagnosis: Diagnosis
) -> None:
    steps = board.trace(trial.program, trial.samples[: sample + 1], method=trial.method)
    divergence = find_divergence(trial, steps)
    diagnosis.operator = divergence.operator
    diagnosis.lines += divergence.lines
    written = {index: array for step in steps for index, array in step.outputs.items()}
    method = trial.program.method(trial.method)
    again = [_interpreter.look_up(method, written, index) for index in method.outputs]
    pairs = zip(actual[sample], again, strict=True)
    if all(x is None or compare(first, x, trial.tolerance).passed for first, x in pairs):
        if any(x is None for x in again):
            divergence = replace(divergence, every_step_agrees=False)
        _settle(divergence, trial, sample, diagnosis)
        return
    diagnosis.culprit = "board"
    diagnosis.finding = "The board differs, and from itself."
    diagnosis.lines.append(
        "Stepped through, the board computed other values than it first returned: the fault "
        "comes and goes, or strikes after the last operator. Suspect memory, caches or timing."
    )


def _settle(divergence: Divergence, trial: Trial, sample: int, diagnosis: Diagnosis) -> None:
    """Use the operators' own evidence where the three results left the question open."""
    if diagnosis.host is None and divergence.operator:
        diagnosis.culprit = "board"
        diagnosis.finding = "The board differs: one of its operators disagrees with PyTorch."
    elif divergence.every_step_agrees and diagnosis.culprit != "board":
        if sample > 0 and trial.program.method(trial.method).state:
            diagnosis.lines.append("The state left by earlier samples was not examined.")
            return
        _blame_reference(diagnosis, trial, _interpreter.NAME)
        diagnosis.lines.append(
            "Either the reference is wrong, or export and lowering changed what the model computes."
        )
