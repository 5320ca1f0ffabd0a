"""A delegate call against its integer graph: as a whole, and with each of its layers alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import BenchFault, ModelFailure
from harness.program import OperatorOrigin, delegate_inputs
from harness.verdict._compare import Judgement, widened

if TYPE_CHECKING:
    from harness.flows import Partition
    from harness.program import Method, Program
    from harness.run import Board, Step
    from harness.verdict._link import Diagnosis

_LAYERS_LISTED = 5


class PartitionCall:
    """One step of the board, beside the integer graph's result for the board's own inputs."""

    def __init__(self, partition: Partition, program: Program, method: Method, step: Step) -> None:
        self.partition, self.step = partition, step
        self._program, self._method = program, method
        self._inputs = delegate_inputs(program, method, step.instruction, step.inputs)
        self.actual = [step.outputs[index] for index in step.instruction.outputs]
        self.expected = partition.run(self._inputs)
        self._errors = [
            float(np.abs(widened(got) - widened(wanted)).max(initial=0))
            for got, wanted in zip(self.actual, self.expected, strict=True)
        ]
        self.error = max(self._errors)
        """The largest, in steps."""
        self.layers: list[PartitionCall] = []
        """A call for each of its layers, once `run_layers` has run them."""

    @cached_property
    def allowances(self) -> list[int]:
        """In steps, for each output. Only errors that add up over layers need deriving."""
        if self.error <= 1 or self.partition.is_one_layer:
            return [2 if self.error > 1 and self._rounds_once else 1] * len(self._errors)
        return self.partition.allowance(self._inputs)

    @property
    def only_rounds(self) -> bool:
        """Whether the call as a whole is within its allowance. Its layers may still be wrong."""
        return all(np.less_equal(self._errors, self.allowances))

    @cached_property
    def _rounds_once(self) -> bool:
        return self.error <= 1 or self.partition.rounds_once_to(self._inputs, self.actual)

    def run_layers(self, board: Board) -> None:
        """Runs each layer as a call of its own, from the same inputs, if errors may have added up.

        It raises a bench fault if that cannot be done, as nothing is then known of the layers.
        """
        if self.layers or self.error <= 1 or self.partition.is_one_layer:
            return
        try:
            program = self._program.layer_by_layer(self.step.instruction, self._method.name)
            steps = board.trace(program, [tuple(self.partition.laid_out(self._inputs))])
        except ModelFailure as error:
            raise BenchFault(
                f"The layers of {self._program.name} cannot be run alone: {error.message}",
                hint=f"{error.hint} With lsb= as a hard bound, no layer is run alone.".strip(),
            ) from error
        method = program.method()
        partitions = (program.partitions[method.name, step.instruction.index] for step in steps)
        self.layers = [
            PartitionCall(partition, program, method, step)
            for partition, step in zip(partitions, steps, strict=True)
        ]

    @property
    def wrong_layers(self) -> list[PartitionCall]:
        return [layer for layer in self.layers if not layer._rounds_once]

    def blame(self, diagnosis: Diagnosis) -> None:
        """For a call that is the first to miss its tolerance."""
        wrong = self.wrong_layers
        diagnosis.blame("delegate", self._finding())
        diagnosis.files = self._report()
        if wrong:
            first, *later = wrong
            diagnosis.files = first._report() | {f"whole-{k}": x for k, x in self._report().items()}
            diagnosis.operator, diagnosis.lines = (
                first._name,
                [f"First wrong layer: {first._name}."],
            )
            diagnosis.lines += first._how_far()
            if later:
                more = len(later) - _LAYERS_LISTED
                names = ", ".join(each._short_name for each in later[:_LAYERS_LISTED])
                rest = f" and {more} more" if more > 0 else ""
                diagnosis.lines.append(f"Also wrong on their own inputs: {names}{rest}.")
        if wrong or self.partition.is_one_layer:
            diagnosis.origin = (wrong or [self])[0]._origin

    def _finding(self) -> str:
        runner = self.partition.runner
        worst = int(np.argmax(np.subtract(self._errors, self.allowances)))
        steps, allowed = _steps(self._errors[worst]), self.allowances[worst]
        fault = f"The fault is in {self.partition.vendor}, and not in the converter"
        if self.wrong_layers:
            return (
                f"{fault}: the delegate is {_steps(self.error)} from {runner} running the same "
                f"integer graph. With each of its {len(self.layers)} layers compiled and run "
                f"alone, {len(self.wrong_layers)} of them had more than rounding."
            )
        if self.only_rounds:
            return (
                f"The delegate is {steps} from {runner}, which rounding another way can explain. "
                "The test's own bound is tighter than that: leave lsb out to allow for rounding."
            )
        alone = " Each of its layers is right alone, so suspect how the compiler joins them."
        return (
            f"{fault}: on the board's own inputs the delegate is {steps} from {runner} running the "
            f"same integer graph, and rounding another way in every layer explains at most "
            f"{allowed}.{alone if self.layers else ''}"
        )

    @property
    def _origin(self) -> OperatorOrigin:
        origins = self._program.origins_of(self.partition, self._method.name)
        return origins[-1] if origins else OperatorOrigin(self.partition.operators)

    @property
    def _name(self) -> str:
        return f"{self._origin}, as {self.partition.operators}"

    @property
    def _short_name(self) -> str:
        return self._origin.module or self._origin.operator

    def _how_far(self) -> list[str]:
        pairs = zip(self.actual, self.expected, strict=True)
        off = sum(np.count_nonzero(np.abs(widened(a) - widened(b)) > 1) for a, b in pairs)
        size = sum(each.size for each in self.actual)
        return [
            f"On the board's own inputs it is up to {_steps(self.error)} from "
            f"{self.partition.runner}, and over one step in {off:,} of {size:,} elements."
        ]

    def _report(self) -> dict[str, bytes]:
        outputs = {self.partition.runner.lower(): self.expected, "board": self.actual}
        return self.partition.report(self._inputs, outputs)


def _steps(count: float) -> str:
    return "1 step" if count == 1 else f"{count:g} steps"


def partition_figures(judgement: Judgement, calls: Sequence[PartitionCall]) -> dict[str, float]:
    """`calls` are those that had to be examined."""
    steps = judgement.largest_steps()
    figures = {
        "delegate_exact": float((judgement.largest_error()[0] if steps is None else steps) == 0)
    }
    if calls:
        figures["allowance_steps"] = float(max(max(call.allowances) for call in calls))
    if layers := [layer for call in calls for layer in call.layers]:
        figures["layer_steps"] = max(layer.error for layer in layers)
    return figures


def wide_allowance(judgement: Judgement, calls: Sequence[PartitionCall]) -> tuple[str, ...]:
    """A warning, if the allowance that was needed is more than the samples can tell apart."""
    allowance = max((max(call.allowances) for call in calls), default=0)
    spreads = []
    for output in zip(*judgement.comparisons, strict=False):
        quantization, shapes = output[0].quantization, {each.expected.shape for each in output}
        if quantization and len(output) > 1 and len(shapes) == 1:
            spread = np.ptp([widened(each.expected) for each in output], axis=0).max(initial=0)
            spreads.append(
                round(spread / (quantization.scale if output[0].expected.dtype.kind == "f" else 1))
            )
    if allowance <= 1 or not spreads or max(spreads) > allowance:
        return ()
    return (
        f"Rounding another way can move this network's outputs by {allowance} steps, and the "
        f"samples move them by only {max(spreads)}, so a delegate that ignored its inputs could "
        "pass. Use samples that differ more, or test fewer layers at a time.",
    )
