"""Who is wrong when the board misses: the reference, the lowering, ExecuTorch, or this board."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.errors import ModelFailure, noting_trouble
from harness.program import OperatorOrigin, forms
from harness.verdict._compare import Judgement, Results
from harness.verdict._host_links import LOWERING_IS_WRONG, find_wrong_pass
from harness.verdict._interpreter import INTERPRETER
from harness.verdict._link import Diagnosis
from harness.verdict._trial import Trial
from harness.verdict._walk import Walk, find_divergence

if TYPE_CHECKING:
    from harness.run import Board, Step


def diagnose(
    board: Board,
    trial: Trial,
    actual: Results,
    judgement: Judgement,
    diagnosis: Diagnosis,
    sample: int | None = None,
) -> None:
    """`sample` is the one to step through. By default that is the first that missed."""
    worst = judgement.worst()
    if worst is None:
        return
    if not judgement.misses and trial.judge(trial.expected).objections:
        diagnosis.blame("reference", _why_the_reference_misses(trial))
        return
    with noting_trouble("Running ExecuTorch's host runtime", diagnosis.lines):
        if not trial.program.partitions:
            _ask_host_runtime(board, trial, actual, diagnosis)
    with noting_trouble("Computing PyTorch's own reference", diagnosis.lines):
        if diagnosis.culprit != "board" and trial.expected_is_given and trial.chain:
            outputs, name = trial.chain.reference
            if trial.judge(actual, outputs).passed:
                _blame_reference(diagnosis, trial, name)
                return
    with noting_trouble("The search for the first diverging operator", diagnosis.lines):
        if sample is None:
            sample = (judgement.misses[0] if judgement.misses else worst).sample
        _step_through(board, trial, actual, sample, diagnosis)


def _why_the_reference_misses(trial: Trial) -> str:
    chain, figures = trial.chain, None
    if chain and chain.quantizes and chain.has_float_model and trial.labels is not None:
        figures = trial.accuracy_of(chain.eager)
    if figures is not None and figures >= (trial.tolerance.min_accuracy or 0):
        return (
            f"Quantization is at fault: the float model's accuracy is {figures:.6g}, and the "
            "quantized graph misses the bound as the board does. The evaluate fixture finds the "
            "layer."
        )
    return "The reference itself misses the bound: the model or labels are at fault."


def _ask_host_runtime(board: Board, trial: Trial, actual: Results, diagnosis: Diagnosis) -> None:
    try:
        runs = board.host_runtime().run_sequence(trial.program, trial.samples, method=trial.method)
    except ModelFailure as error:
        diagnosis.finding = "There are two results only, the reference's and the board's."
        diagnosis.lines.append(f"ExecuTorch's host runtime cannot run this: {error.message}")
        return
    diagnosis.host = host = [run.outputs for run in runs]
    if trial.judge(host).passed:
        finding = "The board differs: ExecuTorch's host runtime agrees with the reference."
        diagnosis.blame("board", finding)
    elif trial.judge(actual, host).misses:
        finding = "All three differ: the reference, ExecuTorch's host runtime and the board."
        diagnosis.blame("unknown", finding)
    else:
        diagnosis.blame(
            "executorch",
            "ExecuTorch differs from PyTorch everywhere: its host runtime gives the board's "
            "values.",
        )


def _blame_reference(diagnosis: Diagnosis, trial: Trial, other: str) -> None:
    diagnosis.blame(
        "reference",
        "The references disagree, which is a host problem and not the board's: "
        f"the board agrees with {other}, and not with {trial.expected_name}.",
    )


def _step_through(
    board: Board, trial: Trial, actual: Results, sample: int, diagnosis: Diagnosis
) -> None:
    steps = trial.trace(board, trial.leading_to(sample))
    walk = Walk(trial, sample, steps)
    divergence = find_divergence(walk)
    diagnosis.operator = divergence.operator
    diagnosis.lines += divergence.lines
    if divergence.step:
        at = divergence.step.instruction
        diagnosis.sample, diagnosis.instruction = sample, at.index
        diagnosis.origin = OperatorOrigin(at.name, at.module, at.source)
        diagnosis.values_read = list(divergence.step.inputs.values())
    again = walk.outputs()
    if again is not None and not trial.compare([actual[sample]], [again], [sample]).passed:
        diagnosis.blame("board", "The board differs, and from itself.")
        diagnosis.lines.append(
            "Stepped through, the board computed other values than it first returned: the fault "
            "comes and goes, or strikes after the last operator. Suspect memory, caches or timing."
        )
    elif call := walk.partition_call(divergence.step):
        trouble: list[str] = []
        with noting_trouble("The search for the first wrong layer", trouble):
            call.run_layers(board)
        call.blame(diagnosis)
        diagnosis.lines += trouble
    elif divergence.operator:
        if diagnosis.host is None:
            finding = "The board differs: one of its operators disagrees with PyTorch."
            diagnosis.blame("board", finding)
    elif divergence.every_step_agrees and _misses_only_a_bound(trial, actual):
        diagnosis.blame(
            "reference",
            "Every element is within the tolerance, and every operator within its rounding. The "
            "test's bound is tighter than rounding allows.",
        )
    elif diagnosis.culprit != "board" and not divergence.overwritten:
        agrees = divergence.every_step_agrees and again is not None
        _look_before_the_kernels(trial, sample, steps, diagnosis, every_step_agrees=agrees)


def _misses_only_a_bound(trial: Trial, actual: Results) -> bool:
    return not trial.judge(actual).misses and trial.compare(actual, trial.expected).passed


def _look_before_the_kernels(
    trial: Trial,
    sample: int,
    steps: Sequence[Step],
    diagnosis: Diagnosis,
    *,
    every_step_agrees: bool,
) -> None:
    """No kernel is off, so the program may not be the model's."""
    samples = trial.leading_to(sample)
    part = trial.chain.only(samples) if trial.chain and not trial.expected_is_given else None
    own = [trial.expected[number] for number in samples]
    if part and (part.quantizes or trial.compare(part.quantized, own, samples).passed):
        found = find_wrong_pass(trial, sample)
        lost, origin = "", None
        if len(samples) == 1:
            followed = part.following([[x for step in steps for x in step.outputs.values()]])
            first = followed.first_lost
            # A wrong view leaves every element where it was, so it shows only in its reader.
            method = trial.methods[sample]
            viewed = forms(method, method.views.values())
            if first.view and not all(each.is_contiguous for each in viewed):
                first = first.view
            lost, origin = first.text, first.origin
        if found.lines:
            diagnosis.blame("lowering", LOWERING_IS_WRONG)
            diagnosis.lines = []
            found.note_in(diagnosis)
            return
        if every_step_agrees and len(samples) == 1:
            _blame_the_rest_of_lowering(trial, sample, lost, found.all_right, diagnosis)
            diagnosis.origin = origin if diagnosis.operator else None
            return
        if lost:
            diagnosis.operator, diagnosis.origin = lost, origin
            diagnosis.lines.append(f"The board first lacks the result of {lost}.")
    if every_step_agrees and len(samples) > 1:
        diagnosis.lines.append("The state left by earlier samples was not examined.")
    elif every_step_agrees and not any(method.unset_state for method in trial.methods):
        _blame_reference(diagnosis, trial, INTERPRETER)
        diagnosis.lines.append(
            "Either the reference is wrong, or export and lowering changed what the model computes."
        )


def _blame_the_rest_of_lowering(
    trial: Trial, sample: int, lost: str, passes_are_right: bool, diagnosis: Diagnosis
) -> None:
    assert trial.chain
    converts = any(each.is_conversion for each in trial.methods[sample].instructions)
    if converts and not trial.chain.quantizes and trial.chain.has_float_model:
        diagnosis.blame(
            "reference",
            "The program is quantized and its reference is not, so they differ by what "
            "quantization costs. Give the quantized graph as reference=, or bound the loss, as "
            "with elementwise=False, min_snr_db=20.",
        )
        return
    diagnosis.blame("lowering", LOWERING_IS_WRONG)
    diagnosis.operator = lost
    if passes_are_right:
        diagnosis.wrong_pass = "to_executorch"
        diagnosis.lines.append(
            "The graph is right after every edge pass, and to_executorch is not."
        )
    if lost:
        diagnosis.lines.append(f"First diverging operator: {lost}.")
