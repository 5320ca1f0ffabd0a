"""What each link should return, and what rounding allows."""

from typing import TYPE_CHECKING

from harness._system import on_first_use
from harness.program.reference._kernels import delegate_inputs, run_graph, run_kernel
from harness.program.reference._names import EAGER, LOWERED, QUANTIZED, with_partitions
from harness.program.reference._rounding import is_rounded_float

if TYPE_CHECKING:
    from harness.program.reference._chain import Calibrated, Call, Chain, Stage
__all__ = [
    "EAGER",
    "LOWERED",
    "QUANTIZED",
    "Calibrated",
    "Call",
    "Chain",
    "Stage",
    "delegate_inputs",
    "is_rounded_float",
    "run_graph",
    "run_kernel",
    "with_partitions",
]
# These import torch.
__getattr__ = on_first_use(__name__, __all__, ["_chain"])
