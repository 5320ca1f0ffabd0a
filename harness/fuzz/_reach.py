"""Which kernels and passes a run of generated graphs could have reached."""

from __future__ import annotations

from collections.abc import Sequence

from harness._coverage import Coverage
from harness._text import Remarks
from harness.flows import Flow
from harness.fuzz._graph import Operator
from harness.fuzz._operators import DRAWN, bare_name
from harness.lab import Bench

# They share a name with an operator, but export turns each of its calls into another kernel.
_NEVER_CALLED = (
    *("_native_batch_norm_legit.out", "_to_copy.out", "clone.out", "div.Scalar_mode_out"),
    *("bitwise_left_shift.Tensor_out", "bitwise_right_shift.Tensor_out", "div.Scalar_out"),
    *("floor_divide.out", "glu.out", "index_put_", "logit.out", "masked_fill.Scalar_out"),
    *("mul.Scalar_out", "pixel_shuffle.out", "pixel_unshuffle.out", "prod.out", "roll.out"),
    *("rsub.Scalar_out", "split_copy.Tensor_out", "squeeze_copy.dim_out", "stack.out"),
    *("sub.Scalar_out", "transpose_copy.int_out", "tril.out", "unbind_copy.int_out", "var.out"),
)


def coverage_of(seen: Remarks, bench: Bench, flow: Flow, only: Sequence[Operator]) -> Coverage:
    """Returns the run's coverage. With `only`, it can miss only the kernels of those operators.

    Which of a backend's passes belong to an operator is not known, so it then misses none of them.
    """
    names = {name for each in only or DRAWN for name in each.names}
    own = flow.backend.cpu_kernels

    def can_run(kernel: str) -> bool:
        namespace, _, name = kernel.partition("::")
        is_portable = namespace == "aten" and name not in _NEVER_CALLED
        return bare_name(kernel) in names and (is_portable or bool(own and own.has(kernel)))

    users_passes = {name for _, name in seen.passes_run}
    return Coverage.of(seen, bench).within(can_run, users_passes if only else None)
