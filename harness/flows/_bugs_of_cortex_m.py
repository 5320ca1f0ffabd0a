"""The known bugs of ExecuTorch's Cortex-M backend, and of CMSIS-NN."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from harness._graphs import short_name_of, writes_its_argument
from harness.flows._bugs_of_core import WRONG_VALUES
from harness.flows._known_bug import KnownBug, Scene, given_to, names_around, shape_of

if TYPE_CHECKING:
    from torch.fx import Node

_ERROR = "compiler error"
_FUSES = ("add", "sub", "linear", "conv2d", "conv_transpose2d")
_CLAMPS = ("relu", "relu6", "hardtanh", "clamp", "hardsigmoid")
_SHARE_GRIDS = {"cat", "stack", "maximum", "minimum", "where"}
# In PyTorch these give a float for an integer, and so the passes think that they do.
_GIVE_FLOATS = set(
    "div sigmoid tanh silu gelu log log2 log10 log1p sqrt rsqrt exp sin cos softmax".split()
)
_LEFT_ON_INTEGERS = "FoldAndAnnotateQParamsPass"


def _has_number(node: Node) -> bool:
    return writes_its_argument(node.target) and isinstance(node.args[1], int | float)


def _clamps_after(scene: Scene, names: Collection[str]) -> list[Node]:
    """The operator at fault and its readers, if they clamp the result of one of these."""
    clamps = (x for x in (scene.node, *scene.node.users) if short_name_of(x) in _CLAMPS)
    return [each for each in clamps if short_name_of(each.args[0]) in names]


def _has_wider_grid(clamp: Node) -> bool:
    """A grid holds zero, and all that shares it."""
    bounds = {name[:3]: bound for name, bound in given_to(clamp).items()}
    is_shared = names_around(clamp, after=True) & _SHARE_GRIDS
    return bool(is_shared or bounds.get("min", 0) > 0 or bounds.get("max", 0) < 0)


BUGS = (
    KnownBug(
        "cortex-m-ignores-dim-order",
        "this kernel reads a channels-last tensor as if it were contiguous.",
        WRONG_VALUES,
        "cortex_m::(maximum|minimum|quantized_linear|softmax|transpose)",
        strikes=lambda scene: scene.has_other_layout,
    ),
    KnownBug(
        "operands-in-two-layouts",
        "this kernel is given a channels-last operand and a contiguous one, and pairs their "
        "elements as they lie in memory.",
        WRONG_VALUES,
        "cortex_m::quantized_(add|mul|div)",
        strikes=lambda scene: scene.has_mixed_layouts,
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
        "a clamp is quantized with the operator before it, and then not fused, because its grid "
        "reaches past its bounds. Both are left to work on integers.",
        "mismatch",
        place=_LEFT_ON_INTEGERS,
        strikes=lambda scene: any(map(_has_wider_grid, _clamps_after(scene, _FUSES))),
    ),
    KnownBug(
        "activation-with-second-reader",
        "an activation is quantized with the operator before it, and then not fused, because "
        "something else reads that operator too.",
        "mismatch",
        place=_LEFT_ON_INTEGERS,
        strikes=lambda scene: any(
            len(each.all_input_nodes[0].users) > 1 for each in _clamps_after(scene, _FUSES)
        ),
    ),
    KnownBug(
        "function-taken-for-float",
        "the quantized result of a div or a function is taken for a float. A later clamp keeps "
        "its real bounds, and a function after that cannot be lowered.",
        f"mismatch|{_ERROR}",
        "|".join([*_CLAMPS, *_GIVE_FLOATS]),
        f"{_LEFT_ON_INTEGERS}|operators.py:quantized_activation_meta",
        lambda scene: names_around(scene.node, after=False) & _GIVE_FLOATS,
    ),
    KnownBug(
        "comparison-with-number",
        "a comparison is given quantized integers, and its number stays a real one.",
        "mismatch",
        "gt|ge|lt|le|eq|ne",
        _LEFT_ON_INTEGERS,
        lambda scene: isinstance(scene.node.args[1], int | float),
    ),
    KnownBug(
        "window-of-contiguous",
        "a convolution or pool is lowered to a kernel that wants channels-last, though the "
        "operator before it gives a contiguous tensor.",
        "refused",
        "cortex_m::quantized_.*(conv|pool)2d",
        strikes=lambda scene: scene.operands[0].is_contiguous,
    ),
    KnownBug(
        "transposed-convolution-overrun",
        "CMSIS-NN's arm_transpose_conv_s8 writes a stride of rows for each row of its input, even "
        "where the padding leaves no room for them.",
        f"bad memory access|crash|{WRONG_VALUES}",
        "cortex_m::quantized_transpose_conv2d",
        strikes=lambda scene: (
            scene.arguments[4][0] > scene.operands[1].shape[1] - scene.arguments[3][0]
        ),
    ),
    KnownBug(
        "circular-padding",
        "with circular padding, the Cortex-M passes leave a dequantize whose input is a float.",
        "crash|refused",
        "cortex_m::dequantize_per_tensor",
        strikes=lambda scene: scene.any_node("pad", lambda x: "circular" in x.args),
    ),
)
