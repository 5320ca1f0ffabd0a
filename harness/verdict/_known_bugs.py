"""Decides whether the failure of a link is a known bug, or may lie in the lab's own code."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from harness.errors import Cause, HarnessError, ModelFailure
from harness.flows import Backend, Scene, Witness
from harness.image import Install, own_code_of
from harness.program import (
    Prover,
    forms,
    matching_bugs,
    name_proved_bug,
    program_of,
    without_own_parts,
)
from harness.verdict._host_links import find_wrong_pass, find_wrong_rewrite
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Instruction, Method, Source
    from harness.run import Board

CheckWitness: TypeAlias = Callable[["Board", Trial, Witness], None]
"""Raises the failure of the first link that breaks, among those that the witness needs."""


def recognize(
    failure: ModelFailure, board: Board, trial: Trial, seen: Scene, check: CheckWitness
) -> None:
    """Names in the failure the known bug that it is, if there is one."""
    cause, sample = failure.cause, min(failure.sample, len(trial.methods) - 1)
    method, program = trial.methods[sample], trial.program
    at = next((each for each in method.instructions if each.index == failure.instruction), None)
    elf = board.evidence().image
    # ExecuTorch's host runtime has no kernel of the lab's, so it can vouch for this one.
    is_in_doubt = cause.culprit != "executorch"
    if at and elf and is_in_doubt and (own := own_code_of(board.benches[0], elf, at.name)):
        failure.add("remarks", f"{at.name} may run the lab's own code: {', '.join(own)}.")
        return
    bugs = matching_bugs(program, cause, method, trial.samples[sample], at, seen)
    is_executorchs = False
    with suppress(HarnessError):
        is_executorchs = bool(bugs) and _is_there_without_own_parts(trial, cause, sample, at)
    if is_executorchs:
        name_proved_bug(failure, bugs, prover_on(board, program.backend, check))


def prover_on(board: Board, backend: Backend, check: CheckWitness) -> Prover:
    board, bench = board.unobserved(), board.benches[0]
    install = Install(bench) if bench.runtime else None
    stamps = tuple(each.stat().st_mtime_ns for each in install.present) if install else ()
    version = install.version if install else ""
    return Prover(
        backend, board.cpu, partial(_check_source, board, check), (board, stamps), version
    )


def _check_source(
    board: Board, check: CheckWitness, source: Source, inputs: tuple[Any, ...], witness: Witness
) -> None:
    program = program_of(source)
    with board.placing():
        check(board, Trial(program, name=program.name).on([inputs]), witness)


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
