"""From an nn.Module or a .pte to a `Program`. Only compiling and references import torch."""

from typing import TYPE_CHECKING, Any

from harness.flows import built_in_flows
from harness.program._batches import LABEL_KEYS, StoredSamples, read_batches
from harness.program._bundle import BundledCase
from harness.program._compile import compile_model, exported_example
from harness.program._contents import (
    PlacedOperator,
    placed_operators,
    stored_data,
    why_fell_back,
)
from harness.program._executorch import kernel_signature
from harness.program._given import as_samples
from harness.program._input_files import load_inputs, load_sample
from harness.program._kernels import delegate_inputs, run_kernel
from harness.program._notes import OperatorOrigin
from harness.program._program import MethodNames, Program, is_compiled, read_program
from harness.program._resize import resize_chain
from harness.program._rounding import is_rounded_float
from harness.program._sample import Sample
from harness.program._signature import value_names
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
from harness.program._tensors import from_bytes, to_numpy, to_torch

if TYPE_CHECKING:
    from harness.program._chain import Calibrated, Chain, Stage

FLOWS = tuple(flow.name for flow in built_in_flows())

__all__ = [
    "DTYPE_CODES",
    "DTYPE_NAMES",
    "FLOWS",
    "LABEL_KEYS",
    "Array",
    "BundledCase",
    "Calibrated",
    "Chain",
    "Engine",
    "Instruction",
    "ListSpec",
    "Method",
    "MethodNames",
    "OperatorOrigin",
    "PlacedOperator",
    "Program",
    "Quantization",
    "Sample",
    "ScalarSpec",
    "Stage",
    "StoredSamples",
    "TensorSpec",
    "as_samples",
    "compile_model",
    "delegate_inputs",
    "exported_example",
    "from_bytes",
    "is_compiled",
    "is_rounded_float",
    "kernel_signature",
    "load_inputs",
    "load_sample",
    "numpy_dtype",
    "placed_operators",
    "read_batches",
    "read_program",
    "resize_chain",
    "run_kernel",
    "stored_data",
    "to_numpy",
    "to_torch",
    "value_names",
    "why_fell_back",
]


def __getattr__(name: str) -> Any:
    """These import torch."""
    if name in ("Calibrated", "Chain", "Stage"):
        from harness.program import _chain

        return getattr(_chain, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
