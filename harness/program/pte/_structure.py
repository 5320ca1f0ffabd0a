"""What a .pte says about itself."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from harness import _graphs

Array: TypeAlias = npt.NDArray[Any]
Engine: TypeAlias = Literal["portable", "optimized", "cmsis-nn", "npu", "delegate", "control"]

# ExecuTorch's ScalarType codes, under PyTorch's names for them.
DTYPE_CODES: dict[str, int] = {
    "uint8": 0,
    "int8": 1,
    "int16": 2,
    "int32": 3,
    "int64": 4,
    "float16": 5,
    "float32": 6,
    "float64": 7,
    "complex64": 9,
    "complex128": 10,
    "bool": 11,
    "bfloat16": 15,
    "float8_e5m2": 23,
    "float8_e4m3fn": 24,
    "float8_e5m2fnuz": 25,
    "float8_e4m3fnuz": 26,
    "uint16": 27,
    "uint32": 28,
    "uint64": 29,
}
DTYPE_NAMES = {code: name for name, code in DTYPE_CODES.items()}


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


@dataclass(frozen=True)
class Quantization:
    scale: float
    zero_point: int
    minimum: int = -128
    maximum: int = 127


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: tuple[int, ...]
    """The upper bounds, when `dynamic`."""
    dim_order: tuple[int, ...]
    dynamic: bool = False
    constant: bool = False
    quantization: Quantization | None = None
    """Set on quantized integers, and on the floats that were dequantized from them."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class ScalarSpec:
    """A value that is no tensor. As an input, it must equal the one it was exported with."""

    value: bool | int | float | str | None


@dataclass(frozen=True)
class ListSpec:
    items: tuple[Any, ...]
    of_values: bool
    """Whether `items` index the method's values (-1 is None) or are the numbers themselves."""


ValueSpec: TypeAlias = TensorSpec | ScalarSpec | ListSpec


@dataclass(frozen=True)
class Instruction:
    """One step of a method. `arguments`, `inputs` and `outputs` index the method's values."""

    index: int
    name: str
    """`aten::add.out` for a kernel, the backend's id for a delegate, or jump, move or free."""
    engine: Engine
    arguments: tuple[int, ...] = ()
    """As the file lists them: in schema order, then the returned value."""
    inputs: tuple[int, ...] = ()
    """The tensors it reads, with lists flattened."""
    outputs: tuple[int, ...] = ()
    """The values it writes."""
    module: str = ""
    source: str = ""
    """`file:line` in the model, where known."""
    macs: int = 0
    scratch: tuple[int, ...] = ()
    """The tensors that it gets to work in, which have no value before or after it."""
    compile_specs: Mapping[str, bytes] = field(default_factory=dict, compare=False)
    """The options that a delegate was compiled with."""

    @property
    def is_in_place(self) -> bool:
        """Whether it updates its first argument."""
        return self.name.split(".")[0].endswith("_")

    @property
    def is_conversion(self) -> bool:
        """Whether it quantizes or dequantizes."""
        return _graphs.is_conversion(self.name)

    @property
    def is_glue(self) -> bool:
        """Whether it only converts, copies or sizes tensors for the instructions that compute."""
        return self.engine == "control" or _graphs.is_glue(self.name)


@dataclass(frozen=True)
class Method:
    """`inputs`, `outputs` and `state` index `values`."""

    name: str
    values: tuple[ValueSpec, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    instructions: tuple[Instruction, ...]
    planned_bytes: tuple[int, ...]
    """The size of each planned buffer."""
    state: tuple[int, ...] = ()
    """The tensors that keep their content from one call to the next."""
    views: Mapping[int, int] = field(default_factory=dict)
    """Tensors that no instruction writes, each a reshape of the bytes of the tensor it maps to."""
    locations: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """The memory id, from 1, and the offset of each tensor that the program plans."""
    unset_state: tuple[int, ...] = ()
    """The state for which the program has no first value. The runner starts it at zero."""
    state_names: Mapping[int, str] = field(default_factory=dict)
    """The buffers' names in the model, if the program was exported with them."""

    def overlap(self, one: int, other: int) -> bool:
        """Whether two tensors are planned on some of the same bytes."""
        return overlap(self.values, self.locations, one, other)


def overlap(
    values: Sequence[ValueSpec], locations: Mapping[int, tuple[int, int]], one: int, other: int
) -> bool:
    if one not in locations or other not in locations or locations[one][0] != locations[other][0]:
        return False
    first, second = sorted((one, other), key=locations.__getitem__)
    return locations[second][1] - locations[first][1] < getattr(values[first], "nbytes", 0)
