"""Between PyTorch's tensors, NumPy's arrays and stored bytes."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.errors import ModelFailure
from harness.program.pte._structure import DTYPE_CODES, Array, Quantization, TensorSpec, numpy_dtype

if TYPE_CHECKING:
    import torch


def is_torch_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch_tensor(value)


def to_numpy(value: Any) -> Array:
    """A C-ordered copy in this machine's byte order. NumPy's missing dtypes come from ml_dtypes."""
    if not is_torch_tensor(value):
        array = np.asarray(value)
        return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    import torch

    name = str(value.dtype).removeprefix("torch.")
    if name not in DTYPE_CODES or value.layout != torch.strided or value.is_meta:
        raise ModelFailure(
            f"A {name} tensor ({value.layout}, on {value.device}) cannot be sent to a board.",
            hint=f"Use a dense tensor of one of: {', '.join(DTYPE_CODES)}.",
        )
    dense = value.detach().cpu().resolve_conj().resolve_neg()
    if hasattr(np, name):
        return np.array(dense.numpy(), order="C")
    bits = dense.view(torch.int16 if dense.element_size() == 2 else torch.int8)
    return np.array(bits.numpy(), order="C").view(numpy_dtype(name))


def to_torch(value: Any, dim_order: tuple[int, ...] | None = None) -> torch.Tensor:
    """A copy with the same logical content, stored in `dim_order` (by default, contiguous)."""
    import torch

    array = to_numpy(value)
    name = array.dtype.name
    if name not in DTYPE_CODES:
        raise ModelFailure(
            f"An array of {array.dtype} is no tensor.",
            hint=f"Use one of: {', '.join(DTYPE_CODES)}.",
        )
    bits = array if hasattr(np, name) else array.view(f"i{array.itemsize}")
    source = torch.from_numpy(bits).view(getattr(torch, name))
    order = range(array.ndim) if dim_order is None else dim_order
    return torch.empty_permuted(array.shape, list(order), dtype=source.dtype).copy_(source)


def from_bytes(data: bytes | memoryview, spec: TensorSpec) -> Array:
    """The tensor that `data` stores in the spec's dim order, in its logical layout."""
    stored = np.frombuffer(data, numpy_dtype(spec.dtype))
    stored = stored.reshape([spec.shape[axis] for axis in spec.dim_order])
    return np.array(stored.transpose(np.argsort(spec.dim_order).tolist()), order="C")


def real_values(array: Array, quantization: Quantization | None) -> Array:
    """What quantized integers stand for, as PyTorch works it out. Any other array is itself."""
    if quantization and array.dtype.kind in "iu":
        return np.asarray(
            (array.astype(np.float32) - quantization.zero_point) * np.float32(quantization.scale)
        )
    return array
