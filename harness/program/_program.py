"""A .pte, with what is known about it and, if it was compiled here, its reference."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from harness._graphs import is_conversion
from harness._system import write_atomically
from harness.errors import ModelFailure
from harness.flows import Backend, Partition, built_in_flows
from harness.program import _bundle, _executorch, _pte
from harness.program._bundle import BundledCase
from harness.program._dataflow import trace_dataflow
from harness.program._flatbuffer import Damaged
from harness.program._given import as_samples
from harness.program._inputs import prepare
from harness.program._limits import MAX_PROGRAM_BYTES
from harness.program._notes import MethodNotes, Notes, Part
from harness.program._partition_files import restored_partitions
from harness.program._placement import Placement, as_claims
from harness.program._quantization import with_quantization
from harness.program._reference_names import EAGER, LOWERED, QUANTIZED, with_partitions
from harness.program._sample import NamedArrays, leaves
from harness.program._signature import Signature, has_keys, read_signatures
from harness.program._structure import Array, Instruction, Method, ScalarSpec, TensorSpec
from harness.program._tensors import from_bytes

if TYPE_CHECKING:
    from harness.program._chain import Chain
    from harness.program._graphs_of import GraphsOf

# A stand-in for the Neutron compiler writes this where the microcode would be.
STAND_IN_MICROCODE = b"NOT NEUTRON MICROCODE"

MethodNames: TypeAlias = str | Sequence[str] | None
Operators: TypeAlias = Iterable[str] | Mapping[str, int]

_PTE_FILE = "program.pte"
_NOTES_FILE = "program.json"


class Program:
    """Made by `compile_model`, `read_program` or `Program.load`."""

    def __init__(
        self,
        pte: bytes,
        notes: Notes,
        reference: GraphsOf | None = None,
        bundled_cases: tuple[BundledCase, ...] = (),
        partition_files: Mapping[str, bytes] | None = None,
    ) -> None:
        self.pte = pte
        self.name = notes.name
        self.hash = hashlib.sha256(pte).hexdigest()
        self.bundled_cases = bundled_cases
        self._notes = notes
        self._graphs = graphs = reference
        self._partition_files = partition_files or {}
        self._reference_name = ""
        _require_pte(pte, notes.name)
        with _reporting_damage(notes.name):
            self._plans = {plan.name: plan for plan in _pte.read_plans(pte)}
            self.methods = _methods(list(self._plans.values()), notes)
            self._signatures = read_signatures(pte)
        self.operators = tuple(sorted({k for plan in self._plans.values() for k in plan.kernels}))
        calls = [each for method in self.methods for each in method.instructions]
        self.delegates = tuple(sorted({c.name for c in calls if c.engine in ("npu", "delegate")}))
        self.backend = (
            graphs.source.flow.backend if graphs and graphs.can_lower else self._backend()
        )
        self.flow = notes.flow or self.backend.name
        self.remarks = tuple(notes.remarks)
        """What the flow chose for the user, which any failure should mention."""
        self.cpu = notes.cpu
        """The CPU that CMSIS-NN's buffers were sized for. Empty in other flows, or if unknown."""
        self.versions: Mapping[str, str] = notes.versions
        self.runnable = notes.runnable and not (self.delegates and STAND_IN_MICROCODE in pte)

    def __repr__(self) -> str:
        return f"<Program {self.name} ({self.flow}, {len(self.pte):,} bytes)>"

    def _backend(self) -> Backend:
        backends = [flow.backend for flow in built_in_flows()]
        named = [
            each for each in backends if each.name == (self._notes.backend or self._notes.flow)
        ]
        return (named or [b for b in backends if b.made(self.operators, self.delegates)])[-1]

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

    @property
    def has_reference(self) -> bool:
        return self._graphs is not None

    @property
    def reference_name(self) -> str:
        if self._graphs is None or self._reference_name:
            return self._reference_name
        flow = self._graphs.source.flow
        if not flow.quantizes:
            return EAGER
        if self.partitions:
            return with_partitions(self.partitions.values())
        return LOWERED if flow.backend.judged_by_lowered_graph else QUANTIZED

    def reference(self, samples: Any, method: MethodNames = None) -> list[tuple[Array, ...]]:
        """PyTorch's outputs for the samples, run in order from fresh state."""
        outputs, self._reference_name = self.chain(samples, method).reference
        return outputs

    def chain(self, samples: Any, method: MethodNames = None) -> Chain:
        """The same for each stage of compilation. `method` may have a name for each sample."""
        from harness.program._chain import Call, Chain

        graphs = self._require_model("reference", "Give reference=model, or expected=.")
        given = as_samples(samples)
        calls = [
            Call(self.method(name), self.prepare_inputs(sample, name))
            for sample, name in zip(given, self.method_names(method, len(given)), strict=True)
        ]
        return Chain(self, graphs, calls)

    def method_names(self, method: MethodNames, samples: int) -> list[str]:
        """The method that each of so many samples is for."""
        names = [method] * samples if isinstance(method, str | None) else list(method)
        if len(names) != samples:
            raise ModelFailure(
                f"method= has {len(names)} names for {samples} samples.",
                hint="Give one name, or one for each sample.",
            )
        return [self.method(name).name for name in names]

    def with_reference(self, model: Any, samples: Any, method: MethodNames = None) -> Program:
        """The same program, to be judged against a copy of `model` on samples like these."""
        from harness.program._by_hand import with_reference

        given = as_samples(samples)
        examples: dict[str, list[tuple[Any, ...]]] = {}
        for sample, name in zip(given, self.method_names(method, len(given)), strict=True):
            examples.setdefault(name, [sample])
        notes, graphs = with_reference(self, model, examples)
        return Program(self.pte, notes, graphs, partition_files=self._partition_files)

    @cached_property
    def partitions(self) -> Mapping[tuple[str, int], Partition]:
        """By method and instruction, the integer graph of each delegate call that has one."""
        return restored_partitions(self._partition_files, self.backend)

    def delegate_reference(
        self, instruction: Instruction, inputs: Mapping[int, Array], method: str | None = None
    ) -> Mapping[int, Array] | None:
        """One delegate call's result by its integer graph, or else by the graph that it replaced.

        None if neither is known.
        """
        from harness.program._kernels import delegate_inputs, run_graph

        chosen = self.method(method)
        if partition := self.partitions.get((chosen.name, instruction.index)):
            results = partition.run(delegate_inputs(self, chosen, instruction, inputs))
            return dict(zip(instruction.outputs, results, strict=True))
        is_delegate = instruction.engine in ("npu", "delegate")
        if not (is_delegate and self._graphs and self._graphs.can_lower):
            return None
        graph = self._graphs.lowered.delegates.get((chosen.name, instruction.index))
        return None if graph is None else run_graph(self, chosen, instruction, graph, inputs)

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
        write_atomically(target / _PTE_FILE, self.pte)
        for name, content in self._partition_files.items():
            write_atomically(target / name, content)
        notes = replace(self._notes, partition_files=list(self._partition_files))
        write_atomically(target / _NOTES_FILE, notes.dump(self.hash))

    @staticmethod
    def load(folder: str | PathLike[str]) -> Program:
        source = Path(folder).expanduser()
        pte, notes = _read_file(source / _PTE_FILE), _read_file(source / _NOTES_FILE)
        try:
            parsed = Notes.parse(notes, hashlib.sha256(pte).hexdigest())
            names = (Path(name).name for name in parsed.partition_files)
            files = {name: _read_file(source / name) for name in names}
            return Program(pte, parsed, partition_files=files)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelFailure(
                f"{source / _NOTES_FILE} cannot be used: {error}.",
                hint=f"Upgrade the harness, or read {_PTE_FILE} alone with read_program.",
            ) from error


def read_program(source: Any, name: str | None = None) -> Program:
    """A program made elsewhere: the path or bytes of a .pte or a bundled program (.bpte), or an
    Edge- or ExecutorchProgramManager.
    """
    if _is_manager(source):
        from harness.program._by_hand import from_manager

        return Program(*from_manager(source, name or "program"))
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


def is_compiled(model: Any) -> bool:
    """Whether this is a Program or something for `read_program`, and not for `compile_model`."""
    if isinstance(model, str | PathLike):
        return Path(model).suffix.lower() != ".pt2"
    return isinstance(model, Program | bytes | bytearray | memoryview) or _is_manager(model)


def _is_manager(value: object) -> bool:
    return _executorch.is_edge_manager(value) or _executorch.is_executorch_manager(value)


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
