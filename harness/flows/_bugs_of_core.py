"""The known bugs of ExecuTorch's exporter and portable kernels, which any flow can meet."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from harness._graphs import returns_a_view, short_name, short_name_of, writes_its_argument
from harness.flows._known_bug import KnownBug, Scene, given_to, shape_of

if TYPE_CHECKING:
    from torch.fx import Node

WRONG_VALUES = "mismatch|unrepeatable"
_FOLDS_BATCH_NORM = "_fuse_(conv|linear)_bn_"


def _has_flat_group(scene: Scene) -> bool:
    """Whether some values that share a mean lie close together, for their size."""
    groups = scene.values_read[0].astype(float).reshape(math.prod(scene.results[1].shape), -1)
    return bool((groups.var(1) < 0.1 * groups.mean(1) ** 2).any())


def _broadcasts(scene: Scene) -> bool:
    shapes = {each.shape for each in scene.operands}
    pairs = (zip(each[::-1], scene.results[0].shape[::-1], strict=False) for each in shapes)
    return len(shapes) > 1 and all(size in (1, full) for each in pairs for size, full in each)


def _mixes_layouts(scene: Scene) -> bool:
    """Whether the kernel is given tensors in different dim orders.

    A convolution counts only if a dimension of size 1 hides the layout of its result.
    """
    is_hidden = any(1 in each.shape[1:] for each in scene.results) and not scene.has_odd_layout
    return scene.has_mixed_layouts and (short_name(scene.kernel) != "convolution" or is_hidden)


def _has_argument_not_taken(scene: Scene) -> bool:
    kernel = short_name(scene.kernel)
    if kernel in ("gather", "scatter"):
        may_be_negative = short_name_of(scene.node) == "take_along_dim"
        return may_be_negative or scene.operands[1].dtype != "int64"
    if kernel == "log_softmax":
        return scene.results[0].dtype == "float64"
    # These are a bool as arange's start, an FFT that is not one-sided, and a non-blocking copy.
    return any(each is (kernel != "fft_r2c") for each in scene.arguments) or (
        kernel == "arange" and any(each is False for each in scene.arguments)
    )


def _follows_shared_layer(norm: Node) -> bool:
    layer = norm.all_input_nodes[0]
    return any(len(each.users) > 1 for each in (layer, *layer.all_input_nodes[1:]))


def _has_other_channels(norm: Node) -> bool:
    """Whether the norm's channels differ from the dimension of the weights that the fold scales."""
    layer = norm.all_input_nodes[0]
    is_grouped = "transpose" in short_name_of(layer) and "groups" in given_to(layer)
    return is_grouped or any(len(shape_of(norm)) != len(shape_of(x)) for x in layer.args[1:2])


def _writes_through_view(node: Node) -> bool:
    return writes_its_argument(node.target) and returns_a_view(node.all_input_nodes[0].target)


