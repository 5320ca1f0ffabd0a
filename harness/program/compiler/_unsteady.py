"""The failure of a model that draws random numbers, or was left in training mode."""

from __future__ import annotations

from harness.errors import ModelFailure
from harness.program.compiler._notes import OperatorOrigin


def unsteady_model(name: str, at: OperatorOrigin) -> ModelFailure:
    return ModelFailure(
        f"{name} draws random numbers or is in training mode, in {at}. No reference can judge it.",
        hint="Call eval() before you export it, and give a functional dropout "
        "training=self.training. Make any other random tensor an input.",
    ).because(stage="export", operator=at.operator, layer=at.module, source=at.source)
