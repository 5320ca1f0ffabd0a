"""What each instruction may change in memory, and the pass that finds one that changes more."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property

from harness.device import CHUNK_BYTES, Fields, Kind, counted_list
from harness.errors import ModelFailure
from harness.program import Array, Instruction, ListSpec, Method, TensorSpec
from harness.run import _failures
from harness.run._requester import Requester
from harness.run._values import PackedCall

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
_MOST_USES = 400
_SPREAD_SAMPLES = 4
_JUST_PAST_BYTES = 16
_WRITTEN, _POISONED, _SUMMED = 1, 2, 4
_STEP = struct.Struct("<IIBII")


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


class _Found(IntFlag):
    CHANGED_INPUT = 1
    PAST_OUTPUT = 2
    CHANGED_OTHER = 4
    CHANGED_PROGRAM = 8
    PAST_SCRATCH = 16
    WROTE_NOTHING = 32


@dataclass(frozen=True)
class _Checked:
    instruction: Instruction
    checksum: int
    found: _Found
    input: int
    output: int


class SampleChooser:
    """Says which samples of a sequence are sanitized.

    Where a kernel writes depends on its shapes far more than on its values. So each new shape is
    sanitized, with a few samples spread from first to last. With branches, every sample is.
    """

    def __init__(self, samples: int, *, every: bool) -> None:
        last = samples - 1
        spread = {round(last * n / (_SPREAD_SAMPLES - 1)) for n in range(_SPREAD_SAMPLES)}
        self._numbers = range(samples) if every else spread
        self._seen: set[object] = set()

    def takes(self, number: int, call: PackedCall, outputs: Sequence[Array]) -> bool:
        shapes = call.method.name, call.shapes, tuple(output.shape for output in outputs)
        is_new = shapes not in self._seen
        self._seen.add(shapes)
        branches = any(each.name == "jump" for each in call.method.instructions)
        return is_new or branches or number in self._numbers


def unwatched_instructions(method: Method) -> list[Instruction]:
    """The instructions that write more tensors than the sanitizer can watch."""
    rules = MemoryRules(method)
    return [each for each in method.instructions if len(rules.writable(each)) > _MOST_USES]


class Sanitizer:
    def __init__(self, requester: Requester, rules: MemoryRules) -> None:
        self._requester = requester
        self._rules = rules
        self._method = rules.method

    def check(self, expected_checksum: int) -> None:
        """One more pass over the current call, which must give the results that the others did."""
        if self._pass(self._rules.poisons[1])[1] != expected_checksum:
            raise self.explain("gave another result when its unused memory held other bytes")

    def explain(self, symptom: str) -> ModelFailure:
        """The failure for a call that is known to be unsound, with the instruction if it shows."""
        what = f"On {self._requester.device.bench.name}, {self._requester.program.name} {symptom}."
        first, second = (self._pass(poison)[0] for poison in self._rules.poisons)
        for one, other in zip(first, second, strict=False):
            if one.checksum == other.checksum:
                continue
            where = _failures.name_instruction(self._requester.program, one.instruction)
            if _Found.WROTE_NOTHING in one.found | other.found:
                deed = "it left its output unwritten"
                hint = "Check that it does its work at every call, not only at the first."
            else:
                deed = "its result varies with the same inputs"
                hint = (
                    "Check that it writes every element of its output, clears what it adds to, "
                    "reads no scratch that it has not written, and keeps nothing between calls."
                )
            failure = ModelFailure(f"{what}\nThe first at fault is {where}: {deed}.", hint=hint)
            return _failures.at(failure, "unrepeatable", one.instruction)
        failure = ModelFailure(
            f"{what}\nIt did not happen again when the instructions ran one at a time.",
            hint="Look for a kernel or delegate that keeps something between calls, or that "
            "returns before its hardware has finished.",
        )
        return _failures.at(failure, "unrepeatable", None)

    def _pass(self, poison: int) -> tuple[list[_Checked], int]:
        """Raises at the first instruction that changes what it may not."""
        instructions = self._method.instructions
        results = (Kind.CHECKSUM, counted_list(self._rules.results))
        steps: list[_Checked] = []
        next_index = 0
        while next_index >= 0:
            start = struct.pack("<?BI", not steps, poison, next_index)
            (reply,) = self._requester.ask((Kind.SANITIZE, start + self._uses_from(next_index)))
            for index, checksum, found, *values in _STEP.iter_unpack(reply.body[:-4]):
                steps.append(_Checked(instructions[index], checksum, _Found(found), *values))
            is_damage = steps and steps[-1].found & ~_Found.WROTE_NOTHING
            if is_damage and steps[-1].instruction not in unwatched_instructions(self._method):
                raise self._damage(steps[-1])
            next_index = Fields(reply.body[-4:]).take("i")[0] if instructions else -1
            _failures.require_end(self._requester.program, len(steps))
        return steps, Fields(self._requester.ask(results)[0].body).take("I")[0]

    def _uses_from(self, first: int) -> bytes:
        table = b""
        for uses in self._uses[first:]:
            if len(table) + len(uses) > CHUNK_BYTES:
                break
            table += uses
        return table

    @cached_property
    def _uses(self) -> list[bytes]:
        return [self._describe(each) for each in self._method.instructions]

    def _describe(self, instruction: Instruction) -> bytes:
        rules, values = self._rules, self._method.values
        flags = dict.fromkeys(rules.writable(instruction), _WRITTEN)
        for index in flags.keys() & rules.written_afresh(instruction):
            flags[index] |= _POISONED
        for index in flags.keys() - instruction.scratch:
            flags[index] |= _SUMMED if rules.is_used(index) and not rules.is_random(index) else 0
        flags |= {index: 0 for index in instruction.inputs if index not in flags}
        uses = [
            struct.pack("<IIB", index, spec.nbytes, flag)
            for index, flag in flags.items()
            if isinstance(spec := values[index], TensorSpec)
        ][:_MOST_USES]
        return struct.pack("<H", len(uses)) + b"".join(uses)

    def _follows(self, later: int, earlier: int) -> bool:
        places, spec = self._method.locations, self._method.values[earlier]
        if later not in places or earlier not in places or not isinstance(spec, TensorSpec):
            return False
        return 0 <= places[later][1] - places[earlier][1] - spec.nbytes < _JUST_PAST_BYTES

    def _damage(self, step: _Checked) -> ModelFailure:
        instruction, values = step.instruction, self._method.values
        deeds = []
        if _Found.PAST_OUTPUT in step.found:
            kind = "scratch tensor" if step.output in instruction.scratch else "output"
            deeds.append(f"wrote past the end of its {kind}, {values[step.output]}")
        if _Found.CHANGED_INPUT in step.found:
            position = instruction.inputs.index(step.input)
            deeds.append(f"wrote into its input {position}, {values[step.input]}")
        if len(deeds) == 2 and self._follows(step.input, step.output):
            deeds = [f"{deeds[0]}, or {deeds[1]}, which lies just behind it"]
        if _Found.PAST_SCRATCH in step.found:
            deeds.append("wrote past the scratch memory that it asked for")
        if _Found.CHANGED_PROGRAM in step.found:
            deeds.append("changed the program's constants")
        if not deeds:
            deeds.append("wrote to planned memory that is not its output")
        where = _failures.name_instruction(self._requester.program, instruction)
        failure = ModelFailure(
            f"On {self._requester.device.bench.name}, {where}, {', and '.join(deeds)}.",
            hint="Check its loop bounds and the pointers that it writes through. In a product "
            "this spoils whatever lies there, even if these outputs are right.",
        )
        return _failures.at(failure, "bad memory access", instruction)
