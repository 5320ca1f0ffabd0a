"""Failures that have been traced to ExecuTorch or CMSIS-NN before, or to how a .pte was made."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from harness.program import ListSpec, TensorSpec

if TYPE_CHECKING:
    from harness.errors import Cause
    from harness.program import Method, Program
    from harness.run import Step

_KNOWN = "This matches a known bug in ExecuTorch: "
_LINEAR_KERNEL_SUM = 3
_TRANSPOSED_CONVOLUTION_STRIDE = 3


@dataclass(frozen=True)
class _KernelBug:
    kernel: str
    strikes: Callable[[Method, Step], bool]
    """So that a new fault in the same kernel is not taken for it."""
    text: str


def _has_other_layout(method: Method, step: Step) -> bool:
    specs = (method.values[index] for index in step.instruction.inputs)
    return any(
        isinstance(spec, TensorSpec) and list(spec.dim_order) != sorted(spec.dim_order)
        for spec in specs
    )


def _has_infinity(_: Method, step: Step) -> bool:
    return any(x.dtype.kind == "f" and np.isinf(x).any() for x in step.inputs.values())


def _numbers(method: Method, step: Step, position: int) -> list[object]:
    spec = method.values[step.instruction.arguments[position]]
    if not isinstance(spec, ListSpec):
        return []
    return [getattr(method.values[i], "value", None) if spec.of_values else i for i in spec.items]


_KERNEL_BUGS = (
    _KernelBug(
        r"aten::(constant_pad_nd|cat)\.|cortex_m::(maximum|minimum|quantized_linear|softmax|transpose)\.",
        _has_other_layout,
        "this kernel reads a channels-last tensor as if it were contiguous.",
    ),
    _KernelBug(
        r"cortex_m::transpose\.",
        lambda method, step: _numbers(method, step, 1) == [0, 1],
        "CMSIS-NN's arm_transpose_s8 transposes a matrix whatever the permutation is.",
    ),
    _KernelBug(
        r"cortex_m::quantized_transpose_conv2d\.",
        lambda method, step: set(_numbers(method, step, _TRANSPOSED_CONVOLUTION_STRIDE)) != {1},
        "CMSIS-NN's arm_transpose_conv_s8 drops a whole stride of rows at the top, even where the "
        "padding is less than that.",
    ),
    _KernelBug(
        r"quantized_decomposed::quantize_per_tensor\.",
        _has_infinity,
        "quantize_per_tensor does not saturate an infinity.",
    ),
)
# By what the device's log says.
_REFUSALS = {
    "input tensors have different dim orders": "the exporter gives a channels-last tensor and a "
    "contiguous one to a kernel that wants one dim order.",
    "expected tensor rank in [1, 4]": "the Cortex-M backend lowers a permutation of more "
    "dimensions than its kernel takes.",
    "Expect input tensor to be 3-D or 4-D": "a 3-D convolution is lowered, and has no kernel.",
}
# By the kernel whose result varies.
_UNREPEATABLE = {
    "cortex_m::quantized_transpose_conv2d.out": "CMSIS-NN's arm_transpose_conv_s8 leaves rows "
    "unwritten where the padding is less than the stride.",
}


def known_kernel_bug(method: Method, step: Step) -> Iterator[str]:
    for bug in _KERNEL_BUGS:
        if re.match(bug.kernel, step.instruction.name) and bug.strikes(method, step):
            yield _KNOWN + bug.text


def known_refusal(cause: Cause, device_log: str) -> Iterator[str]:
    if cause.kind == "unrepeatable" and cause.operator in _UNREPEATABLE:
        yield _KNOWN + _UNREPEATABLE[cause.operator]
    yield from (_KNOWN + text for logged, text in _REFUSALS.items() if logged in device_log)


def known_view_bug(method: Method) -> Iterator[str]:
    """For a program whose every kernel is right."""
    for base in (method.values[index] for index in method.views.values()):
        if isinstance(base, TensorSpec) and list(base.dim_order) != sorted(base.dim_order):
            yield (
                f"{_KNOWN}a view or flatten of the channels-last {base} is made without moving its "
                "elements."
            )
            return


def how_it_was_made(program: Program, cpu: str) -> Iterator[str]:
    """What about the program itself may explain any failure of it."""
    yield from program.remarks
    for method in program.methods:
        linears = [i for i in method.instructions if i.name == "cortex_m::quantized_linear.out"]
        sums = (method.values[each.arguments[_LINEAR_KERNEL_SUM]] for each in linears)
        if not program.cpu and any(isinstance(spec, TensorSpec) for spec in sums):
            yield (
                f"{program.name} was lowered for a CPU with MVE, such as ExecuTorch's default, the "
                "Cortex-M55: its biases are where only that CPU's kernels read them. Lower it "
                f'with target_config=CortexMTargetConfig.from_target_string("{cpu}").'
            )
            return
        if unset := [method.state_names.get(index, "unnamed") for index in method.unset_state]:
            yield (
                f"The export of {program.name} left out the first values of a buffer that it keeps "
                f"as state ({', '.join(unset)}), so the board starts it at zero. To keep them, "
                'give to_executorch the pass InitializedMutableBufferPass([""]).'
            )
            return
