"""The known bugs of ExecuTorch's NXP backend."""

from __future__ import annotations

from harness._graphs import short_name_of, writes_its_argument
from harness.flows._known_bug import KnownBug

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
)
