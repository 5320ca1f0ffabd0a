"""Floats within the default tolerance, whose `atol` says nothing of elements far below it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import ModelFailure
from harness.verdict._compare import TensorComparison, compare, epsilon, is_integral, widened
from harness.verdict._divergence import Walk
from harness.verdict._drift import tensors_of
from harness.verdict._judge import Judgement
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Board

_LAST_PLACES = 4
_SPREADS = 2
_MOST_SAMPLES = 4
# As a share of the output's largest element. A decomposition may round otherwise, but not so much.
_GROSS = 0.05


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
    """For each output, each element's error as a share of its own size."""
    with np.errstate(all="ignore"):
        return [
            np.nan_to_num(each.errors / (np.abs(widened(each.expected)) + each.errors))
            for each in outputs
            if each.errors is not None and each.errors.size and not each.quantization
        ]
