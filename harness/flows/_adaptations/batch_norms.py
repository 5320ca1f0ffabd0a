"""Runs a batch norm as a depthwise convolution of one pixel, unless it will be folded rightly.

It would stay in float, or torchao would fold it into a layer that it does not fit.
"""

from __future__ import annotations

import torch
from torch.fx import Node

from harness._graphs import (
    Editor,
    arguments_of,
    shape,
    short_name_of,
)
from harness.flows._adaptations._parts import LAYERS, scale_and_shift

aten = torch.ops.aten

# After these the tensor is contiguous, and a change of layout would cost more than the norm.
_REARRANGE = ("reshape", "view", "permute", "transpose", "unsqueeze")


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("batch_norm"):
        source = node.all_input_nodes[0]
        if short_name_of(source) in LAYERS:
            is_wanted = not _is_folded_rightly(node, source)
        else:
            is_wanted = len(shape(node)) == 4 and short_name_of(source) not in _REARRANGE
        if is_wanted and len(shape(node)) <= 4 and (both := scale_and_shift(editor, node)):
            batch, channels, *pixels = shape(node)
            image = editor.reshape(source, (batch, channels, *(1, 1, *pixels)[-2:]))
            held = map(editor.constant, (both[0].view(-1, 1, 1, 1), both[1]))
            image = editor.call(aten.conv2d.default, image, *held, [1, 1], [0, 0], [1, 1], channels)
            editor.replace(node, editor.reshape(image, shape(node)))


def _is_folded_rightly(norm: Node, layer: Node) -> bool:
    given, is_linear = arguments_of(layer), short_name_of(layer) == "linear"
    is_alone = all(len(each.users) == 1 for each in (layer, *layer.all_input_nodes[1:]))
    is_grouped = "transpose" in short_name_of(layer) and given["groups"] > 1
    has_same_channels = len(shape(norm)) == len(shape(given["weight"])) and not is_grouped
    return is_alone and has_same_channels and not (is_linear and norm.args[1] is None)
