"""The outcome of comparing a board's outputs with the reference."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import Cause, Culprit, Mismatch

if TYPE_CHECKING:
    from harness.run import Run


@dataclass(frozen=True)
class Verdict:
    passed: bool
    runs: tuple[Run, ...]
    """One for each sample."""
    largest_error: float
    """Over all samples and outputs; infinite for a wrong shape, dtype, NaN or infinity."""
    error_unit: str
    """`lsb` (quantization steps) or `abs`."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    explanation: str = ""
    diverging_operator: str = ""
    error_profile: tuple[float, ...] = ()
    """On a mismatch: the worst output's error by element, as at most 256 bucket maxima."""
    folder: Path | None = None
    """The failure folder."""
    culprit: Culprit | None = None
    """On a mismatch: who is wrong."""
    warnings: tuple[str, ...] = ()
    """On a pass: why it proves little."""
    drifted: bool = False
    """On a pass: the error is past the default tolerance, and all of it is rounding."""
    wrong_pass: str = ""
    """If the lowering is wrong: the first pass after which it is."""
    diverging_sample: int = 0
    diverging_instruction: int | None = None
    """If a kernel is wrong: the index of its instruction, in that sample."""
    cause: Cause | None = None
    """On a mismatch: what happened, as the exception has it."""
    model: str = ""
    """On a mismatch, like `flow`."""
    flow: str = ""
    replay: str = ""
    """The command that repeats it from the failure folder."""
    unchecked: tuple[str, ...] = ()
    """On a pass: the links whose reference could not be computed."""
    slowest: tuple[int, Run] | None = None
    """With its sample's number, if the check was made in parts and `runs` are only the last."""

    def raise_on_mismatch(self) -> None:
        __tracebackhide__ = True
        if not self.passed:
            mismatch = Mismatch(self.explanation, logs=self.folder).about(self.model, self.flow)
            mismatch.cause = self.cause or mismatch.cause
            mismatch.sample, mismatch.replay = self.diverging_sample, self.replay
            raise mismatch.in_instruction(self.diverging_instruction)
