"""The link between the model and its quantized graph, and the step that broke it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import ModelFailure
from harness.program import is_rounded_float
from harness.verdict._compare import is_integral, widened
from harness.verdict._judge import Judgement, Results, judge
from harness.verdict._lowering import WrongPass, first_that_stays_wrong
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array, Chain

# The spread is a typical error, and each of two executions has its own.
_SPREADS = 4


@dataclass(frozen=True)
class WrongRewrite:
    trial: Trial
    """For a model with state, it repeats the last sample."""
    judgement: Judgement
    wanted: Results
    wanted_name: str
    graph: str
    """What is wrong."""


@dataclass(frozen=True)
class RewriteLink:
    wrong: WrongRewrite | None = None
    is_checked: bool = True


def judge_rewrites(trial: Trial) -> RewriteLink:
    chain = trial.chain
    if chain is None or trial.expected_is_given or not chain.quantizes:
        return RewriteLink()
    if any(method.state for method in trial.methods):
        # The state that the last sample leaves shows only in one more call.
        numbers = [*range(len(trial.samples)), len(trial.samples) - 1]
        chain, names = chain.only(numbers), [trial.methods[n].name for n in numbers]
        samples = [trial.samples[n] for n in numbers]
        trial = replace(trial, samples=samples, method=names, chain=chain)
    try:
        eager, unrounded = chain.eager, chain.rewrites.unrounded
    except ModelFailure:  # A sample that only the quantized program takes.
        return RewriteLink(is_checked=False)
    if unrounded is None:
        return RewriteLink(is_checked=False)
    if not (judgement := _against_model(trial, chain, unrounded)).passed:
        graph = "the graph that was prepared for quantization"
        return RewriteLink(WrongRewrite(trial, judgement, eager, "eager PyTorch", graph))
    if (rounded := chain.rewrites.rounded) is None:
        return RewriteLink(is_checked=False)
    judgement = trial.compare(chain.quantized, rounded)
    if not judgement.passed:
        followed = trial.compare(chain.rewrites.following_rounded(), rounded)
        if not followed.passed:
            name = "the prepared graph with the same rounding"
            return RewriteLink(WrongRewrite(trial, judgement, rounded, name, chain.quantized_name))
    return RewriteLink(is_checked=not chain.was_trained)


def find_wrong_rewrite(trial: Trial, sample: int) -> WrongPass:
    assert trial.chain
    samples = trial.leading_to(sample)
    part = trial.chain.only(samples)
    steps, rounded = part.rewrites.steps(), part.rewrites.rounded
    is_prepared_right = _against_model(trial, part, part.rewrites.unrounded or []).passed
    verdicts: list[bool | None] = []
    for step in steps:
        if step.outputs is None or step.followed is None:
            verdicts.append(None)
        elif not step.is_quantized:
            verdicts.append(_against_model(trial, part, step.outputs).passed)
        elif is_prepared_right and rounded:
            verdicts.append(trial.compare(step.followed.outputs, rounded, samples).passed)
    if (first := first_that_stays_wrong(verdicts)) is None:
        return WrongPass()
    wrong = steps[first]
    assert wrong.followed
    lost = wrong.followed.first_lost
    lines = [f"First wrong pass: {wrong.after}."]
    if first == 0:
        lines.append("The model computes something else when it is exported than when it is run.")
    if lost.text:
        lines.append(f"First diverging operator: {lost.text}.")
    return WrongPass(lines, wrong.after, lost.text, origin=lost.origin if lost.text else None)


def _against_model(trial: Trial, chain: Chain, outputs: Results) -> Judgement:
    """In floats, with no room for quantization."""
    eager, own = chain.eager, trial.tolerance

    def no_grids(sample: int) -> Sequence[None]:
        return [None] * len(eager[sample])

    judgement = judge(outputs, eager, no_grids, Tolerance(own.atol, own.rtol))
    compared = [each for sample in judgement.comparisons for each in sample]
    is_loosened = judgement.passed and (own.atol is not None or own.rtol is not None)
    if judgement.objections or is_loosened or any(each.wrong_form for each in compared):
        return judgement
    if all(_is_plainly_equal(each.actual, each.expected) for each in compared):
        return replace(judgement, misses=[])
    allowed = [
        [_SPREADS * spread + _floor(wanted) for spread, wanted in zip(*sample, strict=True)]
        for sample in zip(chain.rewrites.spread(), eager, strict=True)
    ]
    return judge(outputs, eager, no_grids, Tolerance(), allowed=dict(enumerate(allowed)))


def _is_plainly_equal(actual: Array, wanted: Array) -> bool:
    if is_integral(wanted):
        return np.array_equal(actual, wanted)
    return is_rounded_float(actual, wanted, _typical(wanted))


def _floor(wanted: Array) -> Array:
    """Far below a step of any grid, and above what a few draws of the spread may miss."""
    magnitude = np.nan_to_num(np.abs(widened(wanted)), posinf=0).reshape(wanted.shape)
    return np.asarray(0 if is_integral(wanted) else 1e-5 * (magnitude + _typical(wanted)))


def _typical(wanted: Array) -> float:
    magnitudes = np.abs(widened(wanted))
    finite = magnitudes[np.isfinite(magnitudes)]
    return float(np.sqrt(np.mean(finite**2))) if finite.size else 0.0
