"""The known bugs of ExecuTorch's NXP backend."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from harness._graphs import short_name_of, writes_its_argument
from harness.flows._known_bug import KnownBug, Scene, shape_of

if TYPE_CHECKING:
    from torch.fx import Node

_BREAKS_TFLITE_RULE = "quantization_verification.py"
_KEEPS_SCALE = "slice|pool|flatten|view|reshape|permute|transpose|squeeze|pad|amax|amin|upsample"
_PERMUTES = ("permute", "transpose")


def _is_beside_permuted_image(scene: Scene) -> bool:
    """Whether the node is next to a permute of a tensor that the converter takes for an image.

    It does so only in a model with a convolution, a pool or an upsample.
    """
    has_window = any(re.search("conv|pool|upsample", short_name_of(each)) for each in scene.nodes)
    inputs = scene.node.all_input_nodes
    beside = [*inputs, *(reader for each in inputs for reader in each.users)]
    is_beside = any(short_name_of(x) in _PERMUTES and len(shape_of(x)) > 2 for x in beside)
    return has_window and is_beside and not scene.kernel


def _lacks_pattern(scene: Scene) -> bool:
    def is_at_fault(node: Node) -> bool:
        is_shuffle = short_name_of(node) == "pixel_shuffle"
        return (is_shuffle or writes_its_argument(node.target)) and scene.node in (node, None)

    return not scene.kernel and scene.any_node("add sub mul clamp pixel_shuffle", is_at_fault)


BUGS = (
    KnownBug(
        "clipped-before-sigmoid",
        "an NXP pass parts a convolution from its sigmoid or tanh, and quantizes its result to the "
        "activation's range, which clips it. NXP's compiler may hide that by fusing them.",
        "mismatch",
        place="MoveTrailingAuxiliaryOperatorIntoSeparateQDQClusterPass",
        strikes=lambda scene: scene.any_node("sigmoid tanh"),
    ),
    KnownBug(
        "fixed-grid-not-shared",
        "an operator that must keep the scale of its input is given one that differs from the "
        "fixed scale of the softmax, sigmoid or tanh before it.",
        "compiler error",
        place=_BREAKS_TFLITE_RULE,
        strikes=lambda scene: scene.any_node(
            "softmax sigmoid tanh",
            lambda x: any(re.search(_KEEPS_SCALE, short_name_of(each)) for each in x.users),
        ),
    ),
    KnownBug(
        "layer-used-twice",
        "the bias of a layer that is called twice keeps one scale for both of its inputs.",
        "compiler error",
        place=_BREAKS_TFLITE_RULE,
        strikes=lambda scene: scene.any_node(
            "conv1d conv2d conv_transpose2d linear", lambda x: len(x.all_input_nodes[1].users) > 1
        ),
    ),
    KnownBug(
        "clone-between-grids",
        "a clone before a mul is dropped, and with it the requantization to the mul's own scale.",
        "mismatch",
        "|mul|clone|contiguous",
        "$",
        lambda scene: scene.any_node(
            "clone contiguous", lambda x: not scene.kernel and "mul" in map(short_name_of, x.users)
        ),
    ),
    KnownBug(
        "delegated-without-pattern",
        "the quantizer has no pattern for in-place arithmetic, an in-place clamp or a pixel "
        "shuffle, yet one beside quantized operators is delegated. The converter refuses it, or "
        "gives integers for floats.",
        "mismatch|compiler error",
        place="node_converter.py:assert_convertible|$",
        strikes=_lacks_pattern,
    ),
    KnownBug(
        "linear-plus-number",
        "the pass that makes a bias of an add after a linear layer takes a number for a tensor.",
        "compiler error",
        place=r"fuse_linear_and_add_pass.py:\w+ \(AttributeError",
    ),
    KnownBug(
        "sigmoid-in-place",
        "the quantizer has no pattern for an in-place sigmoid after a layer, and looks for one.",
        "compiler error",
        place=r"patterns.py:get_anchors \(KeyError",
        strikes=lambda scene: scene.any_node("sigmoid", lambda x: writes_its_argument(x.target)),
    ),
    KnownBug(
        "pool-1d-without-batch",
        "a 1-D pool without a batch dimension becomes a TFLite pool of three dimensions.",
        "mismatch|compiler error",
        "(max|avg)_pool1d",
        strikes=lambda scene: len(shape_of(scene.node)) == 2,
    ),
    KnownBug(
        "groups-with-same-padding",
        "a grouped convolution is not split into its groups if its padding is 'same'.",
        "compiler error",
        "conv2d",
        "convolution_converter.py:_convert_2d_conv",
        lambda scene: "same" in scene.node.args,
    ),
    KnownBug(
        "permute-overwrites-format",
        "the converter of a permute marks the image before or after it as channels-first, so "
        "that what else reads that image takes its dimensions in the wrong order.",
        "mismatch|compiler error",
        place="reduce_utils.py:get_dim_and_handle_io_formats|$",
        strikes=_is_beside_permuted_image,
    ),
    KnownBug(
        "fused-pool-with-second-reader",
        "the converter fuses an activation into a pool, and drops the pool's own result.",
        "mismatch",
        operator="",
        place="$",
        strikes=lambda scene: scene.any_node(
            "relu relu6 hardtanh",
            lambda x: "pool" in short_name_of(x.args[0]) and len(x.all_input_nodes[0].users) > 1,
        ),
    ),
)
