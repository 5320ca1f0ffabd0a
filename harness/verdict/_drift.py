"""Tells rounding that adds up from a fault, for outputs that are past the default tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.verdict._compare import TensorComparison, is_integral
from harness.verdict._divergence import Walk
from harness.verdict._judge import Judgement, Results
from harness.verdict._partitions import PartitionCall
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Board, Step


def may_be_drift(trial: Trial, judgement: Judgement) -> bool:
    misses = [miss.comparison for miss in judgement.misses]
    bounded = any(_has_hard_bound(comparison, trial.tolerance) for comparison in misses)
    bounded |= trial.allowed is not None
    return trial.allows_drift and bool(misses) and not bounded and not judgement.objections


def is_drift(board: Board, trial: Trial, actual: Results, judgement: Judgement) -> bool:
    """Steps through every sample that missed."""
    missed = sorted({miss.sample for miss in judgement.misses})
    if (chain := trial.chain) is None:
        return all(steps_only_round(board, trial, actual, sample) for sample in missed)
    with_state = len(trial.leading_to(missed[-1])) > 1
    for samples in [trial.leading_to(missed[-1])] if with_state else [[n] for n in missed]:
        part = chain.only(samples)
        # Else a model that exports other code than it runs would be excused by its own export.
        own = [trial.expected[n] for n in samples]
        if not chain.quantizes and not trial.compare(part.quantized, own, samples).passed:
            return False
        traces = [trial.trace(board, samples[: count + 1]) for count in range(len(samples))]
        walks = [Walk(trial, *each) for each in zip(samples, traces, strict=True)]
        if any(walk.past_rounding for walk in walks):
            return False
        # A decomposition may round otherwise than the operator that it stands for.
        is_plain = not chain.quantizes and not with_state
        if (
            is_plain
            and _rounds_its_way_to(walks[0], samples[0], actual)
            and _is_model(walks[0], samples[0])
        ):
            continue
        followed = part.following([tensors_of(steps) for steps in traces])
        ends_alike = trial.compare([actual[n] for n in samples], followed.outputs, samples).passed
        if followed.has_wrong_tensor or not ends_alike:
            return False
    return True


def rounding_partition_calls(
    board: Board, trial: Trial, actual: Results, judgement: Judgement
) -> list[PartitionCall]:
    """`is_drift` for a program with partitions, whose layers no trace can see.

    Returns the calls that were examined, or none if rounding does not explain every miss.
    """
    missed = sorted({miss.sample for miss in judgement.misses})
    with_state = len(trial.leading_to(missed[-1])) > 1
    samples = trial.leading_to(missed[-1]) if with_state else missed
    calls: list[PartitionCall] = []
    for sample in samples:
        walk = Walk(trial, sample, trial.trace(board, trial.leading_to(sample)))
        if not _rounds_its_way_to(walk, sample, actual) or not (
            with_state or _is_model(walk, sample)
        ):
            return []
        calls += walk.partition_calls
    if not with_state:
        return calls
    if trial.chain is None:
        return []
    followed = trial.chain.only(samples).following_partitions([x for c in calls for x in c.actual])
    return calls if trial.compare([actual[n] for n in samples], followed, samples).passed else []


def steps_only_round(board: Board, trial: Trial, actual: Results, sample: int) -> bool:
    """Without the model: each step is right, and PyTorch's chain of them is the reference."""
    if len(samples := trial.leading_to(sample)) > 1:
        return False
    walk = Walk(trial, sample, trial.trace(board, samples))
    return _rounds_its_way_to(walk, sample, actual) and _is_model(walk, sample)


def _rounds_its_way_to(walk: Walk, sample: int, actual: Results) -> bool:
    if not walk.only_rounds or (stepped := walk.outputs()) is None:
        return False
    return walk.trial.compare([actual[sample]], [stepped], [sample]).passed


def _is_model(walk: Walk, sample: int) -> bool:
    trial, chained = walk.trial, walk.outputs(by_pytorch=True)
    return (
        chained is not None and trial.compare([chained], [trial.expected[sample]], [sample]).passed
    )


def tensors_of(steps: Sequence[Step]) -> list[Array]:
    return [array for step in steps for array in step.outputs.values()]


def _has_hard_bound(comparison: TensorComparison, tolerance: Tolerance) -> bool:
    in_floats = tolerance.atol is not None or tolerance.rtol is not None
    if comparison.wrong_form:
        return True
    if comparison.quantization:
        return tolerance.lsb is not None
    return in_floats or (is_integral(comparison.expected) and tolerance.lsb is not None)
