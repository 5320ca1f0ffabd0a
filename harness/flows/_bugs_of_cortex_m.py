"""The known bugs of ExecuTorch's Cortex-M backend, and of CMSIS-NN."""

from __future__ import annotations

import re
from operator import ge
from typing import TYPE_CHECKING

from harness._graphs import short_name_of, writes_its_argument
from harness.flows._bugs_of_core import WRONG_VALUES
from harness.flows._known_bug import KnownBug, Scene, given_to, reached_from, shape_of

if TYPE_CHECKING:
    from torch.fx import Node

_ERROR = "compiler error"
_FUSES = ("add", "sub", "linear", "conv2d", "conv_transpose2d")
_CLAMPS = ("relu", "relu6", "hardtanh", "clamp", "hardsigmoid")
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
_SHARE_SCALES = {"cat", "stack", "maximum", "minimum", "where"}
_FUNCTIONS = "div sigmoid tanh silu gelu log log2 log10 log1p sqrt rsqrt exp sin cos softmax"
_WRONG_TYPE = r"operators.py:quantized_activation_meta|_ops.py:__call__ \(RuntimeError"
_LEFT_ON_INTEGERS = "FoldAndAnnotateQParamsPass"


def _is_in_place_without_quantization(node: Node) -> bool:
    is_state = getattr(node.args[0], "op", "") in ("placeholder", "get_attr")
    return writes_its_argument(node.target) and (is_state or isinstance(node.args[1], int | float))


def _is_to_fuse(node: Node) -> bool:
    """Whether the quantizer will fuse this clamp with the layer before it.

    It fuses only operators that follow each other directly, with no other reader between them.
    """
    if short_name_of(node) not in _CLAMPS or list(node.prev.users) != [node]:
        return False
    is_folded = short_name_of(node.prev) == "batch_norm"
    return short_name_of(node.prev.args[0] if is_folded else node.prev) in _FUSES


def _has_wider_quantization(node: Node) -> bool:
    """Whether a fused clamp's quantized range is wider than the clamp's bounds.

    That happens when the range must include zero, or is shared with another tensor.
    """
    if not _is_to_fuse(node):
        return False
    bounds = {name[:3]: bound for name, bound in given_to(node).items()}
    is_shared = _SHARE_SCALES & set(map(short_name_of, reached_from(node, forwards=True)))
    return bool(is_shared or bounds.get("min", 0) > 0 or bounds.get("max", 0) < 0)


def _gives_floats(node: Node) -> bool:
    """Whether PyTorch returns floats for this operator on integers, which misleads the passes."""
    name = short_name_of(node)
    has_real_bound = name == "clamp" and any(isinstance(each, float) for each in node.args)
    return has_real_bound or name in _FUNCTIONS.split()


def _follows_function(node: Node) -> bool:
    return any(map(_gives_floats, reached_from(node, forwards=False)))


def _follows_biased_linear(node: Node) -> bool:
    earlier = reached_from(node, forwards=False)
    layers = (x for x in earlier if short_name_of(x) == "linear")
    return any("bias" in given_to(x) or "batch_norm" in map(short_name_of, x.users) for x in layers)


def _clamps_linear_from_afar(node: Node) -> bool:
    is_alone = short_name_of(node) in _CLAMPS and not _is_to_fuse(node)
    return is_alone and _follows_biased_linear(node)


def _is_misled_by_linear(scene: Scene) -> bool:
    is_product = short_name_of(scene.node) in ("bmm", "matmul")
    return (
        _follows_biased_linear(scene.node) if is_product else _clamps_linear_from_afar(scene.node)
    )


def _leaves_floats(node: Node) -> bool:
    is_stranded = short_name_of(node) in _CLAMPS and _follows_function(node)
    signs = _has_wider_quantization, _clamps_linear_from_afar
    return is_stranded or "circular" in node.args or any(sign(node) for sign in signs)


