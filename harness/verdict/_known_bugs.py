"""Failures that have been traced to ExecuTorch or CMSIS-NN before, or to how a .pte was made."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import HarnessError, ModelFailure
from harness.program import ListSpec, TensorSpec, without_own_parts
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Instruction, Method, Program
    from harness.run import Board, Step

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
    return any(isinstance(spec, TensorSpec) and not _is_contiguous(spec) for spec in specs)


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


@dataclass(frozen=True)
class _Refusal:
    kind: str
    kernel: str
    strikes: Callable[[Method, Instruction], bool]
    text: str


def _tensors(method: Method, instruction: Instruction) -> list[TensorSpec]:
    specs = (method.values[index] for index in (*instruction.inputs, *instruction.outputs))
    return [spec for spec in specs if isinstance(spec, TensorSpec)]


def _mixes_layouts(method: Method, instruction: Instruction) -> bool:
    return len({_is_contiguous(spec) for spec in _tensors(method, instruction)}) > 1


def _has_five_dimensions(method: Method, instruction: Instruction) -> bool:
    return len(_tensors(method, instruction)[0].shape) > 4


_REFUSALS = (
    _Refusal(
        "refused",
        r"aten::(?!convolution)",
        _mixes_layouts,
        "the exporter gives a channels-last tensor and a contiguous one to a kernel that wants "
        "one dim order.",
    ),
    _Refusal(
        "refused",
        r"cortex_m::transpose\.",
        _has_five_dimensions,
        "the Cortex-M backend lowers a permutation of more dimensions than its kernel takes.",
    ),
    _Refusal(
        "refused",
        r"aten::convolution\.",
        _has_five_dimensions,
        "a 3-D convolution is lowered, and has no kernel.",
    ),
    _Refusal(
        "unrepeatable",
        r"cortex_m::quantized_transpose_conv2d\.",
        lambda *_: True,
        "CMSIS-NN's arm_transpose_conv_s8 leaves rows unwritten where the padding is less than "
        "the stride.",
    ),
)


def has_own_kernels(board: Board) -> bool:
    return any(bench.extra_sources or bench.libraries for bench in board.benches)


def known_kernel_bug(trial: Trial, method: Method, step: Step) -> Iterator[str]:
    for bug in _KERNEL_BUGS:
        matches = re.match(bug.kernel, step.instruction.name) and bug.strikes(method, step)
        if matches and _is_executorchs(trial, method, partial(_has_call, method, step.instruction)):
            yield _KNOWN + bug.text


def known_refusal(trial: Trial, error: ModelFailure) -> Iterator[str]:
    method = trial.methods[min(error.sample, len(trial.methods) - 1)]
    if error.instruction is None or error.instruction >= len(method.instructions):
        return
    instruction = method.instructions[error.instruction]
    for bug in _REFUSALS:
        matches = bug.kind == error.cause.kind and re.match(bug.kernel, instruction.name)
        is_there = partial(_has_call, method, instruction)
        if (
            matches
            and bug.strikes(method, instruction)
            and _is_executorchs(trial, method, is_there)
        ):
            yield _KNOWN + bug.text


def has_view_of_other_layout(method: Method) -> bool:
    bases = (method.values[index] for index in method.views.values())
    return any(isinstance(base, TensorSpec) and not _is_contiguous(base) for base in bases)


def known_view_bug(trial: Trial, method: Method) -> Iterator[str]:
    """For a program whose every kernel is right."""
    if has_view_of_other_layout(method) and _is_executorchs(
        trial, method, has_view_of_other_layout
    ):
        yield (
            f"{_KNOWN}a view or flatten of the channels-last tensor is made without moving its "
            "elements."
        )


def _is_executorchs(trial: Trial, method: Method, shows: Callable[[Method], bool]) -> bool:
    """Whether it is there without the user's own passes and quantizer, too."""
    with suppress(HarnessError):
        plain = without_own_parts(trial.program)
        return plain is not None and shows(plain.method(method.name))
    return False


def _has_call(method: Method, instruction: Instruction, other: Method) -> bool:
    def form(owner: Method, call: Instruction) -> object:
        return call.name, [(spec.shape, spec.dim_order) for spec in _tensors(owner, call)]

    return any(form(other, each) == form(method, instruction) for each in other.instructions)


def _is_contiguous(spec: TensorSpec) -> bool:
    return list(spec.dim_order) == sorted(spec.dim_order)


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
