"""Finds the quantization scale of each tensor from the program alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from harness._graphs import is_conversion, short_name
from harness.program.pte._dataflow import Dataflow
from harness.program.pte._plans import Plan
from harness.program.pte._structure import (
    Instruction,
    Quantization,
    ScalarSpec,
    TensorSpec,
    ValueSpec,
)

# Each element of their first output is an element of an input, or zero, so the scale carries over.
_SELECTING = frozenset(
    {
        *("alias", "amax", "amin", "cat", "clone", "clone_dim_order", "et_view", "expand", "flip"),
        *("max_pool2d_with_indices", "move", "permute", "relu", "repeat", "select", "slice"),
        *("squeeze", "stack", "t", "to_dim_order", "transpose", "unsqueeze", "view"),
        *("pixel_shuffle", "pixel_unshuffle", "upsample_nearest2d", "split", "split_with_sizes"),
    }
)


def quantization_method_names(method: str, side: str, position: int) -> list[str]:
    """ExecuTorch's names for the constant methods that describe an integer input or output."""
    prefix = "" if method == "forward" else f"{method}_"
    return [f"{prefix}{side}{position}_{key}" for key in ("scale", "zp", "quant_min", "quant_max")]


def with_quantization(
    plan: Plan, flow: Dataflow, constants: Mapping[str, Any]
) -> tuple[ValueSpec, ...]:
    """`constants` holds the results of the program's constant methods."""
    quantizations: dict[int, Quantization] = {}
    for side, indexes in (("input", plan.inputs), ("output", plan.outputs)):
        for position, index in enumerate(indexes):
            names = quantization_method_names(plan.name, side, position)
            numbers = [constants.get(name, constants.get(f"{plan.name}_{name}")) for name in names]
            if quantization := _quantization(numbers):
                quantizations[index] = quantization

    def quantization_of(index: int) -> Quantization | None:
        return quantizations.get(index) or quantizations.get(flow.views.get(index, -1))

    # Requantizing to a finer scale adds no precision: the values still move by the coarser step.
    coarser: dict[int, Quantization] = {}
    for instruction in flow.instructions:
        if is_conversion(instruction.name):
            if not (quantization := _stated_quantization(instruction, plan)):
                continue
            source, result = instruction.arguments[0], instruction.arguments[-1]
            if short_name(instruction.name).startswith("de"):
                quantizations.setdefault(source, quantization)
                quantization = coarser.get(flow.views.get(source, source), quantization)
            elif (before := quantization_of(source)) and before.scale > quantization.scale:
                coarser[result] = before
            quantizations[result] = quantization
        elif short_name(instruction.name) in _SELECTING and instruction.outputs:
            shared = {quantization_of(index) for index in instruction.inputs}
            if len(shared) == 1 and (quantization := shared.pop()):
                dtype = _dtype(plan, instruction.inputs[0])
                quantizations |= {
                    i: quantization for i in instruction.outputs if _dtype(plan, i) == dtype
                }
    return tuple(
        replace(value, quantization=quantization_of(index))
        if isinstance(value, TensorSpec) and quantization_of(index)
        else value
        for index, value in enumerate(plan.values)
    )


def _dtype(plan: Plan, index: int) -> str | None:
    value = plan.values[index]
    return value.dtype if isinstance(value, TensorSpec) else None


def _stated_quantization(instruction: Instruction, plan: Plan) -> Quantization | None:
    parameters = [plan.values[index] for index in instruction.arguments[1:5]]
    return _quantization(
        [each.value if isinstance(each, ScalarSpec) else None for each in parameters]
    )


def _quantization(numbers: list[Any]) -> Quantization | None:
    if len(numbers) != 4 or not all(isinstance(number, int | float) for number in numbers):
        return None
    if not np.isfinite(numbers).all() or numbers[0] <= 0:
        return None
    return Quantization(float(numbers[0]), *map(int, numbers[1:]))
