"""The board's rules for rounding. They excuse a drift, and find a fault within the tolerance."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import ModelFailure
from harness.verdict._compare import (
    Judgement,
    Results,
    TensorComparison,
    compare,
    epsilon,
    is_integral,
    widened,
)
from harness.verdict._partitions import PartitionCall
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial
from harness.verdict._walk import Walk

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Board, Step

_LAST_PLACES = 4
_SPREADS = 2
_MOST_SAMPLES = 4
# As a share of the output's largest element. A decomposition may round otherwise, but not so much.
_GROSS = 0.05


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
) -> tuple[list[tuple[int, PartitionCall]], int]:
    """`is_drift` for a program with partitions, each of which is judged as a whole.

    Returns the calls with their samples, or none if rounding does not explain every miss. With
    them comes the sample to diagnose in that case, which need not be the first that missed.
    """
    missed = sorted({miss.sample for miss in judgement.misses})
    with_state = len(trial.leading_to(missed[-1])) > 1
    samples = trial.leading_to(missed[-1]) if with_state else missed
    calls: list[tuple[int, PartitionCall]] = []
    for sample in samples:
        walk = Walk(trial, sample, trial.trace(board, trial.leading_to(sample)))
        if not _rounds_its_way_to(walk, sample, actual) or not (
            with_state or _is_model(walk, sample)
        ):
            return [], sample
        calls += ((sample, call) for call in walk.partition_calls)
    if not with_state:
        return calls, missed[0]
    if trial.chain is None:
        return [], missed[0]
    results = [array for _, call in calls for array in call.actual]
    followed = trial.chain.only(samples).following_partitions(results)
    ends_alike = trial.compare([actual[n] for n in samples], followed, samples).passed
    return calls if ends_alike else [], missed[0]


def steps_only_round(board: Board, trial: Trial, actual: Results, sample: int) -> bool:
    """Whether each step is right and PyTorch's chain of them is the reference.

    It needs no model.
    """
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


def with_bounds_of_rounding(board: Board, trial: Trial, judgement: Judgement) -> Trial | None:
    """A trial that these outputs fail, if there is more than rounding in them.

    Only outputs that the host cannot explain are stepped through on the board.
    """
    own = trial.tolerance
    if not trial.allows_drift or own.atol is not None or own.rtol is not None:
        return None
    compared = judgement.comparisons
    judged = [n for n in range(len(compared[0])) if own.is_elementwise(n)] if compared else []
    allowed = {}
    for sample, outputs in enumerate(compared):
        bounds = [_last_places(each, n in judged) for n, each in enumerate(outputs)]
        if _is_beyond(outputs, bounds):
            allowed[sample] = bounds
    if not allowed:
        return None
    has_state = len(trial.leading_to(len(compared) - 1)) > 1
    allowed = {sample: allowed[sample] for sample in _examined(compared, allowed, has_state)}
    if trial.chain:
        needed = trial.leading_to(max(allowed)) if has_state else list(allowed)
        with suppress(ModelFailure):  # A given reference need not export. The board then decides.
            spread = trial.chain.only(needed).spread([tuple(trial.expected[n]) for n in needed])
            for sample, bounds in allowed.items():
                wider = zip(bounds, spread[needed.index(sample)], strict=True)
                allowed[sample] = [bound + _SPREADS * more for bound, more in wider]
    for sample, bounds in allowed.items():
        if _is_beyond(compared[sample], bounds):
            walk = Walk(trial, sample, trial.trace(board, trial.leading_to(sample)))
            if walk.past_rounding or _is_another_function(walk, sample, compared[sample], bounds):
                return replace(trial, allowed={sample: bounds})
    return None


def _examined(
    compared: Sequence[Sequence[TensorComparison]], samples: Iterable[int], has_state: bool
) -> list[int]:
    """The furthest off on average and in one element. With state, a fault is plainest at first."""
    shares = {sample: _shares(compared[sample]) for sample in samples}
    on_average = sorted(shares, key=lambda n: -max((x.mean() for x in shares[n]), default=0))
    at_most = sorted(shares, key=lambda n: -max((x.max() for x in shares[n]), default=0))
    orders = [list(shares) if has_state else on_average, at_most]
    return list(dict.fromkeys(sample for each in orders for sample in each[:_MOST_SAMPLES]))


def _is_another_function(
    walk: Walk, sample: int, outputs: Sequence[TensorComparison], bounds: Sequence[Array]
) -> bool:
    """Whether right kernels give a grossly wrong output, which only its small size let pass."""
    trial = walk.trial
    if not trial.chain or trial.chain.quantizes:
        return False
    gross = [bound + _GROSS * _largest(each) for each, bound in zip(outputs, bounds, strict=True)]
    if not _is_beyond(outputs, gross) or len(trial.leading_to(sample)) > 1:
        return _is_beyond(outputs, gross)
    followed = trial.chain.only([sample]).following([tensors_of(walk.steps)]).outputs[0]
    again = [compare(c.actual, x, trial.tolerance) for c, x in zip(outputs, followed, strict=True)]
    return _is_beyond(again, gross)


def _largest(comparison: TensorComparison) -> float:
    return float(np.nan_to_num(np.abs(widened(comparison.expected)), posinf=0).max(initial=0))


def _last_places(comparison: TensorComparison, is_judged: bool) -> Array:
    wanted = comparison.expected
    if not is_judged or comparison.quantization or is_integral(wanted):
        return np.full(wanted.shape, np.inf)
    magnitude = np.nan_to_num(np.abs(widened(wanted)), posinf=0).reshape(wanted.shape)
    return np.asarray(_LAST_PLACES * epsilon(wanted.dtype) * magnitude)


def _is_beyond(outputs: Sequence[TensorComparison], bounds: Sequence[Array]) -> bool:
    pairs = zip(outputs, bounds, strict=True)
    return any(c.errors is not None and (c.errors > bound.ravel()).any() for c, bound in pairs)


def _shares(outputs: Sequence[TensorComparison]) -> list[Array]:
    """Each element's error as a share of its own size, for each output."""
    with np.errstate(all="ignore"):
        return [
            np.nan_to_num(each.errors / (np.abs(widened(each.expected)) + each.errors))
            for each in outputs
            if each.errors is not None and each.errors.size and not each.quantization
        ]
