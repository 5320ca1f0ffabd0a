"""Between PyTorch's tensors, NumPy's arrays and the shapes in which users pass samples."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from harness.errors import ModelFailure
from harness.program._structure import DTYPE_CODES, Array, TensorSpec, numpy_dtype

if TYPE_CHECKING:
    import torch

Sample: TypeAlias = tuple[Any, ...]

_SAMPLE_HINT = "Pass one sample as a tuple, such as (x,), or several as a list of tuples."


def is_torch_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch_tensor(value)


def as_samples(inputs: Any) -> list[Sample]:
    """A tuple or a lone tensor is one sample. A list, or any iterable, of tuples is several."""
    if isinstance(inputs, tuple):
        return [inputs]
    if is_tensor(inputs):
        return [(inputs,)]
    if not isinstance(inputs, Iterable) or isinstance(inputs, str | bytes | Mapping):
        raise ModelFailure(f"The inputs are a {type(inputs).__name__}.", hint=_SAMPLE_HINT)
    samples = list(inputs)
    if not samples:
        raise ModelFailure("The list of samples is empty.", hint=_SAMPLE_HINT)
    for number, sample in enumerate(samples):
        if not isinstance(sample, tuple):
            raise ModelFailure(
                f"Sample {number} is a {type(sample).__name__}, not a tuple.", hint=_SAMPLE_HINT
            )
    return samples


def leaves(value: Any) -> list[Any]:
    """Nested tuples, lists and dicts, flattened in the order that torch.export uses."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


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
