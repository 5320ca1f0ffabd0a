"""The known bugs of ExecuTorch's Cortex-M backend, and of CMSIS-NN."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness._graphs import short_name_of, writes_its_argument
from harness.flows._bugs_of_core import WRONG_VALUES
from harness.flows._known_bug import KnownBug, given_to, shape_of

if TYPE_CHECKING:
    from torch.fx import Node

_ERROR = "compiler error"
_FUSES = ("add", "sub", "linear", "conv2d", "conv_transpose2d")


def _has_number(node: Node) -> bool:
    return writes_its_argument(node.target) and isinstance(node.args[1], int | float)


def _leaves_out_zero(node: Node) -> bool:
    if (
        short_name_of(node) not in ("clamp", "hardtanh")
        or short_name_of(node.args[0]) not in _FUSES
    ):
        return False
    bounds = {name[:3]: bound for name, bound in given_to(node).items()}
    return bool(bounds.get("min", 0) > 0 or bounds.get("max", 0) < 0)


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
        place=r"operators.py:\w+_(avg|max)_pool2d_",
        strikes=lambda scene: len(shape_of(scene.node)) == 3,
    ),
    KnownBug(
        "matmul-of-parameter",
        "MatmulToBmmPass cannot take a parameter as an operand of matmul.",
        _ERROR,
        place=r"matmul_to_bmm_pass.py:call_operator \(AttributeError",
    ),
    KnownBug(
        "pad-rank-5",
        "a pad of more than four dimensions is quantized, and then cannot be lowered.",
        _ERROR,
        place="aten_to_cortex_m_pass.py:_get_pad_replacement",
        strikes=lambda scene: len(shape_of(scene.node)) > 4,
    ),
    KnownBug(
        "in-place-with-number",
        "an in-place operator with a number is quantized without that number.",
        _ERROR,
        "add|sub|mul|div",
        r"aten_to_cortex_m_pass.py:_get_\w+_replacement \(KeyError",
        lambda scene: _has_number(scene.node),
    ),
    KnownBug(
        "broadcast-after-permute",
        "the quantizer takes a tensor with a size of one for channels-last, and its broadcast "
        "for one over channels, which the kernel's own check then does not.",
        _ERROR,
        place=r"operators.py:quantized_(add|mul)_meta \(AssertionError",
        strikes=lambda scene: len({shape_of(each) for each in scene.node.all_input_nodes}) > 1,
    ),
    KnownBug(
        "clamp-not-fused",
        "a clamp that leaves out zero is quantized with the operator before it, and then not "
        "fused, so that both are left to work on integers.",
        f"{WRONG_VALUES}|refused|{_ERROR}|missing kernel",
        strikes=lambda scene: any(map(_leaves_out_zero, [scene.node, *scene.node.users])),
    ),
)
