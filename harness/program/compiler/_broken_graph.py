"""A step of quantizing that leaves a graph which no longer runs."""

from __future__ import annotations

from contextlib import suppress

import torch
from torch.fx import GraphModule

from harness._graphs import repeatably
from harness.errors import Unsupported
from harness.program.compiler._export import export_methods
from harness.program.compiler._quantize import quantize
from harness.program.compiler._source import Source, cloned
from harness.program.compiler._torchao import observing_rewrites


def broken_rewrite(source: Source, error: Unsupported) -> Unsupported | None:
    """For a model that failed in calibration: the pass, if its own example stopped running."""
    with suppress(Exception):  # This only explains another failure.
        for method in source.examples:
            if step := _first_step_that_breaks(source, method):
                fault = Unsupported(
                    f"{error.message}\nThe model and its samples are not at fault: a rewrite left "
                    f"a graph that does not run.\nFirst wrong pass: {step}.",
                    hint="See whether the model works in the float flow, and report that pass.",
                )
                return fault.because(
                    kind="compiler error", culprit="rewrite", stage="quantize", wrong_pass=step
                )
    return None


def _first_step_that_breaks(source: Source, method: str) -> str:
    """A graph may be broken between two steps that belong together, so a step that runs resets."""
    broken: list[str] = []

    def observe(step: str, module: GraphModule) -> None:
        example = cloned(source.examples[method])
        try:
            with torch.no_grad():
                module(*example, **example.kwargs)
            broken.clear()
        except Exception:
            broken.append(step)

    with suppress(Exception), repeatably(), observing_rewrites(observe):
        quantize(source, method, export_methods(source)[method], observe)
    return broken[0] if broken and broken[0] != "torch.export" else ""
