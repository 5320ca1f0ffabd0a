"""A .pte, with what is known about it and, if it was compiled here, its reference."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._cache import write_atomically
from harness.errors import ModelFailure
from harness.program import _bundle, _pte
from harness.program._bundle import BundledCase
from harness.program._dataflow import trace_dataflow
from harness.program._flatbuffer import Damaged
from harness.program._inputs import prepare
from harness.program._limits import MAX_PROGRAM_BYTES
from harness.program._names import is_conversion
from harness.program._notes import MethodNotes, Notes, Part
from harness.program._placement import Placement
from harness.program._quantization import with_quantization
from harness.program._structure import Array, Instruction, Method, ScalarSpec, TensorSpec
from harness.program._tensors import as_samples, from_bytes

if TYPE_CHECKING:
    from harness.program._reference import Reference

# A stand-in for the Neutron compiler writes this where the microcode would be.
STAND_IN_MICROCODE = b"NOT NEUTRON MICROCODE"

_PTE_FILE = "program.pte"
_NOTES_FILE = "program.json"


class Program:
    """Made by `compile_model`, `read_program` or `Program.load`."""

    def __init__(
        self,
        pte: bytes,
        notes: Notes,
        reference: Reference | None = None,
        bundled_cases: tuple[BundledCase, ...] = (),
    ) -> None:
        self.pte = pte
        self.name = notes.name
        self.hash = hashlib.sha256(pte).hexdigest()
        self.bundled_cases = bundled_cases
        self._notes = notes
        self._reference = reference
        _require_pte(pte, notes.name)
        with _reporting_damage(notes.name):
            self._plans = {plan.name: plan for plan in _pte.read_plans(pte)}
            self.methods = _methods(list(self._plans.values()), notes)
        self.operators = tuple(sorted({k for plan in self._plans.values() for k in plan.kernels}))
        calls = [each for method in self.methods for each in method.instructions]
        self.delegates = tuple(sorted({c.name for c in calls if c.engine in ("npu", "delegate")}))
        self.flow = notes.flow or self._inferred_flow()
        self.cpu = notes.cpu
        """The CPU that CMSIS-NN's buffers were sized for. Empty in other flows, or if unknown."""
        self.versions: Mapping[str, str] = notes.versions
        self.runnable = notes.runnable and not (self.delegates and STAND_IN_MICROCODE in pte)

    def __repr__(self) -> str:
        return f"<Program {self.name} ({self.flow}, {len(self.pte):,} bytes)>"

    def _inferred_flow(self) -> str:
        if _pte.NEUTRON_BACKEND in self.delegates:
            return "neutron"
        if any(name.startswith("cortex_m::") for name in self.operators):
            return "cmsis-nn"
        return "int8" if any(map(is_conversion, self.operators)) else "float"

    def method(self, name: str | None = None) -> Method:
        """By default `forward`, or else the only method."""
        if name is None and len(self.methods) == 1:
            return self.methods[0]
        for method in self.methods:
            if method.name == (name or "forward"):
                return method
        raise ModelFailure(
            f"{self.name} has no method {name or 'forward'!r}.",
            hint=f"Name one of: {', '.join(self._plans)}.",
        )

    def constant(self, index: int, method: str | None = None) -> Array:
        """The content of a constant tensor, or the initial content of a state."""
        plan = self._plans[self.method(method).name]
        spec = plan.values[index]
        if index not in plan.contents or not isinstance(spec, TensorSpec):
            raise ModelFailure(f"Value {index} of {self.name} has no content in the program.")
        start = plan.contents[index]
        return from_bytes(memoryview(self.pte)[start : start + spec.nbytes], spec)

    def prepare_inputs(self, sample: Any, method: str | None = None) -> tuple[Array | None, ...]:
        """One array for each input (None for a scalar), checked against what the method takes."""
        chosen = self.method(method)
        return prepare(chosen, sample, self._method_notes(chosen.name).smallest)

    def _method_notes(self, method: str | None) -> MethodNotes:
        return self._notes.methods.get(self.method(method).name, MethodNotes())

    @property
    def has_reference(self) -> bool:
        return self._reference is not None

    @property
    def reference_name(self) -> str:
        return self._reference.name if self._reference else ""

    def reference(self, samples: Any, method: str | None = None) -> list[tuple[Array, ...]]:
        """PyTorch's outputs for the samples, run in order from fresh state."""
        reference = self._require_model("reference", "Give the expected outputs with expected=.")
        prepared = [self.prepare_inputs(sample, method) for sample in as_samples(samples)]
        return reference.outputs(self, self.method(method), prepared)

    def delegate_reference(
        self, instruction: Instruction, inputs: Mapping[int, Array], method: str | None = None
    ) -> Mapping[int, Array] | None:
        """PyTorch's result for the graph that one delegate call replaced, if that is known."""
        if self._reference is None:
            return None
        return self._reference.delegate_outputs(self, self.method(method), instruction, inputs)

    def etrecord(self) -> bytes:
        """The ETRecord for ExecuTorch's Inspector. Lowers the model again."""
        hint = "Compile the model with compile_model, or use the ETRecord saved with the .pte."
        return self._require_model("ETRecord", hint).etrecord(self)

    def _require_model(self, wanted: str, hint: str) -> Reference:
        if self._reference is None:
            raise ModelFailure(f"{self.name} came from a file, so it has no {wanted}.", hint=hint)
        return self._reference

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
        return self._placement.portable if self.flow in ("cmsis-nn", "neutron") else ()

    def assert_accelerated(self, names: Iterable[str] = (), not_names: Iterable[str] = ()) -> None:
        """Fail unless every use of `names` is accelerated and no use of `not_names` is.

        With no names at all, fail if anything fell back.
        """
        wanted, unwanted = _name_list(names), _name_list(not_names)
        if not wanted and not unwanted:
            wanted = list(self._placement.portable)
            if not wanted and not self.delegated_operators:
                raise ModelFailure(f"Nothing in {self.name} is accelerated in {self.flow}.")
        self._placement.require(f"{self.name} ({self.flow})", wanted, unwanted)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write program.pte and program.json. The reference is not kept."""
        target = Path(folder)
        target.mkdir(parents=True, exist_ok=True)
        write_atomically(target / _PTE_FILE, self.pte)
        write_atomically(target / _NOTES_FILE, self._notes.dump(self.hash))

    @staticmethod
    def load(folder: str | PathLike[str]) -> Program:
        source = Path(folder).expanduser()
        pte, notes = _read_file(source / _PTE_FILE), _read_file(source / _NOTES_FILE)
        try:
            return Program(pte, Notes.parse(notes, hashlib.sha256(pte).hexdigest()))
        except (ValueError, KeyError, TypeError) as error:
            raise ModelFailure(
                f"{source / _NOTES_FILE} cannot be used: {error}.",
                hint=f"Upgrade the harness, or read {_PTE_FILE} alone with read_program.",
            ) from error


def read_program(source: str | PathLike[str] | bytes, name: str | None = None) -> Program:
    """A .pte or a bundled program (.bpte) made elsewhere."""
    if isinstance(source, bytes | bytearray | memoryview):
        data, name = bytes(source), name or "program"
    else:
        path = Path(source).expanduser()
        data, name = _read_file(path), name or path.name
    cases: tuple[BundledCase, ...] = ()
    if data[4:8] == _bundle.IDENTIFIER:
        with _reporting_damage(name):
            data, cases = _bundle.unbundle(data)
    return Program(data, Notes(name=name), bundled_cases=cases)


def _name_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _read_file(path: Path) -> bytes:
    try:
        _require_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            return file.read(MAX_PROGRAM_BYTES + 1)
    except OSError as error:
        raise ModelFailure(
            f"The program {path} cannot be read: {error.strerror}.", hint="Check the path."
        ) from error


def _require_size(size: int, name: str) -> None:
    if size > MAX_PROGRAM_BYTES:
        raise ModelFailure(
            f"{name} has {size:,} bytes; the limit for a program is {MAX_PROGRAM_BYTES:,}.",
            hint="Quantize the model, or test a smaller one.",
        )


def _require_pte(data: bytes, name: str) -> None:
    _require_size(len(data), name)
    found = data[4:8]
    if found == _pte.IDENTIFIER:
        return
    if found[:2] in (b"ET", b"BP") and found[2:].isdigit():
        raise ModelFailure(
            f"{name} is in the format {found.decode()}, not ET12 or the bundled BP08.",
            hint="Export it with the ExecuTorch release that the firmware is built from.",
        )
    reason = f"bytes 4 to 7 are {found!r}, not ET12" if len(data) >= 8 else f"{len(data)} bytes"
    raise ModelFailure(
        f"{name} is not a .pte ({reason}).",
        hint="Pass the file that holds to_executorch().buffer, or the nn.Module itself.",
    )


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (Damaged, IndexError) as error:
        reason = error if isinstance(error, Damaged) else "it refers to an entry that it lacks"
        raise ModelFailure(
            f"{name} is cut short or damaged: {reason}.", hint="Copy or export it again."
        ) from error


def _methods(plans: list[_pte.Plan], notes: Notes) -> tuple[Method, ...]:
    constants = {
        plan.name: value.value
        for plan in plans
        if not plan.instructions and len(plan.outputs) == 1
        if isinstance(value := plan.values[plan.outputs[0]], ScalarSpec)
    }
    methods = []
    for plan in plans:
        flow = trace_dataflow(plan)
        methods.append(
            Method(
                name=plan.name,
                values=with_quantization(plan, flow, constants),
                inputs=plan.inputs,
                outputs=plan.outputs,
                instructions=_attributed(flow.instructions, notes.methods.get(plan.name)),
                planned_bytes=plan.planned_bytes,
                state=flow.state,
                views=flow.views,
                locations=plan.locations,
                unset_state=tuple(index for index in flow.state if index not in plan.contents),
                state_names={i: plan.names[i] for i in flow.state if i in plan.names},
            )
        )
    return tuple(methods)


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
