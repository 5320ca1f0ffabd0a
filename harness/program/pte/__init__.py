"""Reads a .pte: its methods, values, instructions and MACs."""

from harness.program.pte._bundle import BundledCase
from harness.program.pte._file import (
    MethodNames,
    PteFile,
    read_file,
    reporting_damage,
    require_no_lfs_pointer,
    unbundled,
)
from harness.program.pte._flatbuffer import Buffer
from harness.program.pte._limits import MAX_DIMENSIONS, MAX_INPUT_FILE_BYTES, MAX_TENSOR_BYTES
from harness.program.pte._macs import count_macs
from harness.program.pte._plans import Plan, read_plans
from harness.program.pte._quantization import quantization_method_names
from harness.program.pte._structure import (
    DTYPE_CODES,
    DTYPE_NAMES,
    Array,
    Engine,
    Instruction,
    ListSpec,
    Method,
    Quantization,
    ScalarSpec,
    TensorSpec,
    numpy_dtype,
)
from harness.program.pte._tensors import from_bytes, is_tensor, real_values, to_numpy, to_torch

__all__ = [
    "DTYPE_CODES",
    "DTYPE_NAMES",
    "MAX_DIMENSIONS",
    "MAX_INPUT_FILE_BYTES",
    "MAX_TENSOR_BYTES",
    "Array",
    "Buffer",
    "BundledCase",
    "Engine",
    "Instruction",
    "ListSpec",
    "Method",
    "MethodNames",
    "Plan",
    "PteFile",
    "Quantization",
    "ScalarSpec",
    "TensorSpec",
    "count_macs",
    "from_bytes",
    "is_tensor",
    "numpy_dtype",
    "quantization_method_names",
    "read_file",
    "read_plans",
    "real_values",
    "reporting_damage",
    "require_no_lfs_pointer",
    "to_numpy",
    "to_torch",
    "unbundled",
]
