"""Looks an embedding up by index. NXP's flow would quantize its integer input, and fail."""

from __future__ import annotations

import torch

from harness._graphs import Editor

aten = torch.ops.aten


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("embedding"):
        table, indices = node.args[:2]
        editor.replace(node, editor.call(aten.index.Tensor, table, [indices]))
