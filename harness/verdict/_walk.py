"""The board's trace of one sample beside PyTorch's results, and where the two part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from harness._graphs import short_name
from harness.program import Quantization, TensorSpec, kernel_allowances
from harness.verdict._compare import TensorComparison, compare, is_integral
from harness.verdict._describe import amount, describe
from harness.verdict._interpreter import DELEGATES, look_up, result_of
from harness.verdict._partitions import PartitionCall
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array, Instruction, Method
    from harness.run import Step

# Steps are judged by the defaults first, so that a test's own tolerance can neither
# hide a faulty kernel nor put the blame on an earlier kernel's rounding.
_DEFAULT = Tolerance()
_EXACT = Tolerance(lsb=0)
_MOST_NEAR_TIES = 0.02
_STEPS_LISTED = 5


@dataclass(frozen=True)
class Divergence:
    lines: Sequence[str]
    step: Step | None = None
    """The first that is off on its own inputs."""
    every_step_agrees: bool = False
    """Each instruction was checked, and the error does not build up from one to the next."""
    overwritten: bool = False

    @property
    def operator(self) -> str:
        return located(self.step.instruction) if self.step else ""


class Walk:
    """The board's trace of one sample, beside PyTorch's results for the same instructions."""

    def __init__(self, trial: Trial, sample: int, steps: Sequence[Step]) -> None:
        self.trial, self.method, self.steps = trial, trial.methods[sample], steps
        self._sample = sample
        self.alone: list[tuple[Step, TensorComparison]] = []
        """Each result against PyTorch's from the board's own inputs."""
        self.chained: list[tuple[Step, TensorComparison]] = []
        """Each result against PyTorch's from PyTorch's earlier results."""
        self.unchecked: list[Instruction] = []
        self.partition_calls: list[PartitionCall] = []
        self._ours: dict[int, Array] = {}
        self._theirs: dict[int, Array] = {}
        self._is_intact = True
        read = (index for each in self.method.instructions for index in each.inputs)
        self._read = {*read, *self.method.outputs, *self.method.state, *self.method.views.values()}
        for step in steps:
            self._add(step)

    @property
    def past_rounding(self) -> list[tuple[Step, TensorComparison]]:
        """The floats in which a kernel has more than its own rounding."""
        return [(step, c) for step, c in self.alone if c.by_rounding and not c.passed]

    @property
    def only_rounds(self) -> bool:
        return (
            self._is_intact
            and not self.unchecked
            and all(
                call.only_rounds
                if (call := self.partition_call(step))
                else _is_rounding(comparison)
                for step, comparison in self.alone
            )
        )

    @property
    def is_wrong_in_pytorch(self) -> bool:
        """Whether PyTorch, running these instructions, returns wrong outputs too."""
        trial, sample, ours = self.trial, self._sample, self.outputs(by_pytorch=True)
        if ours is None:
            return False
        return not trial.compare([ours], [trial.expected[sample]], [sample]).passed

    def partition_call(self, step: Step | None) -> PartitionCall | None:
        return next((call for call in self.partition_calls if call.step is step), None)

    def outputs(self, *, by_pytorch: bool = False) -> list[Array] | None:
        """The method's outputs, or None if one of them is the result of no instruction."""
        values = self._ours if by_pytorch else self._theirs
        found = [look_up(self.method, values, index) for index in self.method.outputs]
        return None if any(x is None for x in found) else [x for x in found if x is not None]

    def _add(self, step: Step) -> None:
        program, instruction, name = self.trial.program, step.instruction, self.method.name
        for index, array in step.inputs.items():
            written = look_up(self.method, self._theirs, index)
            self._is_intact &= written is None or written.tobytes() == array.tobytes()
        self._theirs.update(step.outputs)
        alone: Mapping[int, Array] | None
        if partition := program.partitions.get((name, instruction.index)):
            self.partition_calls.append(
                call := PartitionCall(partition, program, self.method, step)
            )
            alone = dict(zip(instruction.outputs, call.expected, strict=True))
        elif short_name(instruction.name).startswith("empty"):
            alone = step.outputs  # Whatever it holds is right.
        else:
            alone = result_of(program, instruction, step.inputs, name)
        if not alone:
            if instruction.engine != "control" and step.outputs:
                self.unchecked.append(instruction)
            self._ours.update(step.outputs)
            return
        self.alone += self._by_rounding(step, alone)
        known = {index: look_up(self.method, self._ours, index) for index in step.inputs}
        inputs = {**step.inputs, **{i: x for i, x in known.items() if x is not None}}
        is_same = all(x.tobytes() == step.inputs[i].tobytes() for i, x in inputs.items())
        chained = alone if is_same else result_of(program, instruction, inputs, name) or alone
        self.chained += self._compared(step, chained)
        self._ours.update(chained)

    def _by_rounding(
        self, step: Step, wanted: Mapping[int, Array]
    ) -> list[tuple[Step, TensorComparison]]:
        """A float is held to what this operator's rounding can do, if anything reads it."""
        program, found, allowances = self.trial.program, [], None
        indexes = [index for index in step.outputs if index in wanted]
        for index, (_, comparison) in zip(indexes, self._compared(step, wanted), strict=True):
            if comparison.errors is not None and not is_integral(comparison.expected):
                if index not in self._read or not comparison.errors.any():
                    comparison = comparison.held_to(np.zeros(comparison.errors.shape, bool))
                else:
                    allowances = allowances or kernel_allowances(
                        program, step.instruction, step.inputs, self.method.name
                    )
                    if allowance := (allowances or {}).get(index):
                        comparison = comparison.held_to(allowance.beyond(comparison.actual))
            found.append((step, comparison))
        return found

    def _compared(
        self, step: Step, wanted: Mapping[int, Array]
    ) -> list[tuple[Step, TensorComparison]]:
        return [
            (step, compare(got, wanted[i], _DEFAULT, self._step_size(step, i)))
            for i, got in step.outputs.items()
            if i in wanted
        ]

    def _step_size(self, step: Step, index: int) -> Quantization | None:
        spec = self.method.values[index]
        known = spec.quantization if isinstance(spec, TensorSpec) else None
        array, instruction = step.outputs[index], step.instruction
        if not is_integral(array):
            # Dequantizing is exact, unless it happens at the end of a delegate's work.
            return known if instruction.engine in DELEGATES else None
        rounds = instruction.engine != "portable" or instruction.is_conversion
        narrow = array.dtype.name in ("int8", "uint8", "int16")
        return known or (Quantization(1.0, 0) if rounds and narrow else None)


