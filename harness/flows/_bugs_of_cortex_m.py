"""The known bugs of ExecuTorch's Cortex-M backend, and of CMSIS-NN."""

from __future__ import annotations

from harness.flows._bugs_of_core import WRONG_VALUES
from harness.flows._known_bug import KnownBug, shape_of

_ERROR = "compiler error"

BUGS = (
    KnownBug(
        "cortex-m-ignores-dim-order",
        "this kernel reads a channels-last tensor as if it were contiguous.",
        WRONG_VALUES,
        "cortex_m::(maximum|minimum|quantized_linear|softmax|transpose)",
        strikes=lambda scene: scene.has_other_layout,
    ),
    KnownBug(
        "transpose-identity",
        "CMSIS-NN's arm_transpose_s8 transposes a matrix whatever the permutation is.",
        "mismatch",
        "cortex_m::transpose",
        strikes=lambda scene: scene.arguments[1] == [0, 1],
    ),
    KnownBug(
        "transpose-rank-5",
        "the Cortex-M backend lowers a permutation of more dimensions than its kernel takes.",
        "refused",
        "cortex_m::transpose",
        strikes=lambda scene: len(scene.operands[0].shape) > 4,
    ),
    KnownBug(
        "transposed-convolution-stride",
        "CMSIS-NN's arm_transpose_conv_s8 drops a whole stride of rows at the top, even where the "
        "padding is less than that, and leaves the last rows unwritten.",
        WRONG_VALUES,
        "cortex_m::quantized_transpose_conv2d",
        strikes=lambda scene: set(scene.arguments[3]) != {1},
    ),
    KnownBug(
        "minimum-rank-5",
        "the kernels of minimum and maximum compute only the first four dimensions.",
        WRONG_VALUES,
        "cortex_m::(maximum|minimum)",
        strikes=lambda scene: len(scene.results[0].shape) > 4,
    ),
    KnownBug(
        "unfused-hard-activation",
        "the Cortex-M backend keeps hardsigmoid and hardswish whole in order to fuse them, and "
        "alone they have no kernel.",
        "missing kernel",
        "aten::hards(igmoid|wish)",
    ),
    KnownBug(
        "pool-without-batch",
        "a pool of an image without a batch dimension is lowered to a kernel that needs one.",
        _ERROR,
        place=r"operators.py:quantized_(avg|max)_pool2d_meta",
        strikes=lambda scene: len(shape_of(scene.node)) == 3,
    ),
    KnownBug(
        "matmul-of-parameter",
        "MatmulToBmmPass cannot take a parameter as an operand of matmul.",
        _ERROR,
        place=r"matmul_to_bmm_pass.py:call_operator \(AttributeError",
    ),
)
