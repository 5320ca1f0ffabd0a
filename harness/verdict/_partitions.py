"""The link between a partition's integer graph and what the board made of it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from harness.program import delegate_inputs
from harness.verdict._compare import widened
from harness.verdict._judge import Judgement

if TYPE_CHECKING:
    from harness.flows import Partition
    from harness.program import Method, Program
    from harness.run import Step


class PartitionCall:
    """One step of the board, beside the integer graph's result for the board's own inputs."""

    def __init__(self, partition: Partition, program: Program, method: Method, step: Step) -> None:
        self.partition, self.step = partition, step
        self._inputs = delegate_inputs(program, method, step.instruction, step.inputs)
        self.actual = [step.outputs[index] for index in step.instruction.outputs]
        self.expected = partition.run(self._inputs)
        self._errors = [
            float(np.abs(widened(got) - widened(wanted)).max(initial=0))
            for got, wanted in zip(self.actual, self.expected, strict=True)
        ]

    @cached_property
    def allowances(self) -> list[int]:
        """In steps, for each output. One step needs no deriving."""
        if max(self._errors) <= 1:
            return [1] * len(self._errors)
        return self.partition.allowance(self._inputs)

    @property
    def only_rounds(self) -> bool:
        return all(np.less_equal(self._errors, self.allowances))

    def finding(self) -> str:
        """For a call that is the first to miss its tolerance."""
        runner = self.partition.runner
        worst = int(np.argmax(np.subtract(self._errors, self.allowances)))
        steps = f"{self._errors[worst]:g} step{'s' * (self._errors[worst] != 1)}"
        if self.only_rounds:
            return (
                f"The delegate is {steps} from {runner}, which rounding another way can explain. "
                "The test's own bound is tighter than that: leave lsb out to allow for rounding."
            )
        return (
            f"The fault is in {self.partition.vendor}, and not in the converter: on the board's "
            f"own inputs the delegate is {steps} from {runner} running the same integer graph, "
            f"and rounding another way in every layer explains at most {self.allowances[worst]}."
        )

    def report(self) -> dict[str, bytes]:
        outputs = {self.partition.runner.lower(): self.expected, "board": self.actual}
        return self.partition.report(self._inputs, outputs)


def partition_figures(judgement: Judgement, calls: Sequence[PartitionCall]) -> dict[str, float]:
    """`calls` are those that had to be examined."""
    steps = judgement.largest_steps()
    figures = {
        "delegate_exact": float((judgement.largest_error()[0] if steps is None else steps) == 0)
    }
    if calls:
        figures["allowance_steps"] = float(max(max(call.allowances) for call in calls))
    return figures


def wide_allowance(judgement: Judgement, calls: Sequence[PartitionCall]) -> tuple[str, ...]:
    """A warning, if the allowance that was needed is more than the samples can tell apart."""
    allowance = max((max(call.allowances) for call in calls), default=0)
    spreads = []
    for output in zip(*judgement.comparisons, strict=False):
        grid, shapes = output[0].quantization, {each.expected.shape for each in output}
        if grid and len(output) > 1 and len(shapes) == 1:
            spread = np.ptp([widened(each.expected) for each in output], axis=0).max(initial=0)
            spreads.append(
                round(spread / (grid.scale if output[0].expected.dtype.kind == "f" else 1))
            )
    if allowance <= 1 or not spreads or max(spreads) > allowance:
        return ()
    return (
        f"Rounding another way can move this network's outputs by {allowance} steps, and the "
        f"samples move them by only {max(spreads)}, so a delegate that ignored its inputs could "
        "pass. Use samples that differ more, or test fewer layers at a time.",
    )
