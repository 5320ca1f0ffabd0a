"""Finds the instruction at which a board's values leave PyTorch's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness.program import Quantization, TensorSpec
from harness.verdict._compare import Comparison, compare, is_integral
from harness.verdict._describe import amount, describe
from harness.verdict._interpreter import DELEGATES, look_up, result_of
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array, Instruction
    from harness.run import Step

# Steps are judged by the defaults first, so that a test's own tolerance can neither
# hide a faulty kernel nor put the blame on an earlier kernel's rounding.
_DEFAULT = Tolerance()
_STEPS_LISTED = 5


@dataclass(frozen=True)
class Divergence:
    lines: Sequence[str]
    operator: str = ""
    every_step_agrees: bool = False
    """Each instruction was checked, and the error does not build up from one to the next."""


@dataclass
class _Walk:
    """The board's trace, beside PyTorch's results for the same instructions."""

    trial: Trial
    alone: list[tuple[Instruction, Comparison]] = field(default_factory=list)
    """Each result against PyTorch's from the board's own inputs."""
    chained: list[tuple[Instruction, Comparison]] = field(default_factory=list)
    """Each result against PyTorch's from PyTorch's earlier results."""
    unchecked: list[Instruction] = field(default_factory=list)

    def add(self, steps: Sequence[Step]) -> None:
        program, name = self.trial.program, self.trial.method
        method = program.method(name)
        ours: dict[int, Array] = {}
        for step in steps:
            instruction = step.instruction
            alone = result_of(program, instruction, step.inputs, name)
            if not alone:
                if instruction.engine != "control" and step.outputs:
                    self.unchecked.append(instruction)
                ours.update(step.outputs)
                continue
            self.alone += self._compared(step, alone)
            known = {index: look_up(method, ours, index) for index in step.inputs}
            inputs = {**step.inputs, **{i: x for i, x in known.items() if x is not None}}
            chained = result_of(program, instruction, inputs, name) or alone
            self.chained += self._compared(step, chained)
            ours.update(chained)

    def _compared(
        self, step: Step, wanted: Mapping[int, Array]
    ) -> list[tuple[Instruction, Comparison]]:
        return [
            (step.instruction, compare(got, wanted[i], _DEFAULT, self._step_size(step, i)))
            for i, got in step.outputs.items()
            if i in wanted
        ]

    def _step_size(self, step: Step, index: int) -> Quantization | None:
        spec = self.trial.program.method(self.trial.method).values[index]
        known = spec.quantization if isinstance(spec, TensorSpec) else None
        array, instruction = step.outputs[index], step.instruction
        if not is_integral(array):
            # Dequantizing is exact, unless it happens at the end of a delegate's work.
            return known if instruction.engine in DELEGATES else None
        rounds = instruction.engine != "portable" or instruction.is_conversion
        narrow = array.dtype.name in ("int8", "uint8", "int16")
        return known or (Quantization(1.0, 0) if rounds and narrow else None)


def find_divergence(trial: Trial, steps: Sequence[Step]) -> Divergence:
    walk = _Walk(trial)
    walk.add(steps)
    unchecked = []
    if walk.unchecked:
        unchecked = [f"Not checked, for want of a PyTorch equivalent: {_listed(walk.unchecked)}."]
    for tolerance in (_DEFAULT, trial.tolerance):
        if off := _beyond(walk.alone, tolerance):
            (instruction, comparison), *later = off
            lines = [f"First diverging operator: {located(instruction)}."]
            lines += describe("On the board's own inputs, its result", comparison, tolerance)
            if others := [other for other, _ in later if other is not instruction]:
                lines.append(f"Also off on their own inputs: {_listed(others)}.")
            return Divergence([*lines, *unchecked], located(instruction))
    if overwritten := _overwritten(steps):
        return Divergence([overwritten, *unchecked])
    if not walk.alone:
        return Divergence(unchecked or ["The program has no operator to examine."])
    lines = ["No single operator is off on the board's own inputs.", *unchecked]
    if drifted := _beyond(walk.chained, trial.tolerance):
        return Divergence([*lines, *_accumulation(walk, *drifted[0])])
    return Divergence(lines, every_step_agrees=not unchecked)


def located(instruction: Instruction) -> str:
    places = [f"instruction {instruction.index}"]
    if instruction.module:
        places.append(f"module {instruction.module}")
    if instruction.source:
        places.append(instruction.source)
    return f"{instruction.name} ({', '.join(places)})"


def _beyond(
    results: Sequence[tuple[Instruction, Comparison]], tolerance: Tolerance
) -> list[tuple[Instruction, Comparison]]:
    again = [(i, compare(c.actual, c.expected, tolerance, c.quantization)) for i, c in results]
    return [(instruction, c) for instruction, c in again if not c.passed]


def _listed(instructions: Sequence[Instruction]) -> str:
    names = list(dict.fromkeys(f"{i.name} (instruction {i.index})" for i in instructions))
    more = f" and {len(names) - _STEPS_LISTED} more" if len(names) > _STEPS_LISTED else ""
    return ", ".join(names[:_STEPS_LISTED]) + more


def _accumulation(walk: _Walk, instruction: Instruction, comparison: Comparison) -> list[str]:
    lines = [
        f"Small errors accumulate, and pass the tolerance at {located(instruction)}, "
        f"where they reach {amount(comparison.largest, comparison)}."
    ]
    inexact = [(i, c) for i, c in walk.alone if c.largest > 0]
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
