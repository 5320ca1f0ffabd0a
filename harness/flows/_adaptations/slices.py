"""Writes a chunk, an unbind or an index as slices, which are what the NPU has."""

from __future__ import annotations

from itertools import accumulate, pairwise

import torch

from harness._graphs import Editor, arguments_of, shape
from harness.flows._adaptations._parts import part

aten = torch.ops.aten


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("chunk", "unbind", "select"):
        whole, given = node.all_input_nodes[0], arguments_of(node)
        if editor.is_constant(whole) or editor.is_written(whole):
            continue
        dim = given["dim"] % len(shape(whole))
        if "index" in given:
            index = given["index"] % shape(whole)[dim]
            one = part(editor, whole, dim, index, index + 1)
            editor.replace(node, editor.reshape(one, shape(node)))
            continue
        shapes = [each.shape for each in node.meta["val"]]
        lengths = (each[dim] if "chunks" in given else 1 for each in shapes)
        spans = pairwise(accumulate(lengths, initial=0))
        parts = [part(editor, whole, dim, *span) for span in spans]
        editor.replace(node, list(map(editor.reshape, parts, shapes)))
