"""A program that runs one partition of another, with a delegate call for each of its layers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from harness._text import step
from harness.flows import CompiledLayers
from harness.program.compiler._compiled import Compiled, saved_partitions
from harness.program.compiler._notes import MethodNotes, Part
from harness.program.pte import DTYPE_NAMES, Instruction

_Kind = TypeVar("_Kind", bound=Compiled)
_ALIGNMENT = 16


def compile_by_layer(program: _Kind, method: str, call: Instruction) -> _Kind:
    """It starts from the call's integer graph, so it needs the vendor's compiler and no model."""
    backend, graphs = program.backend, program._graphs
    options = graphs.source.flow.options if graphs and graphs.can_lower else backend.options
    compiler = backend.compiler(options)
    with step("compile", f"{program.name} ({program.flow}), layer by layer"):
        partition = program.partitions[method, call.index]
        compiled = backend.compile_layers(partition, call.compile_specs, options)
        pte = _serialized(compiled, call)
    origins = program._method_notes(method).origins
    partitions = {("forward", at): layer.partition for at, layer in enumerate(compiled.layers)}
    parts = [
        Part(at, origins[number].operator, number)
        for (_, at), partition in partitions.items()
        for number in partition.origins
    ]
    notes = replace(
        program._notes,
        name=f"{program.name}, layer by layer",
        runnable=compiler.genuine,
        versions={**program.versions, **compiler.versions},
        methods={"forward": MethodNotes(origins, parts)},
    )
    return type(program)(pte, notes, partition_files=saved_partitions(partitions))


def _serialized(compiled: CompiledLayers, call: Instruction) -> bytes:
    from executorch.exir import schema
    from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
    from executorch.exir.backend.compile_spec_schema import CompileSpec

    codes = {name: code for code, name in DTYPE_NAMES.items()}
    position = {index: place for place, index in enumerate(compiled.tensors)}
    memory = _plan_memory(compiled)
    tensors = [
        schema.Tensor(
            scalar_type=schema.ScalarType(codes[dtype]),
            storage_offset=0,
            sizes=list(shape),
            dim_order=list(range(len(shape))),
            requires_grad=False,
            layout=0,
            data_buffer_idx=0,
            allocation_info=schema.AllocationDetails(1, memory[index].start, 0),
            shape_dynamism=schema.TensorShapeDynamism.STATIC,
        )
        for index, (dtype, shape) in compiled.tensors.items()
    ]
    # No layer prints a profile, whatever the whole partition does.
    specs = [
        CompileSpec(*each) for each in call.compile_specs.items() if each[0] != "use_profiling"
    ]
    delegates, instructions = [], []
    for at, layer in enumerate(compiled.layers):
        payload = schema.BackendDelegateDataReference(schema.DataLocation.INLINE, at)
        delegates.append(schema.BackendDelegate(call.name, payload, specs))
        arguments = [position[index] for index in (*layer.inputs, *layer.outputs)]
        instructions.append(schema.Instruction(schema.DelegateCall(at, arguments)))
    inputs, outputs = ([position[i] for i in side] for side in (compiled.inputs, compiled.outputs))
    plan = schema.ExecutionPlan(
        name="forward",
        container_meta_type=schema.ContainerMetadata("", ""),
        values=list(map(schema.EValue, tensors)),
        inputs=inputs,
        outputs=outputs,
        chains=[schema.Chain(inputs, outputs, instructions, None)],
        operators=[],
        delegates=delegates,
        non_const_buffer_sizes=[0, max(each.stop for each in memory.values())],
    )
    whole = schema.Program(
        version=0,
        execution_plan=[plan],
        constant_buffer=[schema.Buffer(b"")],
        backend_delegate_data=[
            schema.BackendDelegateInlineData(layer.processed) for layer in compiled.layers
        ],
        segments=[],
        constant_segment=schema.SubsegmentOffsets(0, []),
    )
    return bytes(serialize_pte_binary(PTEFile(whole)))


def _plan_memory(compiled: CompiledLayers) -> Mapping[int, range]:
    """Gives each tensor the lowest bytes that no tensor still to be read has."""
    last_read = {index: at for at, layer in enumerate(compiled.layers) for index in layer.inputs}
    last_read |= dict.fromkeys(compiled.outputs, len(compiled.layers))
    written = [(0, index) for index in compiled.inputs]
    written += [(at, index) for at, layer in enumerate(compiled.layers) for index in layer.outputs]
    memory: dict[int, range] = {}
    for at, index in written:
        dtype, shape = compiled.tensors[index]
        size = math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / _ALIGNMENT) * _ALIGNMENT
        live = (taken for other, taken in memory.items() if last_read.setdefault(other, at) >= at)
        start = 0
        for taken in sorted(live, key=lambda each: each.start):
            if taken.start < start + size:
                start = max(start, taken.stop)
        memory[index] = range(start, start + size)
    return memory
