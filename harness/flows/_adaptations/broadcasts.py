"""Expands the smaller operand of a sum or a product, which would otherwise stay in float.

The Cortex-M kernels broadcast only a value for each channel of an image.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch.fx import Node

from harness._graphs import (
    Editor,
    shape,
)
from harness.flows._adaptations._parts import is_float_norm

aten = torch.ops.aten

_MOST_CONSTANT_ELEMENTS = 1 << 14
# A constant beyond this is a mask, beside which all else would round to zero.
_LARGEST_CONSTANT = 1e3


def rewrite(editor: Editor) -> None:
    for node in editor.nodes():
        operands, full = node.all_input_nodes, shape(node)
        if node.target not in (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor) or node.kwargs:
            continue
        smaller = [each for each in operands if shape(each) != full]
        are_floats = all(getattr(x.meta["val"], "dtype", None) == torch.float32 for x in operands)
        if len(operands) != 2 or len(smaller) != 1 or not are_floats or editor.is_constant(node):
            continue
        if any(map(is_float_norm, operands)):
            continue
        if expanded := _expanded(editor, smaller[0], full):
            node.replace_input_with(smaller[0], expanded)


def _expanded(editor: Editor, operand: Node, full: Sequence[int]) -> Node | None:
    sizes = (*[1] * (len(full) - len(shape(operand))), *shape(operand))
    is_for_channels = len(full) == 4 and sizes == (1, full[1], 1, 1)
    wanted = sizes if is_for_channels else tuple(full)
    if wanted == shape(operand) or len(full) > 4:
        return None
    if not editor.is_constant(operand):
        same_rank = editor.reshape(operand, sizes)
        repeats = [size // own for size, own in zip(wanted, sizes, strict=True)]
        return (
            same_rank if wanted == sizes else editor.call(aten.repeat.default, same_rank, repeats)
        )
    value = editor.value(operand)
    # One number is cheaper in a table.
    is_small = value.numel() > 1 and math.prod(wanted) <= _MOST_CONSTANT_ELEMENTS
    if not (is_small and value.abs().max() <= _LARGEST_CONSTANT):
        return None
    return editor.constant(value.expand(wanted).contiguous())
