"""Finds the quantization grid of each tensor from the program alone."""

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

# Each element of their first output is an element of an input, or zero, so the grid carries over.
_SELECTING = frozenset(
    {
        *("alias", "amax", "amin", "cat", "clone", "clone_dim_order", "et_view", "expand", "flip"),
        *("max_pool2d_with_indices", "move", "permute", "relu", "repeat", "select", "slice"),
        *("squeeze", "stack", "t", "to_dim_order", "transpose", "unsqueeze", "view"),
        *("pixel_shuffle", "pixel_unshuffle", "upsample_nearest2d", "split", "split_with_sizes"),
    }
)


def grid_method_names(method: str, side: str, position: int) -> list[str]:
    """ExecuTorch's names for the constant methods that describe an integer input or output."""
    prefix = "" if method == "forward" else f"{method}_"
    return [f"{prefix}{side}{position}_{key}" for key in ("scale", "zp", "quant_min", "quant_max")]


def with_quantization(
    plan: Plan, flow: Dataflow, constants: Mapping[str, Any]
) -> tuple[ValueSpec, ...]:
    """`constants` holds the results of the program's constant methods."""
    grids: dict[int, Quantization] = {}
    for side, indexes in (("input", plan.inputs), ("output", plan.outputs)):
        for position, index in enumerate(indexes):
            names = grid_method_names(plan.name, side, position)
            numbers = [constants.get(name, constants.get(f"{plan.name}_{name}")) for name in names]
            if grid := _grid(numbers):
                grids[index] = grid

    def grid_of(index: int) -> Quantization | None:
        return grids.get(index) or grids.get(flow.views.get(index, -1))

    # Requantizing to a finer grid adds no precision: the values still move by the coarser step.
    coarser: dict[int, Quantization] = {}
    for instruction in flow.instructions:
        if is_conversion(instruction.name):
            if not (grid := _stated_grid(instruction, plan)):
                continue
            source, result = instruction.arguments[0], instruction.arguments[-1]
            if short_name(instruction.name).startswith("de"):
                grids.setdefault(source, grid)
                grid = coarser.get(flow.views.get(source, source), grid)
            elif (before := grid_of(source)) and before.scale > grid.scale:
                coarser[result] = before
            grids[result] = grid
        elif short_name(instruction.name) in _SELECTING and instruction.outputs:
            shared = {grid_of(index) for index in instruction.inputs}
            if len(shared) == 1 and (grid := shared.pop()):
                dtype = _dtype(plan, instruction.inputs[0])
                grids |= {i: grid for i in instruction.outputs if _dtype(plan, i) == dtype}
    return tuple(
        replace(value, quantization=grid_of(index))
        if isinstance(value, TensorSpec) and grid_of(index)
        else value
        for index, value in enumerate(plan.values)
    )


def _dtype(plan: Plan, index: int) -> str | None:
    value = plan.values[index]
    return value.dtype if isinstance(value, TensorSpec) else None


def _stated_grid(instruction: Instruction, plan: Plan) -> Quantization | None:
    parameters = [plan.values[index] for index in instruction.arguments[1:5]]
    return _grid([each.value if isinstance(each, ScalarSpec) else None for each in parameters])


def _grid(numbers: list[Any]) -> Quantization | None:
    if len(numbers) != 4 or not all(isinstance(number, int | float) for number in numbers):
        return None
    if not np.isfinite(numbers).all() or numbers[0] <= 0:
        return None
    return Quantization(float(numbers[0]), *map(int, numbers[1:]))
