"""Keeps a failure in a folder, and says how to repeat it."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import Cause, ModelFailure, WrongConversion
from harness.lab import board_types
from harness.program import Request, as_samples, keep_model
from harness.verdict import _interpreter
from harness.verdict._board_options import BoardOptions
from harness.verdict._diagnosis import noting_failure
from harness.verdict._folder import FailureFolder, new_folder
from harness.verdict._judge import Results
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array, Program
    from harness.run import Board, Evidence

_MOST_SAMPLES_KEPT = 16


def evidence_of(board: Board, notes: list[str]) -> Evidence | None:
    """To be taken before anything else talks to the board."""
    with noting_failure("Collecting the board's log", notes):
        return board.evidence()
    return None


def keep(
    board: Board,
    trial: Trial,
    evidence: Evidence | None,
    failures: Path | None,
    notes: list[str],
    wrong_samples: Sequence[int] = (),
) -> FailureFolder | None:
    folder = None
    with noting_failure(f"Writing a failure folder in {failures}", notes):
        if failures is not None:
            folder = FailureFolder(new_folder(Path(failures), trial.name), trial, wrong_samples)
            folder.save_trial(board, evidence)
    return folder


def save_report(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Returns what to tell the user."""
    if not files:
        return []
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [f"For a bug report, {folder} has {', '.join(files)}."]


@contextmanager
def keeping_wrong_conversion(failures: Path | None, name: str) -> Iterator[None]:
    """Gives a `WrongConversion` that is raised inside a new folder under `failures`."""
    try:
        yield
    except WrongConversion as error:
        notes: list[str] = []
        with noting_failure(f"Writing a failure folder in {failures}", notes):
            if failures is not None:
                error.logs = folder = new_folder(Path(failures), name)
                (folder / "explanation.txt").write_text(f"{error}\n", encoding="utf-8")
                notes += save_report(folder / "partition", error.files)
        error.message = "\n".join([error.message, *notes])
        raise


def compile_keeping_failure(request: Request, failures: Path, name: str, board: str) -> Program:
    """The request's program. A model that its compiler fails on gets a folder, to be shrunk."""
    try:
        with keeping_wrong_conversion(failures, name):
            return request.program
    except ModelFailure as error:
        if error.cause.kind in ("compiler error", "mismatch"):
            with suppress(Exception):  # The failure itself is what the user must see.
                folder = error.logs or new_folder(failures, name)
                method = request.method if isinstance(request.method, str) else "forward"
                samples: Iterable[tuple[Any, ...]] = [request.source.examples[method]]
                if isinstance(request.method, str | None):
                    samples = islice(request.samples, _MOST_SAMPLES_KEPT)
                keep_model(folder, request.source, samples, method=method, cause=error.cause)
                command = shlex.join(
                    ["et-hil", "replay", str(folder), "--shrink", "--board", board]
                )
                error.message += f"\nTo find the least of it that fails: {command}"
        raise


def replay_command(board: Board, evidence: Evidence | None, folder: FailureFolder | None) -> str:
    if not (folder and folder.can_replay):
        return ""
    return shlex.join(["et-hil", "replay", str(folder.path), *_board_arguments(board, evidence)])


def how_to_repeat(trial: Trial, command: str) -> list[str]:
    lines = [] if trial.seed is None else [f"Seed: {trial.seed}"]
    return [*lines, f"Run it again: {command}"] if command else lines


def _board_arguments(board: Board, evidence: Evidence | None) -> list[str]:
    """They choose the very same board, from any folder."""
    used = evidence.provenance.bench if evidence else ""
    bench = next((each for each in board.benches if each.name == used), board.benches[0])
    if bench.lab_file:
        words = ["--board", bench.name, "--lab", str(bench.lab_file.absolute())]
    else:
        built_in = bench.type.folder in board_types().values()
        words = ["--board", bench.name if built_in else str(bench.type.folder.absolute())]
        words += ["--lab", str(bench.settings_file.absolute())] if bench.settings_file else []
    return words


class KeptRun(list[str]):
    """What to tell the user, line by line."""

    replay = ""
    """The command that repeats the run."""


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
    cause: Cause | None = None,
) -> KeptRun:
    """Writes a failure folder for a run that its test judged. Returns what to tell the user.

    `outputs` is None for a run that did not end, and `cause` then says why.
    """
    notes = KeptRun()
    with noting_failure("Keeping the run", notes):
        samples, evidence = as_samples(inputs), evidence_of(board, notes)
        expected: Results = []
        try:
            if program.has_reference:
                expected, source = program.reference(samples, method), program.reference_name
            else:
                expected, source = (
                    _interpreter.interpret(program, samples, method),
                    _interpreter.NAME,
                )
            notes.append(f"A replay judges by {source}, and not by the test's own assertions.")
        except ModelFailure:
            source = "nothing"
        trial = Trial(program, method, samples, expected, source, False, Tolerance())
        trial = replace(trial, name=name, seed=seed, allows_drift=True)
        # The test may have left `Board.placing` since.
        with BoardOptions.placed(evidence.provenance.placement if evidence else "").added_to(board):
            folder = keep(board, trial, evidence, failures, notes)
        if folder and outputs is not None:
            folder.save_arrays("output", [outputs])
        if folder and cause:
            folder.save_cause(cause)
        notes.replay = replay_command(board, evidence, folder)
        notes += how_to_repeat(trial, notes.replay)
    return notes
