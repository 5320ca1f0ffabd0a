"""Steps through a call with the board watching its memory, to name the instruction at fault."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property

from harness.device import CHUNK_BYTES, Fields, Kind, counted_list
from harness.errors import ModelFailure
from harness.program import Array, Instruction, Method, TensorSpec
from harness.run import _failures
from harness.run._calls import PackedCall
from harness.run._memory_rules import MemoryRules
from harness.run._requester import Requester

_MOST_USES = 400
_SPREAD_SAMPLES = 4
_JUST_PAST_BYTES = 16
_WRITTEN, _POISONED, _SUMMED = 1, 2, 4
_STEP = struct.Struct("<IIBII")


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
    """Those that write more tensors than the sanitizer can watch."""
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
