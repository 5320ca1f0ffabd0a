"""From an nn.Module or a .pte to a `Program`. Only compiling and references import torch."""

from typing import TYPE_CHECKING

from harness._system import on_first_use
from harness.flows import built_in_flows
from harness.program._contents import (
    PlacedOperator,
    accelerated_share,
    placed_operators,
    stored_data,
    unsteady_operators,
    why_fell_back,
    without_own_parts,
)
from harness.program._kept_model import KeptModel, has_kept_model, keep_model, load_kept_model
from harness.program._known_bugs import forms, matching_bugs, name_proved_bug
from harness.program._loops import ClosedLoop, in_float
from harness.program._models import (
    exported_example,
    find_case,
    is_code,
    load_named,
    model_and_example,
)
from harness.program._options import CompileOptions, FlowOptions, ModelAndInputs
from harness.program._program import Program, is_compiled, read_program, resize_chain
from harness.program._proof import Proof, Prover
from harness.program._request import Request, compile_model, program_of
from harness.program.compiler import OperatorOrigin, adapted_by, kernel_signature, unsteady_model
from harness.program.pte import (
    DTYPE_CODES,
    DTYPE_NAMES,
    Array,
    Engine,
    Instruction,
    ListSpec,
    Method,
    MethodNames,
    Quantization,
    ScalarSpec,
    TensorSpec,
    from_bytes,
    numpy_dtype,
    real_values,
    require_no_lfs_pointer,
    to_numpy,
    to_torch,
)
from harness.program.reference import (
    Allowance,
    delegate_inputs,
    is_rounded_float,
    kernel_allowances,
    run_kernel,
)
from harness.program.samples import (
    FreeLabel,
    Sample,
    StoredSamples,
    Stream,
    as_samples,
    inputs_for_program,
    load_inputs,
    load_sample,
    parse_shapes,
    read_batches,
    shapes_in,
    value_names,
)

if TYPE_CHECKING:
    from harness.program.compiler import Source
    from harness.program.reference import Calibrated, Chain, QParams, Rounder, Stage

FLOWS = tuple(flow.name for flow in built_in_flows())

__all__ = [
    "DTYPE_CODES",
    "DTYPE_NAMES",
    "FLOWS",
    "Allowance",
    "Array",
    "Calibrated",
    "Chain",
    "ClosedLoop",
    "CompileOptions",
    "Engine",
    "FlowOptions",
    "FreeLabel",
    "Instruction",
    "KeptModel",
    "ListSpec",
    "Method",
    "MethodNames",
    "ModelAndInputs",
    "OperatorOrigin",
    "PlacedOperator",
    "Program",
    "Proof",
    "Prover",
    "QParams",
    "Quantization",
    "Request",
    "Rounder",
    "Sample",
    "ScalarSpec",
    "Source",
    "Stage",
    "StoredSamples",
    "Stream",
    "TensorSpec",
    "accelerated_share",
    "adapted_by",
    "as_samples",
    "compile_model",
    "delegate_inputs",
    "exported_example",
    "find_case",
    "forms",
    "from_bytes",
    "has_kept_model",
    "in_float",
    "inputs_for_program",
    "is_code",
    "is_compiled",
    "is_rounded_float",
    "keep_model",
    "kernel_allowances",
    "kernel_signature",
    "load_inputs",
    "load_kept_model",
    "load_named",
    "load_sample",
    "matching_bugs",
    "model_and_example",
    "name_proved_bug",
    "numpy_dtype",
    "parse_shapes",
    "placed_operators",
    "program_of",
    "read_batches",
    "read_program",
    "real_values",
    "require_no_lfs_pointer",
    "resize_chain",
    "run_kernel",
    "shapes_in",
    "stored_data",
    "to_numpy",
    "to_torch",
    "unsteady_model",
    "unsteady_operators",
    "value_names",
    "why_fell_back",
    "without_own_parts",
]


__getattr__ = on_first_use(__name__, __all__, ["reference", "compiler"])
