"""A model that draws random numbers, or was left in training mode, is itself at fault."""

from __future__ import annotations

from harness.errors import Cause
from harness.program import unsteady_model, unsteady_operators
from harness.verdict._trial import Trial


def require_steady(trial: Trial, failed: Cause) -> None:
    """For a check that has failed. Raises if such an operator explains that."""
    program, chain = trial.program, trial.chain
    found = (each for method in trial.methods for each in unsteady_operators(program, method.name))
    if (first := next(found, None)) is None or failed.kind == "does not fit":
        return
    is_there = (failed.layer, failed.source) == (first.module, first.source)
    if is_there or chain is None or chain.draws_random_numbers():
        raise unsteady_model(program.name, first).about(program.name, program.flow) from None