def _is_rounding(comparison: TensorComparison) -> bool:
    """PyTorch's result is itself rounded, so only values near a tie may come out otherwise."""
    wanted, errors = comparison.expected, comparison.errors
    if not comparison.passed or errors is None:
        return False
    if comparison.quantization or is_integral(wanted):
        return bool(np.count_nonzero(errors) <= max(1, _MOST_NEAR_TIES * errors.size))
    return True


def find_divergence(walk: Walk) -> Divergence:
    own, unchecked = walk.trial.tolerance, []
    if walk.unchecked:
        unchecked = [f"Not checked, for want of a PyTorch equivalent: {_listed(walk.unchecked)}."]
    # One step is rounding in a few elements, and a wrong zero point or bias in many.
    biased = [
        (step, c)
        for step, c in walk.alone
        if c.quantization and step.instruction.engine not in DELEGATES and not _is_rounding(c)
    ]
    if biased and walk.is_wrong_in_pytorch:
        biased = []
    allowed = [call.step for call in walk.partition_calls if call.only_rounds]
    unexcused = [(step, c) for step, c in walk.alone if not any(step is each for each in allowed)]
    bounded = unexcused if own.lsb is None else walk.alone
    # Only a bound that the test gave can be closer than a float's rounding.
    is_given = own.atol is not None or own.rtol is not None
    given = [(step, c) for step, c in bounded if is_given or not c.by_rounding]
    for results, tolerance in ((unexcused, _DEFAULT), (given, own), (biased, _EXACT)):
        if off := _beyond(results, tolerance):
            (step, comparison), *later = off
            lines = [f"First diverging operator: {located(step.instruction)}."]
            if (call := walk.partition_call(step)) and not call.only_rounds:
                tolerance = Tolerance(lsb=min(call.allowances))
                comparison = _beyond([(step, comparison)], tolerance)[0][1]
            lines += describe("On the board's own inputs, its result", comparison, tolerance)
            lines += _mixed_dim_orders(walk.method, step.instruction)
            if others := [other.instruction for other, _ in later if other is not step]:
                lines.append(f"Also off on their own inputs: {_listed(others)}.")
            return Divergence([*lines, *unchecked], step)
    if overwritten := _overwritten(walk.steps):
        return Divergence([overwritten, *unchecked], overwritten=True)
    if not walk.alone:
        return Divergence(unchecked or ["The program has no operator to examine."])
    lines = ["No single operator is off on the board's own inputs.", *unchecked]
    drifted = _beyond(walk.chained, own) if len(bounded) == len(walk.alone) else []
    if drifted and not walk.is_wrong_in_pytorch:
        return Divergence([*lines, *_accumulation(walk, drifted[0][0].instruction, drifted[0][1])])
    return Divergence(lines, every_step_agrees=not unchecked)


