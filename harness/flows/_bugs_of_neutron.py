"""The known bugs of ExecuTorch's NXP backend."""

from __future__ import annotations

from harness._graphs import short_name_of, writes_its_argument
from harness.flows._known_bug import KnownBug, shape_of

BUGS = (
    KnownBug(
        "clipped-before-sigmoid",
        "an NXP pass parts a convolution from its sigmoid or tanh, and puts the activation's grid "
        "between them, which clips the convolution. NXP's compiler may hide that by fusing them.",
        "mismatch",
        place="MoveTrailingAuxiliaryOperatorIntoSeparateQDQClusterPass",
        strikes=lambda scene: scene.any_node("sigmoid tanh"),
    ),
    KnownBug(
        "slice-after-softmax",
        "a slice is given another grid than the softmax before it, which TFLite does not allow.",
        "compiler error",
        "slice",
        "logger.py:e",
        lambda scene: short_name_of(scene.node.args[0]) == "softmax",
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
        "mismatch",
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
        "mean-in-other-format",
        "the converter finds its own layouts at odds for a mean whose input a window reads too.",
        "compiler error",
        "mean",
        "reduce_utils.py:get_dim_and_handle_io_formats",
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
