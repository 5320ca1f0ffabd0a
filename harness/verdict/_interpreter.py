"""A program's own instructions, run by PyTorch's operators in place of ExecuTorch's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.errors import BenchFault, ModelFailure
from harness.program import ScalarSpec, TensorSpec, run_kernel
from harness.verdict._compare import Results

if TYPE_CHECKING:
    from harness.program import Array, Instruction, Method, MethodNames, Program

INTERPRETER = "PyTorch running the program's own operators"
DELEGATES = ("npu", "delegate")


def result_of(
    program: Program, instruction: Instruction, inputs: Mapping[int, Array], method: str | None
) -> Mapping[int, Array] | None:
    """What PyTorch computes for one instruction, or None if it has no equivalent or refuses."""
    try:
        if instruction.engine in DELEGATES:
            return program.delegate_reference(instruction, inputs, method)
        return run_kernel(program, instruction, inputs, method)
    except BenchFault:
        raise
    except Exception:
        return None


def look_up(method: Method, values: Mapping[int, Array], index: int) -> Array | None:
    """A value computed so far, or a view of one."""
    if index in values or index not in method.views:
        return values.get(index)
    base = look_up(method, values, method.views[index])
    view, viewed = method.values[index], method.values[method.views[index]]
    if base is None or not isinstance(view, TensorSpec) or not isinstance(viewed, TensorSpec):
        return None
    if base.shape != viewed.shape:
        return None
    stored = base.transpose(viewed.dim_order).reshape([view.shape[i] for i in view.dim_order])
    return stored.transpose(np.argsort(view.dim_order))


def interpret(program: Program, samples: Sequence[Any], method: MethodNames) -> Results:
    """The reference for a program whose model is not at hand."""
    methods = list(map(program.method, program.method_names(method, len(samples))))
    if any(each.state for each in methods):
        raise _no_reference(program, "it keeps state between calls")
    return [_call(program, each, sample) for each, sample in zip(methods, samples, strict=True)]


def _call(program: Program, method: Method, sample: Any) -> tuple[Array, ...]:
    given = zip(method.inputs, program.prepare_inputs(sample, method.name), strict=True)
    values = {index: array for index, array in given if array is not None}
    for instruction in method.instructions:
        if instruction.name == "free":
            continue
        found = {i: look_up(method, values, i) for i in instruction.inputs}
        numbers = {i: x for i, x in values.items() if isinstance(method.values[i], ScalarSpec)}
        inputs = numbers | {index: x for index, x in found.items() if x is not None}
        results = result_of(program, instruction, inputs, method.name)
        if results is None:
            raise _no_reference(program, f"PyTorch cannot run its {instruction.name}")
        values.update(results)
    return tuple(_output(program, method, values, index) for index in method.outputs)


def _output(program: Program, method: Method, values: Mapping[int, Array], index: int) -> Array:
    spec, computed = method.values[index], look_up(method, values, index)
    if computed is not None:
        return computed
    if isinstance(spec, TensorSpec) and spec.constant:
        return program.constant(index, method.name)
    if isinstance(spec, ScalarSpec):
        is_number = isinstance(spec.value, int | float)
        return np.asarray(spec.value) if is_number else np.empty(0, np.uint8)
    raise _no_reference(program, "no instruction writes one of its outputs")


def _no_reference(program: Program, reason: str) -> ModelFailure:
    return ModelFailure(
        f"There is no reference for {program.name}: it came from a file, and {reason}.",
        hint="Give reference=model, or its outputs as expected= (--expected for et-hil bench).",
    )
