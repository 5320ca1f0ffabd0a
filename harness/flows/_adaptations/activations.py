"""Parts a layer from its sigmoid or tanh, and writes a SiLU as a sigmoid and a product.

NXP's quantizer gives such a layer no scale of its own, and a later pass then clips its result to
the range of the activation. It has no pattern for a SiLU.
"""

from __future__ import annotations

import torch

from harness._graphs import Editor, shape, short_name_of

aten = torch.ops.aten

# The quantizer sees a layer where a batch norm has been folded into one.
_LAYERS = ("conv1d", "conv2d", "conv_transpose2d", "linear", "addmm", "mm", "batch_norm")


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("silu"):
        x = node.args[0]
        editor.replace(node, editor.call(aten.mul.Tensor, x, editor.call(aten.sigmoid.default, x)))
    for node in editor.nodes("sigmoid", "tanh"):
        layer = node.all_input_nodes[0]
        is_apart = short_name_of(layer) == "linear" and len(shape(layer)) > 2
        if short_name_of(layer) in _LAYERS and len(layer.users) == 1 and not is_apart:
            node.update_arg(0, editor.call(aten.reshape.default, layer, list(shape(layer))))
