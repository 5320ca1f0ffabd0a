"""Whether a failed check is a known bug of ExecuTorch's, and not the user's own."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from harness.errors import Cause, HarnessError, ModelFailure
from harness.flows import Scene
from harness.image import own_sources
from harness.program import forms, known_bug_of, note_known_bug, without_own_parts
from harness.verdict._lowering import find_wrong_pass
from harness.verdict._rewrites import find_wrong_rewrite
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Instruction, Method
    from harness.run import Board


def recognize(failure: ModelFailure, board: Board, trial: Trial, seen: Scene) -> None:
    """Notes in the failure the known bug that it matches, if there is one."""
    cause, sample = failure.cause, min(failure.sample, len(trial.methods) - 1)
    method = trial.methods[sample]
    at = next((each for each in method.instructions if each.index == failure.instruction), None)
    bug = known_bug_of(trial.program, cause, method, at, seen)
    # ExecuTorch's host runtime has no kernel of the lab's, so it can vouch for this one.
    is_labs = at and cause.culprit != "executorch" and _may_be_labs_kernel(board, at.name)
    with suppress(HarnessError):
        if bug and not is_labs and _is_there_without_own_parts(trial, cause, sample, at):
            note_known_bug(failure, bug)


def _may_be_labs_kernel(board: Board, operator: str) -> bool:
    elf = board.evidence().image
    return any(bench.libraries for bench in board.benches) or any(
        operator in source.operators
        if source.operators
        else "cmsis" not in source.library or operator.startswith("cortex_m::")
        for source in (own_sources(elf) if elf else ())
    )


def _is_there_without_own_parts(
    trial: Trial, cause: Cause, sample: int, at: Instruction | None
) -> bool:
    plain, method = without_own_parts(trial.program), trial.methods[sample]
    if plain is None or plain.pte == trial.program.pte:
        return plain is not None
    other = plain.method(method.name)
    if at:
        return any(_form(other, each) == _form(method, at) for each in other.instructions)
    if cause.kind == "missing kernel":
        return cause.operator in plain.operators
    if cause.wrong_pass == "to_executorch":
        return set(forms(method, method.views.values())) <= set(forms(other, other.views.values()))
    again = replace(trial, program=plain).on(trial.samples)
    find = find_wrong_rewrite if cause.culprit == "rewrite" else find_wrong_pass
    return find(again, sample).name == cause.wrong_pass


def _form(method: Method, call: Instruction) -> object:
    return call.name, forms(method, (*call.inputs, *call.outputs))
