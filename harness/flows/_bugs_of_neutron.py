"""The known bugs of ExecuTorch's NXP backend."""

from __future__ import annotations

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
)
