"""The known bugs of ExecuTorch's exporter and portable kernels, which any flow can meet."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from harness.flows._known_bug import KnownBug, Scene

WRONG_VALUES = "mismatch|unrepeatable"
_FOLDS_BATCH_NORM = "_fuse_(conv|linear)_bn_"


def _has_flat_group(scene: Scene) -> bool:
    """Whether some values that share a mean lie close together, for their size."""
    groups = scene.values_read[0].astype(float).reshape(np.prod(scene.results[1].shape), -1)
    return bool((groups.var(1) < 0.1 * groups.mean(1) ** 2).any())


def _broadcasts(scene: Scene) -> bool:
    shapes = {each.shape for each in scene.operands}
    with suppress(ValueError):
        return len(shapes) > 1 and np.broadcast_shapes(*shapes) == scene.results[0].shape
    return False


BUGS = (
    KnownBug(
        "mixed-dim-orders",
        "the exporter gives a channels-last tensor and a contiguous one to a kernel that wants "
        "one dim order.",
        "refused",
        "aten::(?!convolution).*",
        "tensor_util",
        lambda scene: scene.has_mixed_layouts,
    ),
    KnownBug(
        "odd-dim-order",
        "the exporter gives a tensor a dim order that is neither contiguous nor channels-last, as "
        "it does for a size of one, and the kernel takes no other.",
        "refused",
        place="tensor_util",
        strikes=lambda scene: scene.has_odd_layout,
    ),
    KnownBug(
        "portable-refuses-channels-last",
        "this kernel takes only contiguous tensors, and the exporter gives it a channels-last one.",
        "refused",
        "native_batch_norm_legit_no_training",
        strikes=lambda scene: scene.has_other_layout,
    ),
    KnownBug(
        "portable-ignores-dim-order",
        "this kernel reads a channels-last tensor as if it were contiguous.",
        WRONG_VALUES,
        "aten::(constant_pad_nd|cat|copy|native_layer_norm|unsqueeze_copy)",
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
        strikes=lambda scene: np.isinf(scene.values_read[0]).any(),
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
        "negative-pad",
        "a negative pad is lowered. The portable kernel refuses it, and Cortex-M's pads wrongly.",
        f"refused|bad memory access|{WRONG_VALUES}",
        "aten::constant_pad_nd|cortex_m::pad",
        strikes=lambda scene: min(scene.arguments[1]) < 0,
    ),
    KnownBug(
        "batch-norm-with-second-reader",
        "torchao folds a batch norm into the layer before it, though something else reads that "
        "layer too.",
        "mismatch",
        place=_FOLDS_BATCH_NORM,
        strikes=lambda scene: scene.any_node(
            "batch_norm", lambda x: len(x.all_input_nodes[0].users) > 1
        ),
    ),
    KnownBug(
        "batch-norm-without-affine",
        "torchao cannot fold a batch norm that has no weights into a linear layer.",
        "compiler error",
        place=r"utils.py:fold_bn_weights_into_linear_node \(TypeError",
        strikes=lambda scene: scene.any_node("batch_norm", lambda x: x.args[1] is None),
    ),
    KnownBug(
        "convolution-3d",
        "a 3-D convolution is lowered, and has no kernel.",
        "refused",
        "aten::convolution",
        strikes=lambda scene: len(scene.operands[0].shape) > 4,
    ),
)
