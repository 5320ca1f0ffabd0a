"""The test vectors that an exported application holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness._text import counted
from harness.errors import ModelFailure
from harness.program import Array, Method, TensorSpec, from_bytes, numpy_dtype

_VECTOR_BYTES = 16 << 10
_MOST_VECTORS = 32
_MOST_ASKED = 256


@dataclass(frozen=True)
class StoredTensor:
    file: str
    spec: TensorSpec
    """The tensor's description, with its actual shape where the program's is dynamic."""
    content: bytes

    @property
    def symbol(self) -> str:
        return self.file.removesuffix(".bin").replace("/", "_")

    @property
    def array(self) -> Array:
        return from_bytes(self.content, self.spec)


@dataclass(frozen=True)
class Vector:
    inputs: tuple[StoredTensor | None, ...]
    """An input is None if it is a number that export made a constant."""
    outputs: tuple[StoredTensor, ...]

    @property
    def tensors(self) -> list[StoredTensor]:
        return [each for each in (*self.inputs, *self.outputs) if each]


def make_vector(
    number: int, method: Method, inputs: Sequence[Array | None], outputs: Sequence[Array | None]
) -> Vector:
    def stored(side: str, indexes: Sequence[int], n: int, array: Array) -> StoredTensor:
        spec = method.values[indexes[n]]
        assert isinstance(spec, TensorSpec)
        content = array.transpose(spec.dim_order).tobytes()
        own = replace(spec, shape=array.shape)
        return StoredTensor(f"vectors/{number}/{side}{n}.bin", own, content)

    return Vector(
        tuple(
            None if x is None else stored("input", method.inputs, n, x)
            for n, x in enumerate(inputs)
        ),
        tuple(
            stored("output", method.outputs, n, x) for n, x in enumerate(outputs) if x is not None
        ),
    )


def blank_vector(number: int, method: Method) -> Vector:
    """Returns a vector of zeros, which takes as much room as a real one at the largest shapes."""

    def zeros(index: int) -> Array | None:
        spec = method.values[index]
        if not isinstance(spec, TensorSpec):
            return None
        return np.zeros(spec.shape, numpy_dtype(spec.dtype))

    return make_vector(number, method, [*map(zeros, method.inputs)], [*map(zeros, method.outputs)])


def vector_count(asked: int | None, method: Method, available: int) -> int:
    if asked is None:
        each = sum(
            getattr(method.values[i], "nbytes", 0) for i in (*method.inputs, *method.outputs)
        )
        return max(1, min(available, _MOST_VECTORS, _VECTOR_BYTES // max(1, each)))
    if not isinstance(asked, int) or not 1 <= asked <= min(available, _MOST_ASKED):
        raise ModelFailure(
            f"vectors is {asked!r}, with {counted(available, 'sample')} in a row to choose from.",
            hint=f"Give a number from 1 to {min(available, _MOST_ASKED)}.",
        )
    return asked
