"""The one way in which a failure is kept: a new folder, and the command that repeats it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import Cause, HarnessError, ModelFailure, noting_trouble
from harness.lab import board_types
from harness.program import Request, as_samples
from harness.verdict._folder import (
    BoardOptions,
    FailedRun,
    new_folder,
    save_evidence,
    save_failure,
    save_request,
    save_run,
)
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from collections.abc import Sequence

    from harness.program import Array, Program
    from harness.run import Board


def keep(
    failure: HarnessError,
    failures: Path | None,
    name: str,
    board: Board | str,
    what: FailedRun | Request,
) -> None:
    """Writes a new folder under `failures`, and notes it in `failure`. It never raises.

    `what` is a check that failed, or a request that did not compile.
    """
    if failures is None:
        return
    trouble: list[str] = []
    with noting_trouble(f"Writing a failure folder in {failures}", trouble):
        folder = new_folder(Path(failures), name)
        save_failure(folder, failure)
        failure.logs = failure.logs or folder
        replay = ["et-hil", "replay", str(folder)]
        if isinstance(what, Request):
            with suppress(Exception):  # Some models cannot be saved, and can then not be shrunk.
                save_request(folder, what, failure.cause)
                shrink = shlex.join([*replay, "--shrink", *_board_arguments(board)])
                failure.add("next", f"To find the least of it that fails: {shrink}")
        else:
            save_run(folder, what)
            used = what.evidence.provenance.bench if what.evidence else ""
            failure.replay = shlex.join([*replay, *_board_arguments(board, used)])
            save_evidence(folder, what)
    failure.add("trouble", *trouble)


@contextmanager
def keeping_compiler_failure(
    request: Request, failures: Path | None, name: str, board: Board | str
) -> Iterator[None]:
    """Around `request.program`: a model that its compiler fails on gets a folder, to be shrunk."""
    try:
        yield
    except ModelFailure as failure:
        if failure.cause.kind in ("compiler error", "hang", "mismatch"):
            keep(failure, failures, name, board, request)
        raise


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
    repeat: int = 1,
    warmup: int | None = None,
    profile: bool = False,
) -> ModelFailure:
    """Keeps a run that its test judged by itself. What it returns says how to repeat that.

    `outputs` is None for a run that did not end, and `cause` then says why.
    """
    failure, trouble = ModelFailure(""), list[str]()
    failure.seed = seed
    with noting_trouble("Keeping the run", trouble):
        evidence, samples = board.evidence(), as_samples(inputs)
        trial = Trial(program, method, repeat=repeat, warmup=warmup, profile=profile)
        trial = replace(trial, name=name, seed=seed).on(samples)
        try:
            reference = trial.expected_name
            failure.add(
                "details", f"A replay judges by {reference}, and not by the test's own assertions."
            )
        except ModelFailure:
            trial = replace(trial, given=[])
        # The test may have left `Board.placing` since.
        with BoardOptions.placed(evidence.provenance.placement).added_to(board):
            run = FailedRun(board, trial, evidence, cause, [] if outputs is None else [outputs])
            keep(failure, failures, name, board, run)
    return failure.add("trouble", *trouble)


def _board_arguments(board: Board | str, used: str = "") -> list[str]:
    """The flags that choose the bench that was used, from any working folder."""
    if isinstance(board, str):
        return ["--board", board]
    bench = next((each for each in board.benches if each.name == used), board.benches[0])
    if bench.lab_file:
        return ["--board", bench.name, "--lab", str(bench.lab_file.absolute())]
    is_built_in = bench.type.folder in board_types().values()
    words = ["--board", bench.name if is_built_in else str(bench.type.folder.absolute())]
    return [*words, "--lab", str(bench.settings_file.absolute())] if bench.settings_file else words
