"""The links after the quantized graph that need no board: lowering, and a delegate's converter."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from harness.verdict._judge import Judgement
from harness.verdict._link import Diagnosis, Link
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial
from harness.verdict._wrong_pass import WrongPass, first_wrong

if TYPE_CHECKING:
    from harness.program import Chain, Stage

LOWERING_IS_WRONG = "The lowering is wrong, and not the board: it changed what the model computes."


class LoweringLink(Link):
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


class ConversionLink(Link):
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
    own = trial.tolerance
    return replace(
        trial,
        given=chain.quantized,
        reference_name=chain.quantized_name,
        tolerance=Tolerance(own.atol, own.rtol, max(1, own.steps)),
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
