"""A .pte with what its compiler knew about it: layers, partitions, and what was accelerated."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from harness._graphs import is_conversion, is_glue, short_name
from harness._system import write_atomically
from harness.errors import ModelFailure
from harness.flows import Backend, Partition, built_in_flows
from harness.program.compiler._notes import MethodNotes, Notes, Part
from harness.program.pte import (
    Array,
    BundledCase,
    Instruction,
    Method,
    PteFile,
    ScalarSpec,
    reporting_damage,
)
from harness.program.samples import (
    NamedArrays,
    Signature,
    has_keys,
    leaves,
    prepare,
    read_signatures,
)

if TYPE_CHECKING:
    from harness.program.compiler._graphs_of import GraphsOf

Partitions = Mapping[tuple[str, int], Partition]
Claims = Mapping[str, int | None]
"""Operators, each with how many of its uses are meant. None means all."""
Operators: TypeAlias = Iterable[str] | Mapping[str, int]

PTE_FILE = "program.pte"
NOTES_FILE = "program.json"


def saved_partitions(partitions: Partitions) -> dict[str, bytes]:
    return {
        f"partition-{method}-{instruction}{suffix}": content
        for (method, instruction), partition in partitions.items()
        for suffix, content in partition.saved().items()
    }


def restored_partitions(files: Mapping[str, bytes], backend: Backend) -> Partitions:
    grouped: dict[tuple[str, int], dict[str, bytes]] = defaultdict(dict)
    for name, content in files.items():
        if parts := re.fullmatch(r"partition-(.+)-(\d+)(\.\w+)", name):
            grouped[parts[1], int(parts[2])][parts[3]] = content
    try:
        return {call: backend.restored_partition(own) for call, own in grouped.items()}
    except (ValueError, KeyError, TypeError) as error:
        raise ModelFailure(
            f"A partition that was saved with the program cannot be used: {error}.",
            hint="Upgrade the harness, or compile the model again.",
        ) from error


def as_claims(given: Iterable[str] | Claims) -> Claims:
    if not isinstance(given, Iterable):
        given = [given]
    names = [given] if isinstance(given, str) else list(given)
    counts = [given[name] for name in names] if isinstance(given, Mapping) else []
    if not all(isinstance(name, str) for name in names) or not all(
        count is None or (type(count) is int and count >= 0) for count in counts
    ):
        raise ModelFailure(
            f"{given!r} says nothing about operators.",
            hint='Give True, names such as ["conv2d"], or counts such as {"conv2d": 2}.',
        )
    return dict(zip_longest(names, counts))


@dataclass(frozen=True)
class _Placed:
    operator: str
    origin: str
    accelerated: bool
    use: tuple[str, int]
    """Equal for the kernels that one operator of the model became."""

    def is_called(self, name: str) -> bool:
        own = short_name(self.operator)
        return name in (own, own.removeprefix("quantized_"), short_name(self.origin))


class Placement:
    def __init__(self, methods: Sequence[Method], notes: Mapping[str, MethodNotes]) -> None:
        self._placed: list[_Placed] = []
        self._absorbed: Counter[str] = Counter()
        for method in methods:
            self._add(method, notes.get(method.name, MethodNotes()))

    def _add(self, method: Method, notes: MethodNotes) -> None:
        described = {part.instruction for part in notes.parts}
        parts = notes.parts + [
            Part(instruction.index, instruction.name, -1)
            for instruction in method.instructions
            if instruction.index not in described and instruction.engine != "control"
        ]
        parts = [part for part in parts if not is_conversion(part.operator)]
        placed = [
            _Placed(
                part.operator,
                notes.origins[part.origin].operator if part.origin >= 0 else "",
                method.instructions[part.instruction].engine != "portable",
                (method.name, part.origin if part.origin >= 0 else -1 - number),
            )
            for number, part in enumerate(parts)
        ]
        self._placed += placed
        # An operator with no kernel of its own was fused, unless an untraced kernel may be it.
        if all(each.accelerated or each.origin or is_glue(each.operator) for each in placed):
            left = {part.origin for part in parts}
            self._absorbed.update(
                short_name(origin.operator)
                for number, origin in enumerate(notes.origins)
                if number not in left
            )

    @property
    def accelerated(self) -> tuple[str, ...]:
        return tuple(sorted({each.operator for each in self._placed if each.accelerated}))

    @property
    def portable(self) -> tuple[str, ...]:
        names = {each.operator for each in self._placed if not each.accelerated}
        return tuple(sorted(name for name in names if not is_glue(name)))

    def require(self, subject: str, names: Claims, not_names: Claims) -> None:
        problems = [self._problem(name, count, wanted=True) for name, count in names.items()]
        problems += [self._problem(name, count, wanted=False) for name, count in not_names.items()]
        if any(problems):
            raise ModelFailure(
                f"In {subject}, {'; '.join(filter(None, problems))}.\n{self.summary()}",
                hint="Check the operator's shapes, layout and arguments against the backend's "
                "limits, or correct the expectation.",
            )

    def summary(self) -> str:
        return (
            f"Accelerated: {', '.join(self.accelerated) or 'nothing'}\n"
            f"On portable kernels: {', '.join(self.portable) or 'nothing'}"
        )

    def _problem(self, name: str, count: int | None, *, wanted: bool) -> str:
        short = short_name(name)
        uses = [each for each in self._placed if each.is_called(short)]
        # A layout copy beside an accelerated convolution is not that convolution falling back.
        working = [each for each in uses if each.accelerated or not is_glue(each.operator)]
        if count is not None and (uses or short in self._absorbed or count):
            # A use that was split counts once, and as accelerated only if all of it is.
            slow = {each.use for each in working or uses if not each.accelerated}
            fast = {each.use for each in working or uses} - slow
            fused = self._absorbed[short] if wanted == bool(self.accelerated) else 0
            found = len(fast if wanted else slow) + fused
            place = "accelerated" if wanted else "on the CPU"
            return "" if found == count else f"{name} is {place} {found} time(s), not {count}"
        places = {each.accelerated for each in working or uses}
        if not places and short in self._absorbed:
            places = {bool(self.accelerated)}
        if not places:
            return f"there is no operator {name!r}"
        if places == {wanted}:
            return ""
        return f"{name} fell back to the CPU" if wanted else f"{name} was accelerated"


class Compiled(PteFile):
    def __init__(
        self,
        pte: bytes,
        notes: Notes,
        reference: GraphsOf | None = None,
        bundled_cases: tuple[BundledCase, ...] = (),
        partition_files: Mapping[str, bytes] | None = None,
    ) -> None:
        super().__init__(pte, notes.name)
        self.bundled_cases = bundled_cases
        self._notes = notes
        self._graphs = graphs = reference
        self._partition_files = partition_files or {}
        with reporting_damage(notes.name):
            self.methods = tuple(
                replace(m, instructions=_attributed(m.instructions, notes.methods.get(m.name)))
                for m in self.methods
            )
            self._signatures = read_signatures(pte)
        self.backend = (
            graphs.source.flow.backend if graphs and graphs.can_lower else self._backend()
        )
        self.flow = notes.flow or self.backend.name
        self.remarks = tuple(notes.remarks)
        """What the flow chose for the user, which any failure should mention."""
        self.adaptations = tuple(notes.adaptations)
        """The names of the adaptations that changed the model."""
        self.cpu = notes.cpu
        """The CPU that CMSIS-NN's buffers were sized for. Empty in other flows, or if unknown."""
        self.versions: Mapping[str, str] = notes.versions
        self.runnable = notes.runnable and not self.backend.is_from_stand_in(pte)

    def _backend(self) -> Backend:
        backends = [flow.backend for flow in built_in_flows()]
        named = [
            each for each in backends if each.name == (self._notes.backend or self._notes.flow)
        ]
        return (named or [b for b in backends if b.made(self.operators, self.delegates)])[-1]

    def prepare_inputs(self, sample: Any, method: str | None = None) -> tuple[Array | None, ...]:
        """One array for each input (None for a scalar), checked against what the method takes."""
        chosen = self.method(method)
        return prepare(chosen, self._bound(sample, method), self._method_notes(method).smallest)

    def _bound(self, sample: Any, method: str | None) -> list[Any]:
        signature, chosen = self._signature(method), self.method(method)
        if signature is None and has_keys(sample):
            raise ModelFailure(
                f"{self.name} does not say which keys or keywords it takes.",
                hint="Pass a plain tuple of its inputs, in order.",
            )
        if signature is None or not isinstance(sample, tuple):
            given = leaves(sample)
        else:
            given = signature.bind(sample, chosen.name)
        if isinstance(sample, NamedArrays) and len(given) != len(chosen.inputs):
            # A scalar input is fixed at export, so no file needs to give it.
            for position, index in enumerate(chosen.inputs):
                if isinstance(spec := chosen.values[index], ScalarSpec):
                    given.insert(position, spec.value)
        return given

    def _signature(self, method: str | None) -> Signature | None:
        own = self._method_notes(method).signature
        return own or self._signatures.get(self.method(method).name)

    def input_names(self, method: str | None = None) -> tuple[str, ...]:
        """The names of the method's parameters where they are known, or else `input0` and so on."""
        names = (self._signature(method) or Signature()).input_names
        return tuple(
            names[n] if n < len(names) and not names[n][0].isdecimal() else f"input{n}"
            for n in range(len(self.method(method).inputs))
        )

    def output_names(self, method: str | None = None) -> tuple[str, ...]:
        """The keys and fields that the model returned them under, or `output0` and so on."""
        signature, count = self._signature(method) or Signature(), len(self.method(method).outputs)
        inputs = dict(enumerate(signature.input_names))
        written = [inputs.get(position, "") for position in self._method_notes(method).written]
        names = [*[""] * count, *written, *signature.outputs][-count:] if count else []
        return tuple(
            name if name and not name.isdecimal() and names.count(name) == 1 else f"output{number}"
            for number, name in enumerate(names)
        )

    def written_inputs(self, method: str | None = None) -> tuple[int, ...]:
        """The positions of those that it writes to, and returns ahead of the model's outputs."""
        return tuple(self._method_notes(method).written)

    def _method_notes(self, method: str | None) -> MethodNotes:
        return self._notes.methods.get(self.method(method).name, MethodNotes())

    @cached_property
    def partitions(self) -> Mapping[tuple[str, int], Partition]:
        """The integer graph of each delegate call that has one, by method and instruction."""
        return restored_partitions(self._partition_files, self.backend)

    def etrecord(self) -> bytes:
        """The ETRecord for ExecuTorch's Inspector. Lowers the model again."""
        hint = "Compile the model with compile_model, or use the ETRecord saved with the .pte."
        graphs = self._require_model("ETRecord", hint)
        if not graphs.can_lower or graphs.source.flow.lower:
            raise ModelFailure(
                f"{self.name} was lowered by hand, so it has no ETRecord.", hint=hint
            )
        return graphs.lower_again(etrecord=True).etrecord

    def _require_model(self, wanted: str, hint: str) -> GraphsOf:
        if self._graphs is None:
            raise ModelFailure(f"{self.name} came from a file, so it has no {wanted}.", hint=hint)
        return self._graphs

    @cached_property
    def _placement(self) -> Placement:
        return Placement(self.methods, self._notes.methods)

    @property
    def delegated_operators(self) -> tuple[str, ...]:
        """What runs on CMSIS-NN or inside a delegate, less quantize and dequantize."""
        return self._placement.accelerated

    @property
    def fallback_operators(self) -> tuple[str, ...]:
        """The portable kernels that compute, in a flow that accelerates. Empty in the others."""
        return self._placement.portable if self.backend.accelerates or self.delegates else ()

    def assert_accelerated(self, names: Operators = (), not_names: Operators = ()) -> None:
        """Fail unless every use of `names` is accelerated and no use of `not_names` is.

        A mapping gives the number of uses instead. With no names, fail if anything fell back.
        """
        wanted, unwanted = as_claims(names), as_claims(not_names)
        if not wanted and not unwanted:
            wanted = as_claims(self._placement.portable)
            if not wanted and not self.delegated_operators:
                raise ModelFailure(f"Nothing in {self.name} is accelerated in {self.flow}.")
        self._placement.require(f"{self.name} ({self.flow})", wanted, unwanted)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write program.pte, program.json and any partitions. The reference is not kept."""
        target = Path(folder)
        target.mkdir(parents=True, exist_ok=True)
        write_atomically(target / PTE_FILE, self.pte)
        for name, content in self._partition_files.items():
            write_atomically(target / name, content)
        notes = replace(self._notes, partition_files=list(self._partition_files))
        write_atomically(target / NOTES_FILE, notes.dump(self.hash))


def _attributed(
    instructions: tuple[Instruction, ...], notes: MethodNotes | None
) -> tuple[Instruction, ...]:
    if notes is None:
        return instructions
    parts: dict[int, list[Part]] = defaultdict(list)
    for part in notes.parts:
        parts[part.instruction].append(part)
    attributed = []
    for instruction in instructions:
        own = parts[instruction.index]
        if len(own) > 1:
            own = [part for part in own if not is_conversion(part.operator)]
        origins = [notes.origins[part.origin] for part in own if part.origin >= 0]
        attributed.append(
            replace(
                instruction,
                module=", ".join(dict.fromkeys(each.module for each in origins if each.module)),
                source=next((each.source for each in origins if each.source), ""),
                macs=instruction.macs or sum(part.macs for part in own),
            )
        )
    return tuple(attributed)
