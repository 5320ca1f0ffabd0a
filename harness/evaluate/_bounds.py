"""What makes an evaluation a test."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

from harness._options import Flag, given, option
from harness.errors import Cause, ModelFailure
from harness.evaluate._evaluation import Evaluation

# 0.92 - 0.91 is a little more than 0.01 in floating point.
_ROUNDING = 1e-12


class BoundMissed(ModelFailure):
    """The board is right, and the model is not accurate enough on it."""

    cause = Cause("bound missed", "model", "compare")

    def __init__(self, summary: str, evaluation: Evaluation) -> None:
        super().__init__(f"{summary}\n\n{evaluation}")
        self.summary = summary
        self.evaluation = evaluation
        self.about(evaluation.program.name, evaluation.program.flow)
        self.because(layer=evaluation.worst_layer or "")


@dataclass(frozen=True)
class Bounds:
    """What the board's results must reach, as in the `evaluate` fixture."""

    min_accuracy: float | None = option(
        None, "fail if the board's accuracy is below this, such as 0.9", Flag("X", float)
    )
    max_accuracy_drop: float | None = option(
        None,
        "fail if the board's accuracy is this far below the float model's, such as 0.01",
        Flag("X", float),
    )
    min_snr_db: float | None = option(None, "fail below this SNR against float", Flag("DB", float))

    def __post_init__(self) -> None:
        for name, value in self._given.items():
            if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
                raise ModelFailure(f"{name} is {value!r}.", hint="Give a finite number.")

    @property
    def _given(self) -> dict[str, float]:
        return given(self, Bounds)

    def require_measurable(self, *, scored: bool, fraction: bool, has_float: bool) -> None:
        """Raises, before any sample runs, for a bound that cannot be measured.

        `fraction` says whether the score lies between 0 and 1.
        """
        for name, value in self._given.items():
            if "accuracy" in name and not scored:
                raise ModelFailure(
                    f"{name} is set, and the data has no labels.",
                    hint="Give batches of (inputs, labels).",
                )
            if name != "min_accuracy" and not has_float:
                raise ModelFailure(
                    f"{name} needs the float model, and this one came quantized.",
                    hint="Use min_accuracy.",
                )
            is_least = name == "min_accuracy"
            if "accuracy" in name and fraction and not (0 < value <= 1 if is_least else value < 1):
                raise ModelFailure(
                    f"{name} is {value:g}, which decides nothing: accuracy is from 0 to 1.",
                    hint="Give a fraction, such as 0.9 for 90% or 0.01 for one point.",
                )

    def enforce(self, found: Evaluation) -> None:
        __tracebackhide__ = True
        if broken := self._broken(found):
            raise BoundMissed("\n".join([*broken, _attribution(found)]), found)

    def _broken(self, found: Evaluation) -> list[str]:
        scores, text, broken = found.accuracy, found.score_text, []
        if self.min_accuracy is not None and not scores["board"] >= self.min_accuracy - _ROUNDING:
            broken.append(
                f"On the board, {found.metric} is {text(scores['board'])}, below "
                f"min_accuracy={self.min_accuracy:g}."
            )
        most = self.max_accuracy_drop
        if most is not None and not scores["float"] - scores["board"] <= most + _ROUNDING:
            broken.append(
                f"From float to the board, {found.metric} falls from {text(scores['float'])} to "
                f"{text(scores['board'])}, by more than max_accuracy_drop={most:g}."
            )
        if self.min_snr_db is not None and math.isnan(found.snr_db):
            broken.append("min_snr_db is set, and the model has no float output to measure it on.")
        elif self.min_snr_db is not None and found.snr_db < self.min_snr_db:
            broken.append(
                f"The SNR against float is {found.snr_db:.1f} dB, below "
                f"min_snr_db={self.min_snr_db:g}."
            )
        if self.min_accuracy is not None and scores.get("float", math.inf) < self.min_accuracy:
            broken.append(
                f"The float model has {text(scores['float'])}, which is below that bound too: "
                "look at the model, the labels and the preprocessing."
            )
        return broken


def _attribution(found: Evaluation) -> str:
    verdict = found.verdict
    return (
        f"The board agrees with {found.program.reference_name} on every sample (largest error "
        f"{verdict.largest_error:.3g} {verdict.error_unit})."
    )
