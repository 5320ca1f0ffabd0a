"""Checks a sample against what a method takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.errors import ModelFailure
from harness.program.pte import (
    MAX_TENSOR_BYTES,
    Array,
    Method,
    Quantization,
    ScalarSpec,
    TensorSpec,
    is_tensor,
    to_numpy,
)


def prepare(
    method: Method, given: Sequence[Any], smallest: Sequence[Sequence[int] | None]
) -> tuple[Array | None, ...]:
    """`smallest` has the lower bounds of each input's shape, or is empty where none are known."""
    specs = [method.values[index] for index in method.inputs]
    if len(given) != len(specs):
        takes = ", ".join(str(s.value if isinstance(s, ScalarSpec) else s) for s in specs)
        raise ModelFailure(
            f"The method {method.name!r} takes {len(specs)} input(s) and was given {len(given)}.",
            hint=f"Pass a tuple of: {takes or 'nothing'}.",
        )
    prepared: list[Array | None] = []
    for position, (value, spec) in enumerate(zip(given, specs, strict=True)):
        subject = f"Input {position} of {method.name!r}"
        if isinstance(spec, TensorSpec):
            prepared.append(_tensor(subject, value, spec, smallest[position] if smallest else None))
        elif isinstance(spec, ScalarSpec):
            _require_scalar(subject, value, spec)
            prepared.append(None)
        else:
            raise ModelFailure(f"{subject} is a list.", hint="Export it with one input a tensor.")
    return tuple(prepared)


def quantize(array: Array, grid: Quantization, dtype: str) -> Array:
    """As PyTorch does it: a float32 product with the inverse scale, rounded half to even."""
    steps = np.rint(array.astype(np.float32) * np.float32(1.0 / grid.scale))
    return np.asarray(np.clip(steps + grid.zero_point, grid.minimum, grid.maximum), dtype=dtype)


def _require_scalar(subject: str, value: Any, spec: ScalarSpec) -> None:
    if is_tensor(value) and value.ndim == 0:
        value = value.item()
    if is_tensor(value) or value != spec.value:
        found = "a tensor" if is_tensor(value) else repr(value)
        raise ModelFailure(
            f"{subject} is {found}, but export fixed it to {spec.value!r}.",
            hint="Pass that value, or make it a tensor of no dimensions and compile again.",
        )


def _tensor(subject: str, value: Any, spec: TensorSpec, smallest: Sequence[int] | None) -> Array:
    if not is_tensor(value) and not isinstance(value, np.generic):
        raise ModelFailure(
            f"{subject} is a {type(value).__name__}, and the program takes a tensor, {spec}.",
            hint="Pass a torch.Tensor or a NumPy array.",
        )
    # The shape goes first: an expanded tensor can be far larger than the memory it takes.
    _require_shape(subject, tuple(value.shape), spec, smallest)
    if value.nbytes > MAX_TENSOR_BYTES:
        raise ModelFailure(
            f"{subject} has {value.nbytes:,} bytes; the limit is {MAX_TENSOR_BYTES:,}.",
            hint="Test the model at a smaller size.",
        )
    array = to_numpy(value)
    if array.dtype.name == spec.dtype:
        return array
    if spec.quantization and array.dtype.kind == "f":
        if np.isnan(array).any():
            raise ModelFailure(
                f"{subject} holds NaN, which {spec.dtype} cannot represent.",
                hint="Pass numbers, or compile without quantized_io.",
            )
        return quantize(array, spec.quantization, spec.dtype)
    raise ModelFailure(
        f"{subject} is {array.dtype.name}, and the program takes {spec.dtype}.",
        hint=f"Convert it to {spec.dtype}, or compile the model with inputs like this one.",
    )


def _require_shape(
    subject: str, shape: tuple[int, ...], spec: TensorSpec, smallest: Sequence[int] | None
) -> None:
    hint = "Pass that shape, or compile with dynamic_shapes that allow this one."
    if len(shape) != len(spec.shape):
        raise ModelFailure(
            f"{subject} has the shape {shape}, and the program takes {spec.shape}.", hint=hint
        )
    if smallest is None:
        smallest = [0] * len(shape) if spec.dynamic else spec.shape
    for axis, (size, low, high) in enumerate(zip(shape, smallest, spec.shape, strict=True)):
        if low <= size <= high:
            continue
        found = f"{subject} has the shape {shape}: dimension {axis} is {size}"
        if low == high:
            raise ModelFailure(f"{found}, and the program takes {high} ({spec}).", hint=hint)
        bound = f"upper bound of {high}" if size > high else f"lower bound of {low}"
        raise ModelFailure(
            f"{found}, past its {bound}.",
            hint="Keep within the bound, or widen the Dim in dynamic_shapes.",
        )
