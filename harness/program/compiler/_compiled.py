"""A .pte, with what its compiler knew about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from harness._graphs import is_conversion
from harness._system import write_atomically
from harness.errors import ModelFailure
from harness.flows import Backend, Partition, built_in_flows
from harness.program.compiler._notes import MethodNotes, Notes, Part
from harness.program.compiler._partition_files import restored_partitions
from harness.program.compiler._placement import Placement, as_claims
from harness.program.pte import (
    Array,
    BundledCase,
    Instruction,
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

Operators: TypeAlias = Iterable[str] | Mapping[str, int]

PTE_FILE = "program.pte"
NOTES_FILE = "program.json"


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
        """Its parameters' names where they are known, or else `input0` and so on."""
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
        """By method and instruction, the integer graph of each delegate call that has one."""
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
