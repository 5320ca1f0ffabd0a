"""What each link should return, and what rounding allows."""

from typing import TYPE_CHECKING

from harness._system import on_first_use
from harness.program.reference._kernels import (
    delegate_inputs,
    kernel_allowances,
    run_graph,
    run_kernel,
)
from harness.program.reference._names import EAGER, LOWERED, QUANTIZED, with_partitions
from harness.program.reference._rounding import Allowance, is_rounded_float

if TYPE_CHECKING:
    from harness.program.reference._calls import Call
    from harness.program.reference._chain import Calibrated, Chain
    from harness.program.reference._running import QParams, Rounder
    from harness.program.reference._stages import Stage
__all__ = [
    "EAGER",
    "LOWERED",
    "QUANTIZED",
    "Allowance",
    "Calibrated",
    "Call",
    "Chain",
    "QParams",
    "Rounder",
    "Stage",
    "delegate_inputs",
    "is_rounded_float",
    "kernel_allowances",
    "run_graph",
    "run_kernel",
    "with_partitions",
]
# These import torch.
__getattr__ = on_first_use(__name__, __all__, ["_chain", "_calls", "_running", "_stages"])
