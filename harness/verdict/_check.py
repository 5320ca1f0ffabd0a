"""Runs a program on a board and gives the verdict."""

from __future__ import annotations

import shlex
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import ModelFailure, Unsupported
from harness.program import Program, as_samples, read_program
from harness.verdict import _interpreter
from harness.verdict._describe import describe_judgement, error_profile
from harness.verdict._diagnosis import Diagnosis, aside, diagnose
from harness.verdict._folder import (
    load_trial,
    new_folder,
    save_arrays,
    save_evidence,
    save_text,
    save_trial,
)
from harness.verdict._given import as_labels, as_results
from harness.verdict._judge import Judgement
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict
from harness.verdict._weakness import WeakReferenceWarning, weaknesses

if TYPE_CHECKING:
    from harness.run import Board

_DEFAULT = Tolerance()


def check(
    board: Board,
    program: Program | Path | str,
    samples: Any,
    *,
    tolerance: Tolerance | None = None,
    expected: Any = None,
    reference_name: str = "",
    labels: Any = None,
    method: str | None = None,
    repeat: int = 1,
    warmup: int | None = None,
    profile: bool = False,
    failures: Path | None = None,
    name: str = "",
    seed: int | None = None,
) -> Verdict:
    """Run `samples` in order, and compare every output with the reference, or with `expected`.

    A mismatch comes back as a verdict that has not passed. It gets a new folder under
    `failures`, as does a `ModelFailure` of the board, which is raised.
    """
    program = _as_program(program)
    tolerance = tolerance or _DEFAULT
    samples = as_samples(samples)
    for sample in samples:
        program.prepare_inputs(sample, method)  # A bad input is named here, not by PyTorch.
    if not program.method(method).outputs:
        raise ModelFailure(
            f"{program.name} has no output to check.", hint="Return a tensor from the model."
        )
    if tolerance.min_accuracy is not None and labels is None:
        raise ModelFailure("min_accuracy is set without labels.", hint="Give labels= too.")
    if expected is not None:
        wanted, source = as_results(expected, len(samples)), "the given expected outputs"
    elif program.has_reference:
        wanted, source = program.reference(samples, method), program.reference_name
    else:
        wanted, source = _interpreter.interpret(program, samples, method), _interpreter.NAME
    trial = Trial(
        program,
        method,
        samples,
        wanted,
        reference_name or source,
        expected is not None,
        tolerance,
        None if labels is None else as_labels(labels),
        repeat,
        warmup,
        profile,
        name or program.name,
        seed,
    )
    return _conduct(board, trial, failures)


def check_bundled(
    board: Board,
    program: Program | Path | str,
    *,
    tolerance: Tolerance | None = None,
    failures: Path | None = None,
    name: str = "",
) -> tuple[Verdict, ...]:
    """Check a bundled program against its own expected outputs: one verdict for each method."""
    program = _as_program(program)
    if not program.bundled_cases:
        raise ModelFailure(
            f"{program.name} holds no test cases.",
            hint="Give a bundled program (.bpte), or use check() with inputs of your own.",
        )
    verdicts = []
    for method in dict.fromkeys(case.method for case in program.bundled_cases):
        cases = [case for case in program.bundled_cases if case.method == method]
        trial = Trial(
            program,
            method,
            [tuple(case.inputs) for case in cases],
            as_results([tuple(case.outputs) for case in cases], len(cases)),
            "the bundled expected outputs",
            expected_is_given=True,
            tolerance=tolerance or _DEFAULT,
            name=f"{name or program.name}-{method}",
        )
        verdicts.append(_conduct(board, trial, failures))
    return tuple(verdicts)


def replay(board: Board, folder: Path | str, *, failures: Path | None = None) -> Verdict:
    """Run a failure folder's check again. The folder is only read."""
    return _conduct(board, load_trial(Path(folder)), failures)


def _as_program(program: Program | Path | str) -> Program:
    return program if isinstance(program, Program) else read_program(Path(program))


def _conduct(board: Board, trial: Trial, failures: Path | None) -> Verdict:
    board.clear_evidence()
    try:
        runs = board.run_sequence(
            trial.program,
            trial.samples,
            repeat=trial.repeat,
            warmup=trial.warmup,
            profile=trial.profile,
            method=trial.method,
        )
    except Unsupported:
        raise
    except ModelFailure as error:
        notes: list[str] = []
        if folder := _keep(board, trial, failures, notes):
            with aside("Writing the failure folder", notes):
                save_text(folder / "explanation.txt", f"{error}\n")
            error.logs = error.logs or folder
        error.message = "\n".join([error.message, *notes, *_how_to_repeat(board, trial, folder)])
        raise
    judgement = trial.judge([run.outputs for run in runs])
    verdict = Verdict(judgement.passed, tuple(runs), *judgement.largest_error(), judgement.metrics)
    if not verdict.passed:
        return _explained(verdict, board, trial, judgement, failures)
    weak = weaknesses(judgement.comparisons)
    for weakness in weak:
        warnings.warn(f"{trial.name}: {weakness}", WeakReferenceWarning, stacklevel=3)
    return replace(verdict, warnings=weak) if weak else verdict


def _explained(
    verdict: Verdict, board: Board, trial: Trial, judgement: Judgement, failures: Path | None
) -> Verdict:
    actual = [run.outputs for run in verdict.runs]
    lines = [
        f"{trial.program.name} ({trial.program.flow}) on {board.name} "
        f"does not match {trial.reference_name}."
    ]
    notes: list[str] = []
    # The evidence is kept first: the diagnosis talks to the board again.
    folder = _keep(board, trial, failures, notes)
    if folder:
        with aside("Saving the board's outputs", notes):
            save_arrays(folder, "output", actual)
    with aside("Describing the mismatch", notes):
        lines += describe_judgement(judgement, trial.tolerance)
        if worst := judgement.worst():
            verdict = replace(verdict, error_profile=error_profile(worst.comparison))
    diagnosis = Diagnosis()
    with aside("The diagnosis", notes):
        diagnosis = diagnose(board, trial, actual, judgement)
    lines += filter(None, [diagnosis.finding, *diagnosis.lines])
    if folder:
        with aside("Writing the failure folder", notes):
            save_text(folder / "explanation.txt", "\n".join([*lines, *notes, ""]))
            save_arrays(folder, "host", diagnosis.host or ())
    return replace(
        verdict,
        explanation="\n".join([*lines, *notes, *_how_to_repeat(board, trial, folder)]),
        diverging_operator=diagnosis.operator,
        folder=folder,
        culprit=diagnosis.culprit,
    )


def _keep(board: Board, trial: Trial, failures: Path | None, notes: list[str]) -> Path | None:
    if failures is None:
        return None
    folder = evidence = None
    with aside("Collecting the board's log", notes):
        evidence = board.evidence()
    with aside(f"Writing a failure folder in {failures}", notes):
        folder = new_folder(Path(failures), trial.name)
        save_trial(folder, trial, board.name, evidence)
        if evidence:
            save_evidence(folder, evidence)
    return folder


def _how_to_repeat(board: Board, trial: Trial, folder: Path | None) -> list[str]:
    lines = [] if trial.seed is None else [f"Seed: {trial.seed}"]
    if folder:
        lines.append(f"Run it again: et-hil replay {shlex.quote(str(folder))} --board {board.name}")
    return lines
