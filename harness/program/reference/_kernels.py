"""PyTorch's result for one kernel call of a program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from harness._graphs import quiet, schema_arguments
from harness.errors import HarnessError
from harness.program.compiler import register_operators
from harness.program.pte import (
    Array,
    Instruction,
    ListSpec,
    Method,
    ScalarSpec,
    TensorSpec,
    numpy_dtype,
    to_numpy,
    to_torch,
)
from harness.program.samples import leaves

if TYPE_CHECKING:
    from harness.program.compiler import Compiled
    from harness.program.reference._allowance import EagerCall
    from harness.program.reference._rounding import Allowance

_Result = TypeVar("_Result")


@quiet()
def run_kernel(
    program: Compiled,
    instruction: Instruction,
    inputs: Mapping[int, Array],
    method: str | None = None,
) -> Mapping[int, Array] | None:
    """`inputs` and the result are keyed by index in the method's values.

    None where PyTorch has no such operator, or refuses these arguments.
    """
    return _by_output(
        lambda call: map(to_numpy, call.results()), program, instruction, inputs, method
    )


@quiet()
def kernel_allowances(
    program: Compiled,
    instruction: Instruction,
    inputs: Mapping[int, Array],
    method: str | None = None,
) -> Mapping[int, Allowance | None] | None:
    """How far the rounding of an instruction's kernel can move each of its float results."""
    return _by_output(lambda call: call.allowances(), program, instruction, inputs, method)


def _by_output(
    compute: Callable[[EagerCall], Iterable[_Result]],
    program: Compiled,
    instruction: Instruction,
    inputs: Mapping[int, Array],
    method: str | None,
) -> Mapping[int, _Result] | None:
    from harness.program.reference._allowance import EagerCall

    if instruction.engine in ("npu", "delegate", "control"):
        return None
    chosen = program.method(method)
    given = {*inputs, *(i for i in instruction.inputs if _is_constant(chosen, i))}
    if not given.issuperset(instruction.inputs):
        return None
    try:
        arguments = [argument(program, chosen, index, inputs) for index in instruction.arguments]
        operator, *rest = _call(instruction.name, arguments, chosen.values[instruction.outputs[0]])
        call = EagerCall(program.backend.computing(operator), *rest)
        return dict(zip(instruction.outputs, compute(call), strict=True))
    except HarnessError:
        raise
    except Exception:  # An operator may raise anything, and the caller has other witnesses.
        return None


def delegate_inputs(
    program: Compiled, method: Method, call: Instruction, inputs: Mapping[int, Array]
) -> list[Array]:
    """What a delegate call is given, in order, out of the values around it."""
    given = call.arguments[: len(call.arguments) - len(call.outputs)]
    return [inputs[i] if i in inputs else program.constant(i, method.name) for i in given]


@quiet()
def run_graph(
    program: Compiled, method: Method, call: Instruction, graph: Any, inputs: Mapping[int, Array]
) -> Mapping[int, Array] | None:
    """The same for a delegate call, by the ExportedProgram that it replaced."""
    import torch

    given = [index for index in call.arguments if index not in call.outputs]
    if len(given) != len(graph.graph_signature.user_inputs):
        return None
    with torch.no_grad():
        arguments = [argument(program, method, index, inputs) for index in given]
        results = leaves(graph.module(check_guards=False)(*arguments))
    return dict(zip(call.outputs, map(to_numpy, results), strict=True))


def _is_constant(method: Method, index: int) -> bool:
    spec = method.values[index]
    return isinstance(spec, TensorSpec) and spec.constant


def argument(program: Compiled, method: Method, index: int, inputs: Mapping[int, Array]) -> Any:
    """One of the method's values, as PyTorch takes it."""
    if index == -1:
        return None
    spec = method.values[index]
    if isinstance(spec, ScalarSpec):
        return np.asarray(inputs[index]).item() if index in inputs else spec.value
    if isinstance(spec, ListSpec):
        return [argument(program, method, i, inputs) if spec.of_values else i for i in spec.items]
    if index in inputs:
        return to_torch(inputs[index], spec.dim_order)
    if spec.constant:
        return to_torch(program.constant(index, method.name), spec.dim_order)
    return to_torch(np.zeros(spec.shape, numpy_dtype(spec.dtype)), spec.dim_order)


def _call(kernel: str, arguments: list[Any], result: object) -> tuple[Any, Any, Any]:
    """The functional form and its arguments. PyTorch's `.out` forms have layout bugs."""
    import torch

    if kernel.startswith("executorch_prim::et_view"):
        return torch.reshape, arguments[:2], {}
    qualified, _, overload = kernel.partition(".")
    namespace, _, name = qualified.partition("::")
    register_operators(namespace)
    packet = getattr(getattr(torch.ops, namespace), name)
    called = schema_arguments(getattr(packet, overload or "default"))
    wanted = {each.name: str(each.type) for each in called if not each.is_out}
    values = {e.name: value for e, value in zip(called, arguments, strict=False) if not e.is_out}
    for candidate in (getattr(packet, each) for each in packet.overloads()):
        parameters = schema_arguments(candidate)
        offered = {each.name: str(each.type) for each in parameters}
        extra = [each for each in parameters if each.name not in wanted]
        if wanted.items() <= offered.items() and all(e.has_default_value() for e in extra):
            if "dtype" in offered.keys() - wanted.keys() and isinstance(result, TensorSpec):
                values["dtype"] = getattr(torch, result.dtype)
            positional = [values.pop(e.name) for e in called if not e.kwarg_only and not e.is_out]
            return candidate, positional, values
    raise LookupError(kernel)
