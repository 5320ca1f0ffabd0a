"""What each instruction of a method may change, and what must come out the same every time."""

from __future__ import annotations

from functools import cached_property

from harness.program import Instruction, ListSpec, Method, TensorSpec

# Huge in every float type, one of each sign, and no bool.
POISONS = (0x7B, 0xFB)

_RANDOM = frozenset(
    f"aten::{name}"
    for name in (
        *("bernoulli", "exponential", "multinomial", "native_dropout", "normal", "poisson"),
        *("rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm"),
        *("uniform", "normal_functional"),
    )
)
_EMPTY = frozenset(("aten::empty", "aten::empty_strided", "dim_order_ops::_empty_dim_order"))
# As many as one request has room for.
_MOST_RESULTS, _MOST_KEPT = 960, 64


def _operator(instruction: Instruction) -> str:
    return instruction.name.split(".")[0].rstrip("_")


class MemoryRules:
    def __init__(self, method: Method) -> None:
        self.method = method

    @cached_property
    def poisons(self) -> tuple[int, int]:
        """Repetitions take these in turn, so that unwritten memory makes their results differ.

        What `torch.empty` made may rightly stay unwritten.
        """
        if any(_operator(each) in _EMPTY for each in self.method.instructions):
            return POISONS[0], POISONS[0]
        return POISONS

    @cached_property
    def results(self) -> list[int]:
        """The outputs and the state, less what depends on random numbers."""
        every = dict.fromkeys((*self.method.outputs, *self.method.state))
        return [index for index in every if not self.is_random(index)][:_MOST_RESULTS]

    @cached_property
    def kept_inputs(self) -> list[int]:
        """The inputs whose memory the program has no other use for."""
        written = {index for each in self.method.instructions for index in self.writable(each)}
        return [
            index
            for index in self.method.inputs
            if index in self.method.locations
            and not any(self.method.overlap(index, other) for other in written)
        ][:_MOST_KEPT]

    def writable(self, instruction: Instruction) -> list[int]:
        allowed = [*instruction.outputs, *instruction.scratch]
        if instruction.is_in_place:
            allowed.append(instruction.arguments[0])
        if not instruction.name.startswith("aten::") and instruction.engine != "cmsis-nn":
            # Only its schema, which the file lacks, says whether a custom operator updates state.
            allowed += (i for i in instruction.inputs if self._base(i) in self.method.state)
        return [i for i in dict.fromkeys(allowed) if isinstance(self.method.values[i], TensorSpec)]

    def written_afresh(self, instruction: Instruction) -> list[int]:
        """The tensors whose content before the instruction must not matter."""
        only_points = instruction.name.startswith("executorch_prim::")
        if only_points or instruction.engine == "control" or instruction.is_in_place:
            return []
        if instruction.engine == "cmsis-nn":
            return [*instruction.outputs, *instruction.scratch]
        if instruction.engine == "portable":
            return [] if _operator(instruction) in _EMPTY else list(instruction.outputs)
        # Of a delegate's arguments, only the last is an output for certain.
        return list(instruction.outputs[-1:])

    def is_random(self, index: int) -> bool:
        return self._base(index) in self._random

    def is_used(self, index: int) -> bool:
        return self._base(index) in self._used

    @cached_property
    def _used(self) -> set[int]:
        read = (index for each in self.method.instructions for index in each.inputs)
        return set(map(self._base, (*read, *self.method.outputs, *self.method.state)))

    @cached_property
    def _random(self) -> set[int]:
        random: set[int] = set()
        branched, known = False, -1
        while known < len(random):  # A loop may carry a value backwards.
            known = len(random)
            for each in self.method.instructions:
                fed = not random.isdisjoint(map(self._base, self._arguments(each)))
                branched |= fed and each.name == "jump"
                if fed or branched or _operator(each) in _RANDOM:
                    random.update(map(self._base, (*each.outputs, *self.writable(each))))
        return random

    def _arguments(self, instruction: Instruction) -> list[int]:
        specs = (self.method.values[index] for index in instruction.arguments)
        lists = (spec.items for spec in specs if isinstance(spec, ListSpec) and spec.of_values)
        return [*instruction.arguments, *(item for items in lists for item in items)]

    def _base(self, index: int) -> int:
        return self.method.views.get(index, index)
