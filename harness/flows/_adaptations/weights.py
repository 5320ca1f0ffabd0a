"""Gives each layer constants of its own, and makes a linear layer of a product with a constant.

Quantizers take only a plain parameter for a weight, and give a shared bias a single scale.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from harness._graphs import (
    Editor,
    shape,
)

aten = torch.ops.aten

_LAYERS = ("linear", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("matmul", "mm"):
        left, right = node.args
        if editor.is_constant(right) and len(shape(right)) == 2 and _is_batch(editor, left):
            weight = editor.constant(editor.value(right).T.contiguous())
            editor.replace(node, editor.call(aten.linear.default, left, weight))
    for node in editor.nodes(*_LAYERS):
        for position, held in enumerate(node.args[1:3], 1):
            if isinstance(held, Node) and editor.is_constant(held):
                is_shared_bias = position == 2 and len(held.users) > 1
                if held.op != "get_attr" or is_shared_bias:
                    node.update_arg(position, editor.constant(editor.value(held).contiguous()))


def _is_batch(editor: Editor, rows: Any) -> bool:
    is_float = rows.meta["val"].dtype == torch.float32
    return is_float and len(shape(rows)) > 1 and not editor.is_constant(rows)
