"""How far a board's outputs may be from the reference."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real

from harness._options import Flag, option
from harness.errors import ModelFailure

_RANGES = {
    "atol": (0, math.inf),
    "rtol": (0, math.inf),
    "lsb": (0, math.inf),
    "max_mse": (0, math.inf),
    "min_snr_db": (-math.inf, math.inf),
    "min_cosine": (-1, 1),
    "top_k": (1, math.inf),
    "min_top_k_agreement": (0, 1),
    "min_accuracy": (0, 1),
}
_NUMBER = Flag("X", float)
# The lowest figure that is ever measured, which as a bound excludes nothing.
LOWEST_SNR_DB = -400.0


@dataclass(frozen=True)
class ElementBounds:
    """Bounds for each element. One that is given is hard; rounding may add up past a default."""

    atol: float | None = option(
        None, "absolute bound for floats that are not quantized (default: by dtype)", _NUMBER
    )
    rtol: float | None = option(
        None, "relative bound for floats that are not quantized (default: by dtype)", _NUMBER
    )
    lsb: float | None = option(
        None,
        "bound for quantized outputs, in steps (default: one, and more if rounding explains it). "
        "Other integers must be equal",
        _NUMBER,
    )


@dataclass(frozen=True)
class Tolerance(ElementBounds):
    """Bounds on each element, and optional bounds on whole outputs. All must hold."""

    max_mse: float | None = option(None, "the largest mean squared error of each output", _NUMBER)
    min_snr_db: float | None = option(
        None, "the least SNR of each output against the reference, in dB", _NUMBER
    )
    min_cosine: float | None = option(
        None, "the least cosine similarity of each output with the reference", _NUMBER
    )
    top_k: int | None = option(
        None,
        "compare so many best classes, along the first output's last dimension",
        Flag("K", int),
    )
    min_top_k_agreement: float = option(
        1.0, "the share of rows whose best classes must agree, for top-k", _NUMBER
    )
    min_accuracy: float | None = option(None, "the share of `labels` that the board must get right")
    elementwise: bool = option(
        True,
        "without the check of each element, only bounds on whole outputs, shape, dtype, NaN "
        "and infinity count",
        Flag(switches_off=True),
    )

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if value is not None or name == "min_top_k_agreement":
                object.__setattr__(self, name, _number(name, value, lowest, highest))
        if not isinstance(self.elementwise, bool):
            raise ModelFailure(f"elementwise is {self.elementwise!r}.", hint="Give True or False.")
        if self.top_k is None and self.min_top_k_agreement != 1:
            raise ModelFailure("min_top_k_agreement is set without top_k.", hint="Give top_k too.")
        on_first = (self.top_k and self.min_top_k_agreement) or self.min_accuracy
        if not (self.elementwise or self._bounds_every_output or on_first):
            raise ModelFailure(
                "With elementwise=False and no other bound that can fail, any values would pass.",
                hint="Give max_mse, min_snr_db, min_cosine above -1, top_k or min_accuracy.",
            )

    @property
    def steps(self) -> float:
        """How far a quantized output may be off, before rounding has to explain it."""
        return 1 if self.lsb is None else self.lsb

    @property
    def _bounds_every_output(self) -> bool:
        return (
            self.max_mse is not None
            or (self.min_snr_db is not None and self.min_snr_db > LOWEST_SNR_DB)
            or (self.min_cosine is not None and self.min_cosine > -1)
        )

    def is_elementwise(self, output: int) -> bool:
        """Classes are read from the first output alone, which would leave the others unjudged."""
        return self.elementwise or (output > 0 and not self._bounds_every_output)


def _number(name: str, value: object, lowest: float, highest: float) -> float:
    whole = name == "top_k"
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and lowest <= number <= highest:
            if isinstance(value, Integral):
                return int(value)
            if not whole:
                return number
    wanted = "a whole number" if whole else "a finite number"
    if math.isfinite(highest):
        wanted += f" from {lowest} to {highest}"
    elif math.isfinite(lowest):
        wanted += f" of {lowest} or more"
    raise ModelFailure(f"The tolerance {name} is {value!r}.", hint=f"Give {wanted}.")
