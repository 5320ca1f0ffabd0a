"""From an nn.Module or a .pte to a `Program`. Only compiling and references import torch."""

from harness._flows import FLOWS
from harness.program._bundle import BundledCase
from harness.program._compile import compile_model
from harness.program._input_files import load_inputs
from harness.program._kernels import run_kernel
from harness.program._program import Program, read_program
from harness.program._resize import resize_chain
from harness.program._structure import (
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
from harness.program._tensors import as_samples, from_bytes, to_numpy, to_torch

__all__ = [
    "DTYPE_CODES",
    "DTYPE_NAMES",
    "FLOWS",
    "Array",
    "BundledCase",
    "Engine",
    "Instruction",
    "ListSpec",
    "Method",
    "Program",
    "Quantization",
    "ScalarSpec",
    "TensorSpec",
    "as_samples",
    "compile_model",
    "from_bytes",
    "load_inputs",
    "numpy_dtype",
    "read_program",
    "resize_chain",
    "run_kernel",
    "to_numpy",
    "to_torch",
]
