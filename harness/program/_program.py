"""A compiled program with its references, and the ways to read one."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.errors import ModelFailure
from harness.program._models import find_model, names_program
from harness.program.compiler import (
    NOTES_FILE,
    PTE_FILE,
    Compiled,
    Notes,
    compile_by_layer,
    is_manager,
)
from harness.program.pte import Array, Instruction, MethodNames, read_file, to_numpy, unbundled
from harness.program.reference import (
    EAGER,
    LOWERED,
    QUANTIZED,
    delegate_inputs,
    run_graph,
    with_partitions,
)
from harness.program.samples import as_samples

if TYPE_CHECKING:
    from harness.flows import Partition
    from harness.program.compiler import OperatorOrigin
    from harness.program.reference import Chain


class Program(Compiled):
    """A .pte, with what is known about it. `compile_model`, `read_program` and `load` make one."""

    def __repr__(self) -> str:
        return f"<Program {self.name} ({self.flow}, {len(self.pte):,} bytes)>"

    @property
    def has_reference(self) -> bool:
        return self._graphs is not None

    @property
    def reference_name(self) -> str:
        """What the board is held to, where PyTorch can run the lowered graph."""
        if self._graphs is None:
            return ""
        flow = self._graphs.source.flow
        if not flow.quantizes:
            return EAGER
        if self.partitions:
            return with_partitions(self.partitions.values())
        return LOWERED if flow.backend.judged_by_lowered_graph else QUANTIZED

    def reference(self, samples: Any, method: MethodNames = None) -> list[tuple[Array, ...]]:
        """PyTorch's outputs for the samples, run in order from fresh state."""
        return self.chain(samples, method).reference[0]

    def chain(self, samples: Any, method: MethodNames = None) -> Chain:
        """The same for each stage of compilation. `method` may have a name for each sample."""
        from harness.program.reference import Call, Chain

        graphs = self._require_model("reference", "Give reference=model, or expected=.")
        given = as_samples(samples)
        calls = [
            Call(self.method(name), self.prepare_inputs(sample, name))
            for sample, name in zip(given, self.method_names(method, len(given)), strict=True)
        ]
        return Chain(self, graphs, calls)

    def with_reference(self, model: Any, samples: Any, method: MethodNames = None) -> Program:
        """The same program, to be judged against a copy of `model` on samples like these."""
        from harness.program.compiler import with_reference

        given = as_samples(samples)
        examples: dict[str, list[tuple[Any, ...]]] = {}
        for sample, name in zip(given, self.method_names(method, len(given)), strict=True):
            examples.setdefault(name, [sample])
        notes, graphs = with_reference(self, find_model(model).model, examples)
        return Program(self.pte, notes, graphs, partition_files=self._partition_files)

    def delegate_reference(
        self, instruction: Instruction, inputs: Mapping[int, Array], method: str | None = None
    ) -> Mapping[int, Array] | None:
        """One delegate call's result by its integer graph, or else by the graph that it replaced.

        None if neither is known.
        """
        chosen = self.method(method)
        if partition := self.partitions.get((chosen.name, instruction.index)):
            results = partition.run(delegate_inputs(self, chosen, instruction, inputs))
            return dict(zip(instruction.outputs, results, strict=True))
        is_delegate = instruction.engine in ("npu", "delegate")
        if not (is_delegate and self._graphs and self._graphs.can_lower):
            return None
        graph = self._graphs.lowered.delegates.get((chosen.name, instruction.index))
        return None if graph is None else run_graph(self, chosen, instruction, graph, inputs)

    def layer_by_layer(self, call: Instruction, method: str | None = None) -> Program:
        """Returns that delegate call as a program with a call for each layer. It compiles once."""
        key = self.method(method).name, call.index
        if key not in self._by_layer:
            self._by_layer[key] = compile_by_layer(self, key[0], call)
        return self._by_layer[key]

    @cached_property
    def _by_layer(self) -> dict[tuple[str, int], Program]:
        return {}

    def origins_of(self, partition: Partition, method: str | None = None) -> list[OperatorOrigin]:
        """Returns the model's operators that one of this method's partitions computes."""
        return [self._method_notes(method).origins[number] for number in partition.origins]

    @staticmethod
    def load(folder: str | PathLike[str]) -> Program:
        """Reads what `save` wrote."""
        source = Path(folder).expanduser()
        pte, notes = read_file(source / PTE_FILE), read_file(source / NOTES_FILE)
        try:
            parsed = Notes.parse(notes, hashlib.sha256(pte).hexdigest())
            names = (Path(name).name for name in parsed.partition_files)
            files = {name: read_file(source / name) for name in names}
            return Program(pte, parsed, partition_files=files)
        except (ValueError, KeyError, TypeError) as error:
            raise ModelFailure(
                f"{source / NOTES_FILE} cannot be used: {error}.",
                hint=f"Upgrade the harness, or read {PTE_FILE} alone with read_program.",
            ) from error


def read_program(source: Any, name: str | None = None) -> Program:
    """A program made elsewhere: the path or bytes of a .pte or a bundled program (.bpte), or an
    Edge- or ExecutorchProgramManager.
    """
    if isinstance(source, Program):
        return source
    if is_manager(source):
        from harness.program.compiler import from_manager

        return Program(*from_manager(source, name or "program"))
    if isinstance(source, bytes | bytearray | memoryview):
        data, name = bytes(source), name or "program"
    else:
        path = Path(source).expanduser()
        data, name = read_file(path), name or path.name
    data, cases = unbundled(data, name)
    return Program(data, Notes(name=name), bundled_cases=cases)


def is_compiled(model: Any) -> bool:
    """Whether this is a Program or something for `read_program`, and not for `compile_model`."""
    if isinstance(model, str | PathLike):
        return names_program(model)
    return isinstance(model, Program | bytes | bytearray | memoryview) or is_manager(model)


def resize_chain(program: Program, inputs: Any, method: str | None = None) -> list[tuple[Any, ...]]:
    """Four samples: mid-range, the lower bounds, the upper bounds, and mid-range again.

    Their elements are drawn from the sample `inputs`, so indexes and signs stay valid. Each
    differs from the one before, so that a value left over from it shows.
    """
    resizes = program._method_notes(method).resizes
    if not resizes:
        raise ModelFailure(
            f"{program.name} has no dynamic dimension whose range is known.",
            hint="Compile it with compile_model(..., dynamic_shapes=...).",
        )
    example = program._bound(as_samples(inputs)[0], method)
    program.prepare_inputs(tuple(example), method)
    middle, lowest, highest = resizes
    generator = np.random.default_rng(0)

    def drawn(value: Any, shape: list[int]) -> Array:
        pool = to_numpy(value).reshape(-1)
        return np.asarray(generator.choice(pool if pool.size else np.ones(1, pool.dtype), shape))

    return [
        tuple(
            value if shape is None else drawn(value, shape)
            for value, shape in zip(example, shapes, strict=True)
        )
        for shapes in (middle, lowest, highest, middle)
    ]
