"""Failures for which the model or its samples are at fault, and no compiler or kernel."""

from __future__ import annotations

from contextlib import suppress

from harness.errors import Cause
from harness.program import unsteady_model, unsteady_operators
from harness.verdict._judge import Judgement
from harness.verdict._trial import Trial


def require_steady(trial: Trial, failed: Cause) -> None:
    """For a check that has failed. Raises if random numbers or training mode explain that."""
    program, chain = trial.program, trial.chain
    found = (each for method in trial.methods for each in unsteady_operators(program, method.name))
    if (first := next(found, None)) is None or failed.kind == "does not fit":
        return
    draws = (failed.layer, failed.source) == (first.module, first.source)
    with suppress(Exception):  # Trouble in this experiment must not hide the failure.
        draws = draws or chain is None or chain.draws_random_numbers()
    if draws:
        raise unsteady_model(program.name, first).about(program.name, program.flow) from None


def require_no_nan(trial: Trial, failed: Judgement) -> None:
    """Raises if a quantized model first misses on a sample that has NaN, or makes it."""
    fault = None
    if trial.chain and trial.chain.quantizes and failed.misses:
        with suppress(Exception):  # Trouble in this experiment must not hide the failure.
            sample = min(failed.misses[0].sample, len(trial.samples) - 1)
            fault = trial.chain.fault_by_nan(trial.leading_to(sample))
    if fault:
        raise fault.about(trial.program.name, trial.program.flow)
