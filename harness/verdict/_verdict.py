"""The outcome of a check."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import Cause, Culprit, Mismatch

if TYPE_CHECKING:
    from harness.run import Run

# A verdict that passed reads its empty fields from this.
_NONE = Mismatch("")


@dataclass(frozen=True)
class Verdict:
    runs: tuple[Run, ...]
    """One for each sample. Empty if a link failed before the board was needed."""
    largest_error: float
    """Over all samples and outputs; infinite for a wrong shape, dtype, NaN or infinity."""
    error_unit: str
    """`lsb` (quantization steps) or `abs`."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    failure: Mismatch | None = None
    """The first link that did not hold. `raise_on_mismatch` raises it."""
    warnings: tuple[str, ...] = ()
    """On a pass: why it proves little."""
    drifted: bool = False
    """On a pass: the error is past the default tolerance, and all of it is rounding."""
    unchecked: tuple[str, ...] = ()
    """On a pass: the links whose reference could not be computed."""
    slowest: tuple[int, Run] | None = None
    """The slowest sample's number and run, if the check was made in parts and `runs` lacks some."""

    def raise_on_mismatch(self) -> None:
        __tracebackhide__ = True
        if self.failure:
            raise self.failure

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def explanation(self) -> str:
        return (self.failure or _NONE).message

    @property
    def cause(self) -> Cause | None:
        """What happened, as the exception has it. It is None on a pass."""
        return self.failure.cause if self.failure else None

    @property
    def culprit(self) -> Culprit | None:
        """Who is wrong. It is None on a pass."""
        return self.failure.cause.culprit if self.failure else None

    @property
    def wrong_pass(self) -> str:
        """The first pass after which the graph is wrong, if a rewrite or the lowering is."""
        return (self.failure or _NONE).cause.wrong_pass

    @property
    def diverging_operator(self) -> str:
        return (self.failure or _NONE).diverging_operator

    @property
    def diverging_sample(self) -> int:
        return (self.failure or _NONE).sample

    @property
    def diverging_instruction(self) -> int | None:
        """The index of the first wrong instruction in `diverging_sample`, if a kernel is wrong."""
        return (self.failure or _NONE).instruction

    @property
    def error_profile(self) -> tuple[float, ...]:
        """The worst output's error by element on a mismatch, as the maxima of
        at most 256 buckets.
        """
        return (self.failure or _NONE).error_profile

    @property
    def folder(self) -> Path | None:
        """The failure folder."""
        return (self.failure or _NONE).logs

    @property
    def replay(self) -> str:
        """The command that repeats it from the failure folder."""
        return (self.failure or _NONE).replay

    @property
    def model(self) -> str:
        """The name of the model that did not match."""
        return (self.failure or _NONE).model

    @property
    def flow(self) -> str:
        return (self.failure or _NONE).flow