BUGS = (
    KnownBug(
        "mixed-dim-orders",
        "the exporter gives a channels-last tensor and a contiguous one to a kernel that wants "
        "one dim order.",
        "refused",
        "aten::.*",
        "tensor_util",
        _mixes_layouts,
    ),
    KnownBug(
        "odd-dim-order",
        "the exporter gives a tensor a dim order that is neither contiguous nor channels-last, as "
        "it does for a size of one, and the kernel or a later pass takes no other.",
        "refused|compiler error",
        place="tensor_util|copy_ops_util|NeutronBackend|dim_order_utils.py:get_memory_format",
        strikes=lambda scene: scene.has_odd_layout if scene.kernel else 1 in shape_of(scene.node),
    ),
    KnownBug(
        "portable-refuses-channels-last",
        "this kernel takes only contiguous tensors, and the exporter gives it a channels-last one.",
        "refused",
        "native_batch_norm_legit_no_training|full_like",
        strikes=lambda scene: scene.has_other_layout,
    ),
    KnownBug(
        "portable-ignores-dim-order",
        "this kernel reads a channels-last tensor as if it were contiguous.",
        WRONG_VALUES,
        "aten::(constant_pad_nd|cat|copy|native_layer_norm|nonzero|flip|_log_softmax|unsqueeze_copy)",
        strikes=lambda scene: scene.has_other_layout,
    ),
    KnownBug(
        "broadcast-ignores-dim-order",
        "the portable kernels broadcast a channels-last tensor as if it were contiguous.",
        WRONG_VALUES,
        "aten::(?!convolution|native_|cat).*",
        strikes=lambda scene: scene.has_other_layout and _broadcasts(scene),
    ),
    KnownBug(
        "view-of-channels-last",
        "a view or flatten of the channels-last tensor is made without moving its elements.",
        "mismatch",
        place="to_executorch",
        strikes=lambda scene: not all(each.is_contiguous for each in scene.viewed),
    ),
    KnownBug(
        "quantize-infinity",
        "quantize_per_tensor does not saturate an infinity.",
        "mismatch",
        "quantized_decomposed::quantize_per_tensor",
        strikes=lambda scene: (abs(scene.values_read[0]) == math.inf).any(),
    ),
    KnownBug(
        "variance-cancels",
        "this kernel takes the variance as a difference of two large sums in float32, and loses "
        "digits where the values lie close together.",
        "mismatch",
        "aten::native_(layer|group)_norm",
        strikes=_has_flat_group,
    ),
    KnownBug(
        "sums-in-half-precision",
        "this kernel keeps its running sum in float16 or bfloat16, where PyTorch's is in float32.",
        "mismatch",
        "aten::(convolution|addmm|mm|bmm|avg_pool2d)",
        strikes=lambda scene: scene.results[0].dtype in ("float16", "bfloat16"),
    ),
    KnownBug(
        "negative-pad",
        "a negative pad is lowered. The portable kernel and LiteRT refuse it, "
        "and Cortex-M's pads wrongly.",
        f"refused|crash|bad memory access|{WRONG_VALUES}",
        "constant_pad_nd|pad",
        strikes=lambda scene: min((scene.arguments or scene.node.args)[1]) < 0,
    ),
    KnownBug(
        "batch-norm-with-second-reader",
        "torchao folds a batch norm into the layer before it, though something else reads that "
        "layer or its weights too.",
        "mismatch",
        place=_FOLDS_BATCH_NORM,
        strikes=lambda scene: scene.any_node("batch_norm", _follows_shared_layer),
    ),
    KnownBug(
        "batch-norm-without-affine",
        "torchao cannot fold a batch norm that has no weights into a linear layer.",
        "compiler error",
        place=r"utils.py:fold_bn_weights_into_linear_node \(TypeError",
        strikes=lambda scene: scene.any_node("batch_norm", lambda x: x.args[1] is None),
    ),
    KnownBug(
        "batch-norm-of-other-channels",
        "torchao folds a batch norm into a grouped transposed convolution, or into a layer whose "
        "channels lie in another dimension, as if they matched.",
        "mismatch|compiler error",
        place=f"{_FOLDS_BATCH_NORM}|utils.py:fold_bn_weights|pass_base.py:_fx",
        strikes=lambda scene: scene.any_node("batch_norm", _has_other_channels),
    ),
    KnownBug(
        "write-through-view",
        "quantization copies a view, so that an in-place operator no longer changes its base.",
        "mismatch",
        place="_convert_to_reference_decomposed_fx",
        strikes=lambda scene: any(map(_writes_through_view, scene.nodes)),
    ),
    KnownBug(
        "dimension-of-scalar",
        "this kernel does not take dimension 0 of a tensor that has none, as PyTorch does.",
        "crash|refused",
        "aten::(sum|cumsum|unfold_copy)",
        strikes=lambda scene: scene.operands[0].shape == (),
    ),
    KnownBug(
        "no-elements",
        "for a tensor with no elements, this kernel aborts or leaves its output unwritten.",
        f"crash|{WRONG_VALUES}",
        "aten::(mm|amin)",
        strikes=lambda scene: any(0 in each.shape for each in scene.tensors),
    ),
    KnownBug(
        "argument-not-taken",
        "this kernel refuses an argument or a dtype that PyTorch takes and the exporter lets by.",
        "refused",
        "arange|fft_r2c|to_dim_order|log_softmax|gather|scatter",
        "op_|copy_ops_util|index_util",
        _has_argument_not_taken,
    ),
    KnownBug(
        "masked-select-broadcast",
        "the output of masked_select is planned for its input, though the mask broadcasts it.",
        "refused",
        "aten::masked_select",
        strikes=lambda scene: scene.operands[0].shape != scene.operands[1].shape,
    ),
    KnownBug(
        "narrow-negative-dim",
        "narrow_copy does not count a negative dimension from the end.",
        "crash",
        "aten::narrow_copy",
        strikes=lambda scene: scene.arguments[1] < 0,
    ),
    KnownBug(
        "pool-gradient-not-cleared",
        "the gradient of a max pool is added to an output that nothing has cleared.",
        WRONG_VALUES,
        "aten::max_pool2d_with_indices_backward",
    ),
    KnownBug(
        "convolution-3d",
        "a 3-D convolution is lowered, and has no kernel.",
        "refused",
        "aten::convolution",
        strikes=lambda scene: len(scene.operands[0].shape) > 4,
    ),
)
