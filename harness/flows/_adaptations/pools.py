"""Writes means, maxima and adaptive pools of an image as the two pools that have a kernel."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.fx import Node

from harness._graphs import (
    Editor,
    arguments_of,
    shape,
    short_name_of,
)
from harness.flows._adaptations._parts import for_each_axis, is_float_norm, reads_indices

aten = torch.ops.aten

_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid")


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("mean", "amax", "adaptive_avg_pool2d", "adaptive_max_pool2d"):
        image, is_mean = (
            node.all_input_nodes[0],
            short_name_of(node) in ("mean", "adaptive_avg_pool2d"),
        )
        if len(shape(image)) != 4 or image.meta["val"].dtype != torch.float32:
            continue
        if short_name_of(node) == "mean" and is_float_norm(image):
            continue
        kernel = _kernel(node, shape(image)[2:])
        # The backend itself makes a pool of a mean over the whole image.
        if kernel is None or (is_mean and kernel == list(shape(image)[2:])):
            continue
        if is_mean:
            pooled = editor.call(
                aten.avg_pool2d.default, image, kernel, kernel, [0, 0], False, False
            )
        else:
            pooled = editor.call(aten.max_pool2d.default, image, kernel, kernel)
        has_indices = short_name_of(node) == "adaptive_max_pool2d"
        editor.replace(node, [pooled] if has_indices else editor.reshape(pooled, shape(node)))
    for node in editor.nodes("max_pool2d"):
        if arguments_of(node)["ceil_mode"] and len(shape(node)) == 4:
            _without_ceil_mode(editor, node)


def _kernel(node: Node, pixels: Sequence[int]) -> list[int] | None:
    """The window that tiles the image as this operator does, if there is one."""
    given = arguments_of(node)
    if "output_size" in given:
        sizes = list(zip(pixels, for_each_axis(given["output_size"], 2), strict=True))
        is_even = not any(size % count for size, count in sizes)
        if not is_even or reads_indices(node):
            return None
        return [size // count for size, count in sizes]
    dims = {dim % 4 for dim in given.get("dim") or ()}
    if not dims or not dims <= {2, 3} or given.get("dtype"):
        return None
    return [size if dim in dims else 1 for dim, size in enumerate(pixels, 2)]


def _without_ceil_mode(editor: Editor, node: Node) -> None:
    """The windows that overhang get zeros, which change no maximum of numbers that are positive."""
    given, image = arguments_of(node), node.all_input_nodes[0]
    given["stride"] = given["stride"] or given["kernel_size"]
    axes = (for_each_axis(given[key], 2) for key in ("kernel_size", "stride", "padding"))
    overhangs = [
        max(0, (count - 1) * stride + kernel - size - 2 * padding)
        for size, count, kernel, stride, padding in zip(
            shape(image)[2:], shape(node)[2:], *axes, strict=True
        )
    ]
    if set(given["dilation"]) != {1} or (any(overhangs) and not _is_never_negative(image)):
        return
    if any(overhangs):
        image = editor.call(aten.pad.default, image, [0, overhangs[1], 0, overhangs[0]])
    editor.replace(node, editor.again(node, self=image, ceil_mode=False))


def _is_never_negative(node: Node) -> bool:
    if short_name_of(node) in ("cat", "max_pool2d"):
        return all(map(_is_never_negative, node.all_input_nodes))
    return short_name_of(node) in _NEVER_NEGATIVE
