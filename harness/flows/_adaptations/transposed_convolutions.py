"""Runs a transposed convolution as a plain one, whose channels are then spread over the pixels.

CMSIS-NN's own kernel is wrong for many paddings, and takes no groups and no output padding.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional

from harness._graphs import (
    Editor,
    arguments_of,
    shape,
    short_name_of,
)
from harness.flows._adaptations._parts import for_each_axis, padded, part, permuted, scale_and_shift

aten = torch.ops.aten
# For more input channels than these, CMSIS-NN uses another kernel.
_MOST_CHANNELS = 16


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("conv_transpose2d"):
        given = arguments_of(node)
        strides, paddings = (for_each_axis(given[key], 2) for key in ("stride", "padding"))
        are_constants = all(map(editor.is_constant, node.all_input_nodes[1:]))
        if set(given["dilation"]) != {1} or not are_constants or len(shape(node)) != 4:
            continue
        sizes = shape(given["input"])[2:], shape(node)[2:], shape(given["weight"])[2:]
        axes = [_Axis(*each) for each in zip(*sizes, strides, paddings, strict=True)]
        if not _kernel_is_right(given, axes) and all(axis.ends[0] >= 0 for axis in axes):
            _replace(editor, node, axes)


def _kernel_is_right(given: dict[str, Any], axes: list[_Axis]) -> bool:
    """Whether the backend gives the layer to CMSIS-NN, and that computes it rightly."""
    if given["groups"] > 1 or any(given["output_padding"]):
        return False
    if shape(given["weight"])[0] > _MOST_CHANNELS and all(axis.stride <= 2 for axis in axes):
        return all(axis.padding < axis.kernel for axis in axes)
    rows = axes[0]
    return rows.padding % rows.stride == 0 and rows.padding <= rows.kernel - rows.stride


@dataclass(frozen=True)
class _Axis:
    """Output `stride * m + phase` is a plain convolution at `m`, with each phase's own weights."""

    length: int
    output: int
    kernel: int
    stride: int
    padding: int

    @property
    def taps(self) -> torch.Tensor:
        """For each phase and place in the new kernel, an index into the old. -1 stands for zero."""
        first = (self.kernel - 1 - self.padding) // self.stride
        last = -((self.stride - 1 + self.padding) // self.stride)
        offsets = torch.arange(first, last - 1, -1) * self.stride + self.padding
        taps = torch.arange(self.stride)[:, None] + offsets
        return taps.where((taps >= 0) & (taps < self.kernel), -1)

    @property
    def ends(self) -> tuple[int, int]:
        """The zeros that the input needs before and after it."""
        before = (self.kernel - 1 - self.padding) // self.stride
        needed = math.ceil(self.output / self.stride) + self.taps.shape[1] - 1
        return before, max(0, needed - self.length - before)


def _replace(editor: Editor, node: Node, axes: list[_Axis]) -> None:
    given, (rows, columns) = arguments_of(node), axes
    batch, channels = shape(node)[:2]
    weight, bias = editor.value(given["weight"]), editor.value(given["bias"])
    weight = weight.unflatten(0, (given["groups"], -1)).transpose(1, 2).flatten(0, 1)
    bias = weight.new_zeros(channels) if bias is None else bias
    # A batch norm and a ReLU are taken along, since they are fused only into a convolution.
    if (norm := _only_reader(editor, node, "batch_norm")) and (
        both := scale_and_shift(editor, norm)
    ):
        weight, bias, node = weight * both[0].view(-1, 1, 1, 1), bias * both[0] + both[1], norm
    weight = functional.pad(weight, (0, 1, 0, 1))[:, :, rows.taps][..., columns.taps]
    weight = weight.permute(0, 2, 4, 1, 3, 5).flatten(0, 2).contiguous()
    held = map(editor.constant, (weight, bias.repeat_interleave(rows.stride * columns.stride)))
    image, padding = padded(editor, given["input"], [rows.ends, columns.ends])
    image = editor.call(aten.conv2d.default, image, *held, [1, 1], padding, [1, 1], given["groups"])
    if clamp := _only_reader(editor, node, "relu", "relu6", "hardtanh"):
        image, node = editor.again(clamp, self=image), clamp
    height, width = shape(image)[2:]
    sizes = batch, channels, rows.stride, columns.stride, height, width
    image = permuted(editor, image, sizes, (0, 1, 4, 2, 5, 3))
    image = editor.reshape(image, (batch, channels, height * rows.stride, width * columns.stride))
    for dim, axis in enumerate(axes, 2):
        image = part(editor, image, dim, 0, axis.output)
    editor.replace(node, image)


def _only_reader(editor: Editor, node: Node, *names: str) -> Node | None:
    reader, *others = node.users
    is_wanted = short_name_of(reader) in names and editor.is_replaceable(reader)
    return reader if is_wanted and not others else None
