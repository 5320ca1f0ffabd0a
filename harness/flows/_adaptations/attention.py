"""Writes attention as two matrix products and a softmax, which a quantizer knows."""

from __future__ import annotations

import math

import torch

from harness._graphs import (
    Editor,
    arguments_of,
    shape,
)

aten = torch.ops.aten


def rewrite(editor: Editor) -> None:
    for node in editor.nodes("scaled_dot_product_attention"):
        given = arguments_of(node)
        tensors = given["query"], given["key"], given["value"]
        is_masked = given["attn_mask"] is not None or given["is_causal"]
        # A mask holds minus infinity, for which no integer stands.
        if is_masked or given["dropout_p"] or len({shape(each)[:-2] for each in tensors}) > 1:
            continue
        batch = math.prod(shape(node)[:-2])
        query, key, value = (editor.reshape(x, (batch, *shape(x)[-2:])) for x in tensors)
        scale = shape(query)[-1] ** -0.5 if given["scale"] is None else given["scale"]
        query = editor.call(aten.mul.Tensor, query, scale)
        key = editor.call(aten.permute.default, key, [0, 2, 1])
        weights = editor.call(aten.softmax.int, editor.call(aten.bmm.default, query, key), -1)
        result = editor.call(aten.bmm.default, weights, value)
        editor.replace(node, editor.reshape(result, shape(node)))