def _mixed_dim_orders(method: Method, instruction: Instruction) -> list[str]:
    specs = [method.values[index] for index in (*instruction.inputs, *instruction.outputs)]
    varying = [spec for spec in specs if isinstance(spec, TensorSpec) and not spec.constant]
    orders = [list(spec.dim_order) for spec in varying if len(spec.shape) == len(varying[0].shape)]
    if len({tuple(order) for order in orders}) < 2:
        return []
    return [f"Its operands and result lie in different dim orders: {', '.join(map(str, orders))}."]


def located(instruction: Instruction) -> str:
    places = [f"instruction {instruction.index}"]
    if instruction.module:
        places.append(f"module {instruction.module}")
    if instruction.source:
        places.append(instruction.source)
    return f"{instruction.name} ({', '.join(places)})"


def _beyond(
    results: Sequence[tuple[Step, TensorComparison]], tolerance: Tolerance
) -> list[tuple[Step, TensorComparison]]:
    again = [
        (step, c)
        if c.by_rounding and tolerance is _DEFAULT
        else (step, compare(c.actual, c.expected, tolerance, c.quantization))
        for step, c in results
    ]
    return [(step, c) for step, c in again if not c.passed]


def _listed(instructions: Sequence[Instruction]) -> str:
    names = list(dict.fromkeys(f"{i.name} (instruction {i.index})" for i in instructions))
    more = f" and {len(names) - _STEPS_LISTED} more" if len(names) > _STEPS_LISTED else ""
    return ", ".join(names[:_STEPS_LISTED]) + more


def _accumulation(walk: Walk, instruction: Instruction, comparison: TensorComparison) -> list[str]:
    lines = [
        f"Small errors accumulate, and pass the tolerance at {located(instruction)}, "
        f"where they reach {amount(comparison.largest, comparison)}."
    ]
    inexact = [(step.instruction, c) for step, c in walk.alone if c.largest > 0]
    if inexact:
        first, its = inexact[0]
        lines.append(f"They begin at {located(first)}, with {amount(its.largest, its)}.")
    return lines


def _overwritten(steps: Sequence[Step]) -> str:
    """Catches a kernel that is right, but writes past its own output."""
    written: dict[int, tuple[int, Array]] = {}
    for position, step in enumerate(steps):
        for index, array in step.inputs.items():
            if index not in written or index in step.outputs:
                continue
            when, before = written[index]
            if before.tobytes() != array.tobytes():
                between = [other.instruction for other in steps[when + 1 : position]]
                return (
                    f"The result of {located(steps[when].instruction)} changed in memory before "
                    f"{located(step.instruction)} read it. "
                    f"In between ran: {_listed(between) or 'nothing'}."
                )
        written.update({index: (position, array) for index, array in step.outputs.items()})
    return ""
