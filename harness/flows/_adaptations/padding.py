"""Writes out a convolution's padding="same" or "valid", which no quantizer knows.

A causal convolution that pads both ends and cuts its tail off pads only its start instead.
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
from harness.flows._adaptations._parts import for_each_axis, padded

aten = torch.ops.aten

_PLAIN = {"conv1d": aten.conv1d.default, "conv2d": aten.conv2d.default}


def rewrite(editor: Editor) -> None:
    for node in editor.nodes(*_PLAIN):
        given = arguments_of(node)
        if isinstance(given["padding"], str):
            kernel = shape(given["weight"])[2:]
            dilation = for_each_axis(given["dilation"], len(kernel))
            is_same = given["padding"] == "same"
            totals = [
                step * (size - 1) if is_same else 0
                for size, step in zip(kernel, dilation, strict=True)
            ]
            ends = [(total // 2, total - total // 2) for total in totals]
            editor.replace(node, _convolved(editor, node, ends))
    for node in editor.nodes("slice"):
        if ends := _ends_without_tail(node):
            editor.replace(node, _convolved(editor, node.all_input_nodes[0], ends))


def _ends_without_tail(cut: Node) -> list[tuple[int, int]]:
    """The padding with which a convolution gives what this slice of it does, if there is one."""
    layer, part = cut.all_input_nodes[0], arguments_of(cut)
    if layer.target is not aten.conv1d.default or len(layer.users) > 1:
        return []
    given, tail = arguments_of(layer), shape(layer)[-1] - shape(cut)[-1]
    (padding,), (stride,) = given["padding"], given["stride"]
    is_tail = not part["start"] and part["step"] == stride == 1 and 0 < tail <= padding
    return [(padding, padding - tail)] if is_tail else []


def _convolved(editor: Editor, layer: Node, ends: list[tuple[int, int]]) -> Node:
    editor.visit(layer)
    given = arguments_of(layer)
    image, padding = padded(editor, given["input"], ends)
    stride, dilation = (for_each_axis(given[key], len(ends)) for key in ("stride", "dilation"))
    held = given["weight"], given["bias"]
    plain = _PLAIN[short_name_of(layer)]
    return editor.call(plain, image, *held, stride, padding, dilation, given["groups"])
