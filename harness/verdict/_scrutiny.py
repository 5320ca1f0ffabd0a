"""Floats within the default tolerance, whose `atol` says nothing of elements far below it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import ModelFailure
from harness.verdict._compare import TensorComparison, epsilon, is_integral, widened
from harness.verdict._divergence import Walk
from harness.verdict._judge import Judgement
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Board

_LAST_PLACES = 4
_SPREADS = 2
_MOST_SAMPLES = 4


def with_bounds_of_rounding(board: Board, trial: Trial, judgement: Judgement) -> Trial | None:
    """A trial that these outputs fail, if a kernel has put more than rounding into them.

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
    worst = sorted(allowed, key=lambda sample: 0 if has_state else -_share(compared[sample]))
    allowed = {sample: allowed[sample] for sample in worst[:_MOST_SAMPLES]}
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
            if walk.past_rounding:
                return replace(trial, allowed={sample: bounds})
    return None


def _last_places(comparison: TensorComparison, is_judged: bool) -> Array:
    wanted = comparison.expected
    if not is_judged or comparison.quantization or is_integral(wanted):
        return np.full(wanted.shape, np.inf)
    magnitude = np.nan_to_num(np.abs(widened(wanted)), posinf=0).reshape(wanted.shape)
    return np.asarray(_LAST_PLACES * epsilon(wanted.dtype) * magnitude)


def _is_beyond(outputs: Sequence[TensorComparison], bounds: Sequence[Array]) -> bool:
    pairs = zip(outputs, bounds, strict=True)
    return any(c.errors is not None and (c.errors > bound.ravel()).any() for c, bound in pairs)


def _share(outputs: Sequence[TensorComparison]) -> float:
    """The mean error, each element's as a share of its own size."""
    with np.errstate(all="ignore"):
        shares = [
            np.nan_to_num(each.errors / (np.abs(widened(each.expected)) + each.errors)).mean()
            for each in outputs
            if each.errors is not None and each.errors.size and not each.quantization
        ]
    return float(max(shares, default=0))
