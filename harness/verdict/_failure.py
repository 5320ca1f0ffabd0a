"""From a link that broke to the failure that explains it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import HarnessError, Mismatch, ModelFailure, Unsupported, noting_trouble
from harness.flows import Scene
from harness.lab import release_gap
from harness.program import (
    TensorSpec,
    adapted_by,
    unsteady_model,
    unsteady_operators,
)
from harness.verdict._compare import Judgement
from harness.verdict._describe import describe_judgement, error_profile
from harness.verdict._folder import FailedRun
from harness.verdict._keep import keep
from harness.verdict._known_bugs import CheckWitness, recognize
from harness.verdict._link import ChainLink, Diagnosis
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Program
    from harness.run import Board


def mismatch_of(
    link: ChainLink, miss: Judgement, board: Board, failures: Path | None, check: CheckWitness
) -> Mismatch:
    """The failure of a link whose ends differ. It raises if the model itself is the cause."""
    trial, program = link.trial, link.trial.program
    _require_no_nan(trial, miss)
    failure = Mismatch(f"{program.name} ({program.flow}) {link.headline()}.")
    replayed, diagnosis, seen = link.for_replay(), Diagnosis(), Scene()
    with noting_trouble("Describing the mismatch", link.trouble):
        failure.add("details", *describe_judgement(miss, replayed.tolerance, link.side))
        if worst := miss.worst():
            failure.error_profile = error_profile(worst.comparison)
            if quantization := worst.comparison.quantization:
                seen = Scene(steps_off=worst.comparison.largest, step=quantization.scale)
    with noting_trouble("The diagnosis", link.trouble):
        link.locate(miss, diagnosis)
    only_bounds = miss.comparisons and not miss.misses
    failure.cause = diagnosis.cause("bound missed" if only_bounds else "mismatch")
    failure.sample, failure.instruction = diagnosis.sample, diagnosis.instruction
    failure.diverging_operator, failure.files = diagnosis.operator, diagnosis.files
    failure.add("diagnosis", diagnosis.finding, *diagnosis.lines)
    _complete(failure, link, board, replace(seen, values_read=diagnosis.values_read), check)
    outputs, wrong = [run.outputs for run in link.runs], [each.sample for each in miss.misses]
    run = FailedRun(board, replayed, link.evidence, failure.cause, outputs, diagnosis.host, wrong)
    keep(failure, failures, trial.name, board, run)
    return failure


def complete_raised(
    failure: HarnessError, link: ChainLink, board: Board, failures: Path | None, check: CheckWitness
) -> None:
    """Explains and keeps a failure that a link raised, as the board's does when
    a kernel crashes.
    """
    trial = link.trial
    if isinstance(failure, ModelFailure):
        _complete(failure, link, board, Scene(), check)
        with noting_trouble("Preparing a replay", trouble := list[str]()):
            trial = link.for_replay()
        failure.add("trouble", *trouble)
    else:
        failure.seed = trial.seed
        failure.add("trouble", *link.trouble)
    has_run = link.evidence is not None or isinstance(failure, Mismatch)
    if has_run and not isinstance(failure, Unsupported):
        outputs = [run.outputs for run in link.runs]
        run = FailedRun(board, trial, link.evidence, failure.cause, outputs)
        keep(failure, failures, trial.name, board, run)


def _complete(
    failure: ModelFailure, link: ChainLink, board: Board, seen: Scene, check: CheckWitness
) -> None:
    """Adds what may explain any failure. Trouble in here never hides the failure itself."""
    trial, program = link.trial, link.trial.program
    _require_steady(trial, failure)
    failure.about(program.name, program.flow).seed = trial.seed
    with noting_trouble("Looking among the known bugs", link.trouble):
        recognize(failure, board, trial, seen, check)
    with noting_trouble("Looking at how the program was made", link.trouble):
        if not (isinstance(failure, Unsupported) or _is_put_down_to_releases(failure, link)):
            failure.add("remarks", *_how_it_was_made(program, board.cpu))
    failure.add("trouble", *link.trouble)


def _is_put_down_to_releases(failure: ModelFailure, link: ChainLink) -> bool:
    """Whether the runtime's release explains the failure, so that no other suspect is named."""
    versions = link.evidence.provenance.versions if link.evidence else {}
    gap = release_gap(versions.get("executorch", ""), versions.get("runtime", ""))
    return bool(gap) and failure.cause.kind in ("refused", "crash", "hang")


def _how_it_was_made(program: Program, cpu: str) -> Iterator[str]:
    yield from program.remarks
    yield adapted_by(program.adaptations)
    for method in program.methods:
        for call in () if program.cpu else method.instructions:
            are_tensors = [isinstance(method.values[i], TensorSpec) for i in call.arguments]
            if advice := program.backend.wrong_cpu(call.name, are_tensors, cpu):
                yield f"{program.name} {advice}"
                return
        if unset := [method.state_names.get(index, "unnamed") for index in method.unset_state]:
            yield (
                f"The export of {program.name} left out the first values of a buffer that it keeps "
                f"as state ({', '.join(unset)}), so the board starts it at zero. To keep them, "
                'give to_executorch the pass InitializedMutableBufferPass([""]).'
            )
            return


def _require_steady(trial: Trial, failure: ModelFailure) -> None:
    """Raises if random numbers or training mode explain the failure."""
    program, chain, cause = trial.program, trial.chain, failure.cause
    found = (each for method in trial.methods for each in unsteady_operators(program, method.name))
    if (first := next(found, None)) is None or cause.kind == "does not fit":
        return
    draws = (cause.layer, cause.source) == (first.module, first.source)
    with suppress(Exception):  # Trouble in this experiment must not hide the failure.
        draws = draws or chain is None or chain.draws_random_numbers()
    if draws:
        raise unsteady_model(program.name, first).about(program.name, program.flow) from None


def _require_no_nan(trial: Trial, miss: Judgement) -> None:
    """Raises if a quantized model first misses on a sample that has NaN, or makes it."""
    fault = None
    if trial.chain and trial.chain.quantizes and miss.misses:
        with suppress(Exception):  # Trouble in this experiment must not hide the failure.
            sample = min(miss.misses[0].sample, len(trial.samples) - 1)
            fault = trial.chain.fault_by_nan(trial.leading_to(sample))
    if fault:
        raise fault.about(trial.program.name, trial.program.flow)