def _is_after_floats(scene: Scene) -> bool:
    if not scene.operands:
        return any(map(_leaves_floats, reached_from(scene.node, forwards=False)))
    is_for_integers = re.match("cortex_m::(?!quantize_per)", scene.kernel)
    is_given_floats = bool(is_for_integers) and any(x.dtype == "float32" for x in scene.operands)
    return is_given_floats and any(map(_leaves_floats, scene.nodes))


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
        "minimum-per-plane",
        "CMSIS-NN's minimum and maximum skip elements of an operand whose last two sizes are one.",
        WRONG_VALUES,
        "cortex_m::(maximum|minimum)",
        strikes=lambda scene: any(
            each.shape[-2:] == (1, 1) and max(each.shape) > 1 for each in scene.operands
        ),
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
        "ceil-mode-with-padding",
        "an average pool's padding becomes a pad of its own, and with ceil_mode the pool then "
        "has a window too many, or another divisor.",
        f"mismatch|{_ERROR}",
        place="AtenToCortexMPass|operators.py|$",
        strikes=lambda scene: (
            not scene.kernel
            and any(
                short_name_of(each) == "avg_pool2d"
                and {"ceil_mode", "padding"} <= set(given_to(each))
                for each in (scene.node, *reached_from(scene.node, forwards=False))
            )
        ),
    ),
    KnownBug(
        "pool-after-float",
        "a max pool and its activation are to share the scale of an input that is not quantized.",
        _ERROR,
        "max_pool2d",
        r"prepare.py:_find_root_edge_or_node \(KeyError",
    ),
    KnownBug(
        "pool-after-softmax",
        "a max pool with an activation is given one scale for its input and the softmax's for its "
        "result, and nothing converts between them.",
        "mismatch",
        place="AtenToCortexMPass",
        strikes=lambda scene: (
            short_name_of(pool := scene.node.args[0]) == "max_pool2d"
            and short_name_of(pool.args[0]) == "softmax"
        ),
    ),
    KnownBug(
        "hardswish-rounds-three",
        "the 3 in a hardswish is quantized with the scale of its input, which changes its gain.",
        "mismatch",
        "hardswish",
        "DecomposeHardswishPass|AtenToCortexMPass",
        # It is rounded twice, and divided by 6. A larger error is another bug.
        lambda scene: scene.steps_off <= 3 + 255 * scene.step / 6,
    ),
    KnownBug(
        "matmul-of-parameter",
        "MatmulToBmmPass cannot take a parameter as an operand of matmul.",
        _ERROR,
        place=r"matmul_to_bmm_pass.py:call_operator \(AttributeError",
    ),
    KnownBug(
        "hardtanh-default-bound",
        "the passes look for both bounds of a hardtanh, and export leaves out one that is the "
        "integer 1.",
        _ERROR,
        place=r"passes_utils.py:get_activation_bounds \(IndexError",
    ),
    KnownBug(
        "softmax-over-channels",
        "a softmax over the channels of an image of one pixel is lowered to a kernel that takes "
        "only the last dimension.",
        "refused",
        "cortex_m::softmax",
        strikes=lambda scene: scene.arguments[1] in (1, -3) and len(scene.operands[0].shape) == 4,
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
        "an in-place operator with a number, or on a buffer, is quantized without that operand.",
        _ERROR,
        "add|sub|mul|div",
        r"aten_to_cortex_m_pass.py:_get_\w+_replacement \(KeyError",
        lambda scene: _is_in_place_without_quantization(scene.node),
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
        "a clamp is quantized with the operator before it, and then not fused, because its "
        "quantized range reaches past its bounds. Both are left to work on integers.",
        "mismatch|missing kernel",
        "aten::.*",
        f"{_LEFT_ON_INTEGERS}|QuantizedClampActivationPass|$",
        strikes=lambda scene: any(
            map(_has_wider_quantization, [scene.node, scene.node.next, scene.node.next.next])
        ),
    ),
    KnownBug(
        "comparison-with-number",
        "a comparison is given quantized integers, and its number stays a real one.",
        "mismatch",
        "|".join([*_COMPARISONS, "where"]),
        _LEFT_ON_INTEGERS,
        lambda scene: any(
            short_name_of(each) in _COMPARISONS and isinstance(each.args[1], int | float)
            for each in (scene.node, scene.node.args[0])
        ),
    ),
    KnownBug(
        "function-taken-for-float",
        "the quantized result of a div or a function is taken for a float. A later clamp keeps "
        "its real bounds, and other operators cannot be lowered.",
        f"mismatch|{_ERROR}",
        place=f"{_LEFT_ON_INTEGERS}|{_WRONG_TYPE}",
        strikes=lambda scene: _follows_function(scene.node),
    ),
    KnownBug(
        "linear-taken-for-int32",
        "the result of a linear layer with a bias is not taken for int8, so that a later clamp, "
        "if it is not fused, keeps its real bounds, and a bmm cannot be lowered.",
        f"mismatch|{_ERROR}",
        place=f"{_LEFT_ON_INTEGERS}|{_WRONG_TYPE}",
        strikes=_is_misled_by_linear,
    ),
    KnownBug(
        "depthwise-padding-overrun",
        "CMSIS-NN's arm_depthwise_conv_s8_opt clears a row of its scratch buffer for each row of "
        "padding, even if the filter has fewer.",
        f"bad memory access|crash|{WRONG_VALUES}",
        "cortex_m::quantized_depthwise_conv2d",
        strikes=lambda scene: scene.arguments[4][0] > scene.operands[1].shape[1],
    ),
    KnownBug(
        "window-of-contiguous",
        "a convolution or pool is lowered to a kernel that wants channels-last, though the "
        "operator before it gives a contiguous tensor.",
        "refused",
        "cortex_m::quantized_.*(conv|pool)2d",
        strikes=lambda scene: scene.operands[0].is_contiguous and short_name_of(scene.node.args[0]),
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
        "transposed-convolution-wide",
        "for over 16 input channels CMSIS-NN makes a convolution of a transposed one, which is "
        "wrong if the padding is not less than the filter.",
        f"bad memory access|crash|{WRONG_VALUES}",
        "cortex_m::quantized_transpose_conv2d",
        strikes=lambda scene: (
            scene.operands[0].shape[1] > 16
            and any(map(ge, scene.arguments[4], scene.operands[1].shape[1:3]))
        ),
    ),
    KnownBug(
        "in-place-clamp-of-floats",
        "an in-place hardtanh after a batch norm can be left with a scale for its result and none "
        "for its input. Its quantize is folded away, and the dequantize is given floats.",
        "crash",
        "cortex_m::dequantize_per_tensor",
        strikes=lambda scene: (
            scene.operands[0].dtype == "float32"
            and scene.any_node(
                "hardtanh",
                lambda x: writes_its_argument(x.target) and short_name_of(x.prev) == "batch_norm",
            )
        ),
    ),
    KnownBug(
        "floats-among-integers",
        "after circular padding, or an activation that is left on integers, an operator or a "
        "dequantize is given floats for integers.",
        f"crash|refused|mismatch|{_ERROR}",
        place=f"{_WRONG_TYPE}|AtenToCortexMPass|$",
        strikes=_is_after_floats,
    ),
)
