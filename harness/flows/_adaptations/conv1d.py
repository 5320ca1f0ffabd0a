"""Runs 1-D convolutions and pools as 2-D ones, on an image of one row.

What follows them stays on that image where it can, so that a network changes its layout once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from harness._graphs import (
    Editor,
    arguments_of,
    is_pointwise,
    shape,
    short_name_of,
)
from harness.flows._adaptations._parts import for_each_axis, reads_indices

aten = torch.ops.aten

_AS_2D = {
    aten.conv1d.default: aten.conv2d.default,
    aten.conv_transpose1d.default: aten.conv_transpose2d.input,
    aten.max_pool1d.default: aten.max_pool2d.default,
    aten.avg_pool1d.default: aten.avg_pool2d.default,
    aten.adaptive_avg_pool1d.default: aten.adaptive_avg_pool2d.default,
}
# What each of these arguments is for the new axis.
_FOR_ONE_ROW = {
    **dict.fromkeys(("kernel_size", "stride", "dilation", "output_size"), 1),
    **dict.fromkeys(("padding", "output_padding"), 0),
}


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("adaptive_max_pool1d"):
        signal = node.all_input_nodes[0]
        (count,) = for_each_axis(arguments_of(node)["output_size"], 1)
        window, rest = divmod(shape(signal)[-1], count)
        if not rest and not reads_indices(node):
            editor.replace(node, [editor.call(aten.max_pool1d.default, signal, [window])])
    images: dict[Node, Node] = {}

    def image_of(signal: Node) -> Node:
        if signal in images or not shape(signal):
            return images.get(signal, signal)
        *batch_and_channels, length = (1, 1, *shape(signal))[-3:]
        return _reshaped(editor, signal, (*batch_and_channels, 1, length))

    for node in editor.nodes():
        image: Node | None = None
        if node.target in _AS_2D:
            image = _window(editor, node, image_of)
        elif not images.keys().isdisjoint(node.all_input_nodes):
            image = _follower(editor, node, image_of)
        if image is None:
            continue
        editor.replace(node, signal := editor.reshape(image, shape(node)))
        if len(shape(node)) == 3:
            images[signal] = image


def _reshaped(editor: Editor, tensor: Node, sizes: Sequence[int]) -> Node:
    if editor.is_constant(tensor):
        return editor.constant(editor.value(tensor).reshape(sizes))
    return editor.reshape(tensor, sizes)


def _window(editor: Editor, node: Any, image_of: Callable[[Node], Node]) -> Node:
    given = arguments_of(node)
    if "kernel_size" in given:
        given["stride"] = given["stride"] or given["kernel_size"]
    for name in given.keys() & _FOR_ONE_ROW:
        given[name] = [_FOR_ONE_ROW[name], *for_each_axis(given[name], 1)]
    if "weight" in given:
        *channels, length = shape(given["weight"])
        given["weight"] = _reshaped(editor, given["weight"], (*channels, 1, length))
    signal, *rest = given.values()
    return editor.call(_AS_2D[node.target], image_of(signal), *rest)


def _follower(editor: Editor, node: Any, image_of: Callable[[Node], Node]) -> Node | None:
    """The same operator on images, if it is one that works on them as it does on signals."""
    name = short_name_of(node)
    if name in ("mean", "amax") and len(shape(node.args[0])) == 3 and not node.kwargs:
        is_over_time = list(arguments_of(node).get("dim") or ()) in ([2], [-1])
        return (
            editor.call(node.target, image_of(node.args[0]), [2, 3], True) if is_over_time else None
        )
    if len(shape(node)) != 3:
        return None
    if name == "batch_norm":
        return editor.call(node.target, image_of(node.args[0]), *node.args[1:])
    if name == "pad" and arguments_of(node)["mode"] == "constant" and len(node.args[1]) == 2:
        return editor.call(node.target, image_of(node.args[0]), *node.args[1:])
    if is_pointwise(node.target) and name != "clone":
        args, kwargs = map_arg((node.args, node.kwargs), image_of)
        return editor.call(node.target, *args, **kwargs)
    return None
