"""What several adaptations build their graphs from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import getitem
from typing import Any

import torch
from torch.fx import Node

from harness._graphs import (
    Editor,
    arguments_of,
    shape,
    short_name_of,
)

aten = torch.ops.aten

LAYERS = ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "linear")
"""The operators into which a batch norm is folded."""


def annotation_of(node: Node) -> Any:
    """What the quantizer has noted for a node, or an empty note."""
    from torchao.quantization.pt2e.quantizer import QuantizationAnnotation

    return node.meta.get("quantization_annotation", QuantizationAnnotation())


def for_each_axis(value: int | Sequence[int], axes: int) -> list[int]:
    """A stride or a padding may be one number for all axes."""
    values = [value] if isinstance(value, int) else list(value)
    return values * axes if len(values) == 1 else values


def reads_indices(pool: Node) -> bool:
    """Whether the model uses the second result of a max pool."""
    return any(each.target is getitem and each.args[1] == 1 and each.users for each in pool.users)


def is_float_norm(node: Node) -> bool:
    """Whether it is a norm that stays in float. Its readers are faster if they do so too."""
    if (name := short_name_of(node)) in ("reshape", "view"):
        return is_float_norm(node.all_input_nodes[0])
    if name == "batch_norm":
        return short_name_of(node.args[0]) not in LAYERS
    return name in ("layer_norm", "group_norm", "instance_norm")


def padded(editor: Editor, image: Node, ends: Sequence[tuple[int, int]]) -> tuple[Node, list[int]]:
    """Returns an image and a convolution's own padding, which together pad each axis by `ends`."""
    if all(start == end for start, end in ends):
        return image, [start for start, _ in ends]
    amounts = [amount for both in reversed(ends) for amount in both]
    return editor.call(aten.pad.default, image, amounts), [0] * len(ends)


def part(editor: Editor, tensor: Node, dim: int, start: int, stop: int) -> Node:
    if (start, stop) == (0, shape(tensor)[dim]):
        return tensor
    return editor.call(aten.slice.Tensor, tensor, dim, start, stop)


def permuted(editor: Editor, tensor: Node, sizes: Sequence[int], order: Sequence[int]) -> Node:
    """Takes the tensor to have these sizes, and permutes it in steps of at most four dimensions.

    The result has the right elements in the right order, and the caller reshapes it.
    """
    kept = [dim for dim in range(len(sizes)) if sizes[dim] != 1]
    runs: list[list[int]] = []  # Dimensions that stay neighbours move as one.
    for dim in (each for each in order if each in kept):
        if runs and kept.index(dim) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(dim)
        else:
            runs.append([dim])
    sizes = [math.prod(sizes[dim] for dim in run) for run in sorted(runs)]
    order = [sorted(runs).index(run) for run in runs]
    if len(order) <= 1:
        return tensor
    if len(order) <= 4:
        return editor.call(aten.permute.default, editor.reshape(tensor, sizes), order)
    place = next(place for place, dim in enumerate(order) if dim != place)
    first = list(range(len(order)))
    first.insert(place, first.pop(order[place]))
    moved = permuted(editor, tensor, sizes, first)
    return permuted(editor, moved, [sizes[dim] for dim in first], list(map(first.index, order)))


def scale_and_shift(editor: Editor, norm: Node) -> tuple[torch.Tensor, torch.Tensor] | None:
    """What a batch norm multiplies each channel by and then adds, if those are constants."""
    given = arguments_of(norm)
    if given["training"] or not all(map(editor.is_constant, norm.all_input_nodes[1:])):
        return None
    weight, bias, mean, variance = map(editor.value, norm.args[1:5])
    scale = (variance.double() + given["eps"]).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return scale.to(mean.dtype), shift.to(mean.dtype)
