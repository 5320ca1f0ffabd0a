"""Puts a reshape between a max pool and its several readers.

NXP's converter would give the pool's result to only one of them.
"""

from __future__ import annotations

import torch

from harness._graphs import Editor, shape


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("max_pool2d"):
        if len(readers := list(node.users)) > 1:
            editor.visit(node.next)
            same = editor.call(torch.ops.aten.reshape.default, node, list(shape(node)))
            for reader in readers:
                reader.replace_input_with(node, same)
