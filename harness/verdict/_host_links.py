"""The links that need no board: rewrites, quantization, lowering and a delegate's converter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import ModelFailure
from harness.program import is_rounded_float
from harness.verdict._compare import Judgement, Results, is_integral, judge, widened
from harness.verdict._link import ChainLink, Diagnosis, WrongPass, first_wrong
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array, Chain, Stage

# The spread is a typical error, and each of two executions has its own.
_SPREADS = 4
_UNCHECKED = "the rewrites before lowering"
LOWERING_IS_WRONG = "The lowering is wrong, and not the board: it changed what the model computes."


class _BeforeLowering(ChainLink):
    def __init__(self, trial: Trial, chain: Chain) -> None:
        super().__init__(trial)
        self._chain, self._longer = chain, trial
        self._wanted: Results = []
        self._wanted_name = ""

    def _on_one_more_call(self) -> Chain:
        """The state that the last sample leaves shows only in one more call."""
        trial = self.trial
        if not any(method.state for method in trial.methods):
            return self._chain
        self._longer = trial.only([*range(len(trial.samples)), len(trial.samples) - 1])
        assert self._longer.chain
        return self._longer.chain

    def locate(self, miss: Judgement, diagnosis: Diagnosis) -> None:
        finding = "A rewrite before lowering is wrong, and not the board or the rounding."
        diagnosis.blame("rewrite", finding)
        sample = miss.misses[0].sample if miss.misses else 0
        find_wrong_rewrite(self._longer, sample).note_in(diagnosis)

    def for_replay(self) -> Trial:
        wanted = self._wanted[: len(self.trial.samples)]
        return replace(
            self.trial, given=wanted, reference_name=self._wanted_name, allows_drift=False
        )


class RewriteLink(_BeforeLowering):
    """Export, folds and the quantizer's own passes must lose nothing."""

    def compare(self) -> Judgement | None:
        chain = self._on_one_more_call()
        try:
            self._wanted, unrounded = chain.eager, chain.rewrites.unrounded
        except ModelFailure:  # A sample that only the quantized program takes.
            unrounded = None
        if unrounded is None or chain.was_trained:
            self.unchecked.append(_UNCHECKED)
        self._wanted_name = "eager PyTorch"
        return None if unrounded is None else _against_model(self._longer, chain, unrounded)

    def headline(self) -> str:
        graph = "the graph that was prepared for quantization"
        return f"is rewritten wrongly: {graph} does not match {self._wanted_name}"


class QuantizationLink(_BeforeLowering):
    """Converting the observers into quantize and dequantize operators must change no value."""

    def compare(self) -> Judgement | None:
        chain = self._on_one_more_call()
        if (rounded := chain.rewrites.rounded) is None:
            self.unchecked.append(_UNCHECKED)
            return None
        self._wanted, self._wanted_name = rounded, "the prepared graph with the same rounding"
        return self._longer.compare(chain.quantized, rounded)

    def is_rounding(self, miss: Judgement) -> bool:
        """The quantized graph runs again, and rounds each near tie as the prepared one did."""
        assert self._longer.chain
        followed = self._longer.chain.rewrites.following_rounded()
        return self._longer.compare(followed, self._wanted).passed

    def headline(self) -> str:
        graph = self._chain.quantized_name
        return f"is rewritten wrongly: {graph} does not match {self._wanted_name}"


def find_wrong_rewrite(trial: Trial, sample: int) -> WrongPass:
    """Quantizes the model again, and judges the graph after each step."""
    assert trial.chain
    samples = trial.leading_to(sample)
    part = trial.chain.only(samples)
    stages, rounded = part.stages("quantize"), part.rewrites.rounded
    if not (rounded and _against_model(trial, part, part.rewrites.unrounded or []).passed):
        # The stages that round are held to the prepared graph, which is itself wrong.
        stages = [stage for stage in stages if not stage.is_quantized]

    def is_right(stage: Stage) -> bool | None:
        if stage.outputs is None or stage.followed is None:
            return None
        if stage.is_quantized:
            return trial.compare(stage.followed.outputs, rounded or [], samples).passed
        return _against_model(trial, part, stage.outputs).passed

    return first_wrong(stages, list(map(is_right, stages)))


def _against_model(trial: Trial, chain: Chain, outputs: Results) -> Judgement:
    """Judges `outputs` against eager PyTorch in floats, with no room for quantization."""
    eager, own = chain.eager, trial.tolerance

    def no_quantizations(sample: int) -> Sequence[None]:
        return [None] * len(eager[sample])

    judgement = judge(outputs, eager, no_quantizations, Tolerance(own.atol, own.rtol))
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
    return judge(outputs, eager, no_quantizations, Tolerance(), allowed=dict(enumerate(allowed)))


