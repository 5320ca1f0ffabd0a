"""Works out what each instruction reads and writes, which the file does not mark."""

from __future__ import annotations

from dataclasses import dataclass, replace

from harness._graphs import short_name
from harness.program.pte._macs import count_macs
from harness.program.pte._plans import Plan
from harness.program.pte._structure import Instruction, ListSpec, ScalarSpec, TensorSpec, overlap

_TRANSPOSED_ARGUMENT = 6


@dataclass(frozen=True)
class Dataflow:
    instructions: tuple[Instruction, ...]
    state: tuple[int, ...]
    views: dict[int, int]
    """A static view has no instruction: it is a second tensor planned on the bytes of its base."""


def trace_dataflow(plan: Plan) -> Dataflow:
    walk = _Walk(plan)
    instructions = [walk.visit(instruction) for instruction in plan.instructions]
    for output in plan.outputs:
        walk.resolve(output)
    used = [*(index for each in instructions for index in each.inputs), *plan.outputs]
    scratch = {i for each in instructions for i in each.inputs if walk.is_cmsis_scratch(each, i)}
    meaningful = walk.defined | walk.state
    for index in sorted(set(used) - meaningful - scratch):
        if _is_state(plan, index):
            meaningful.add(index)
            if not any(overlap(plan.values, plan.locations, index, each) for each in walk.state):
                walk.state.add(index)
    return Dataflow(
        tuple(
            replace(
                each,
                inputs=tuple(index for index in each.inputs if index in meaningful),
                scratch=tuple(index for index in each.inputs if index not in meaningful),
            )
            for each in instructions
        ),
        tuple(sorted(walk.state)),
        walk.views,
    )


def _is_state(plan: Plan, index: int) -> bool:
    """Of a tensor that is read and never given a value. Unlike scratch, state shares no memory."""
    spec = plan.values[index]
    if not isinstance(spec, TensorSpec) or not spec.nbytes:
        return False
    return all(
        (at, getattr(plan.values[other], "nbytes", 0)) == (plan.locations[index], spec.nbytes)
        for other, at in plan.locations.items()
        if overlap(plan.values, plan.locations, index, other)
    )


class _Walk:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._occupant: dict[tuple[int, int], int] = {}
        self._consumed: set[int] = set()
        self.defined: set[int] = set()
        self.views: dict[int, int] = {}
        self.state = {index for index in plan.contents if index in plan.locations}
        for index in sorted([*plan.inputs, *plan.contents], reverse=True):
            self._define(index)

    def visit(self, instruction: Instruction) -> Instruction:
        arguments = instruction.arguments
        if instruction.name in ("jump", "free") or not arguments:
            return instruction
        if instruction.engine in ("npu", "delegate"):
            outputs = self._delegate_outputs(arguments)
        elif short_name(instruction.name) == "et_copy_index":
            outputs = arguments[:1]
        else:
            outputs = self._flatten(arguments[-1:])
        reads = [i for i in self._flatten(arguments) if i not in outputs and self._tensor(i)]
        for index in reads:
            if not self.is_cmsis_scratch(instruction, index):
                self.resolve(index)
        if instruction.is_in_place:
            target = arguments[0]
            self.resolve(target)
            if target not in self.defined:
                self.state.add(target)
            reads = list(dict.fromkeys([target, *reads]))
        self._consumed.update(reads)
        for index in outputs:
            self._define(index)
        macs = self._macs(instruction, reads, outputs)
        return replace(instruction, inputs=tuple(dict.fromkeys(reads)), outputs=outputs, macs=macs)

    def resolve(self, index: int) -> None:
        if index not in self.defined and (base := self._base(index)) is not None:
            self.views[index] = base
            self.defined.add(index)

    def is_cmsis_scratch(self, instruction: Instruction, index: int) -> bool:
        """It may lie where a dead tensor of its own type and size did, and is no view of that."""
        tensor = self._tensor(index)
        return instruction.engine == "cmsis-nn" and tensor is not None and tensor.dtype == "uint8"

    def _tensor(self, index: int) -> TensorSpec | None:
        value = self._plan.values[index]
        return value if isinstance(value, TensorSpec) else None

    def _define(self, index: int) -> None:
        self.defined.add(index)
        if index in self._plan.locations:
            self._occupant[self._plan.locations[index]] = index

    def _base(self, index: int) -> int | None:
        base = self._occupant.get(self._plan.locations.get(index, (-1, -1)))
        view, viewed = self._tensor(index), None if base is None else self._tensor(base)
        if view and viewed and (view.dtype, view.nbytes) == (viewed.dtype, viewed.nbytes):
            return base
        return None

    def _flatten(self, indexes: tuple[int, ...]) -> tuple[int, ...]:
        flat: list[int] = []
        for index in indexes:
            value = self._plan.values[index]
            if not isinstance(value, ListSpec):
                flat.append(index)
            elif value.of_values:
                flat += (item for item in value.items if item != -1)
        return tuple(flat)

    def _delegate_outputs(self, arguments: tuple[int, ...]) -> tuple[int, ...]:
        """The trailing arguments that have no value yet and are no view of a pending result."""
        first = len(arguments) - 1
        while first > 1:
            candidate = arguments[first - 1]
            base = self._base(candidate)
            if candidate in self.defined or (base is not None and base not in self._consumed):
                break
            first -= 1
        return arguments[first:]

    def _macs(self, instruction: Instruction, reads: list[int], outputs: tuple[int, ...]) -> int:
        result = self._tensor(outputs[0]) if outputs else None
        if result is None:
            return 0
        flag = instruction.arguments[_TRANSPOSED_ARGUMENT : _TRANSPOSED_ARGUMENT + 1]
        transposed = short_name(instruction.name) == "convolution" and any(
            self._plan.values[index] == ScalarSpec(True) for index in flag
        )
        shapes = [tensor.shape for tensor in map(self._tensor, reads) if tensor]
        return count_macs(instruction.name, shapes, result.shape, transposed)