def _is_plainly_equal(actual: Array, wanted: Array) -> bool:
    if is_integral(wanted):
        return np.array_equal(actual, wanted)
    return is_rounded_float(actual, wanted, _typical(wanted))


def _floor(wanted: Array) -> Array:
    """Far below a step of any scale, and above what a few draws of the spread may miss."""
    magnitude = np.nan_to_num(np.abs(widened(wanted)), posinf=0).reshape(wanted.shape)
    return np.asarray(0 if is_integral(wanted) else 1e-5 * (magnitude + _typical(wanted)))


def _typical(wanted: Array) -> float:
    magnitudes = np.abs(widened(wanted))
    finite = magnitudes[np.isfinite(magnitudes)]
    return float(np.sqrt(np.mean(finite**2))) if finite.size else 0.0


class LoweringLink(ChainLink):
    """The graph after the last pass must compute what the quantized or exported graph does."""

    side = "in the lowered graph"

    def __init__(self, trial: Trial, chain: Chain) -> None:
        super().__init__(trial)
        self._chain = chain
        self._wrong_samples: list[int] = []

    def compare(self) -> Judgement | None:
        trial, chain = self.trial, self._chain
        if chain.lowered is None:
            # In other flows the board is held to an earlier graph, and that covers this link.
            if chain.is_judged_by_lowered:
                self.unchecked.append("the lowered graph")
            return None
        if not chain.is_judged_by_lowered:
            as_the_board = trial.judge(chain.lowered)
            if as_the_board.comparisons and not as_the_board.misses:
                return None  # The test's own bounds would let the board give these outputs.
        judgement = trial.compare(chain.lowered, chain.quantized)
        if (steps := judgement.largest_steps()) is not None:
            self.figures["lowering_steps"] = steps
        return judgement

    def is_rounding(self, miss: Judgement) -> bool:
        """The earlier graph runs again, and rounds each layer as the lowered one did."""
        trial, chain = self.trial, self._chain
        assert chain.lowered
        followed = trial.compare(chain.lowered, chain.following_lowered())
        self._wrong_samples = sorted({each.sample for each in followed.misses}) or [0]
        return followed.passed

    def locate(self, miss: Judgement, diagnosis: Diagnosis) -> None:
        diagnosis.blame("lowering", LOWERING_IS_WRONG)
        (found := find_wrong_pass(self.trial, self._wrong_samples[0])).note_in(diagnosis)
        if found.all_right:
            diagnosis.lines.append("Lowered again it is right, so the compiler has changed since.")

    def headline(self) -> str:
        earlier = self._chain.quantized_name
        return f"is lowered wrongly: the lowered edge program does not match {earlier}"

    def shown(self, miss: Judgement) -> Judgement:
        wrong = [each for each in miss.misses if each.sample in self._wrong_samples]
        return replace(miss, misses=wrong) if wrong else miss

    def for_replay(self) -> Trial:
        return _held_to_quantized(self.trial, self._chain)


class ConversionLink(ChainLink):
    """A delegate's integer graph must compute what the graph that it replaced does.

    It is compared layer by layer, so `compare` raises a `WrongConversion` that is already located.
    """

    def __init__(self, trial: Trial, chain: Chain) -> None:
        super().__init__(trial)
        self._chain = chain

    def compare(self) -> None:
        self._chain.require_right_conversion()

    def for_replay(self) -> Trial:
        return _held_to_quantized(self.trial, self._chain)


def _held_to_quantized(trial: Trial, chain: Chain) -> Trial:
    """The trial with the last right graph as its reference, and a tolerance of one step."""
    own = trial.tolerance
    lsb = None if own.lsb is None else max(1, own.lsb)
    return replace(
        trial,
        given=chain.quantized,
        reference_name=chain.quantized_name,
        tolerance=replace(own, lsb=lsb, elementwise=True, min_accuracy=None),
        labels=None,
        allows_drift=False,
    )


def find_wrong_pass(trial: Trial, sample: int) -> WrongPass:
    """Lowers the model again, and judges the graph after each edge pass."""
    assert trial.chain
    samples = trial.leading_to(sample)
    stages = trial.chain.only(samples).stages("lower")

    def is_right(stage: Stage) -> bool | None:
        if stage.outputs is None or stage.followed is None:
            return None
        ends_alike = trial.compare(stage.outputs, stage.followed.outputs, samples).passed
        return ends_alike and not stage.followed.has_wrong_tensor

    return first_wrong(stages, list(map(is_right, stages)))
