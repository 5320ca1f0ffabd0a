"""Gives an in-place operator a result of its own. Quantizers have no pattern for many of them."""

from __future__ import annotations

from operator import getitem

import torch
from torch.fx import Node

from harness._graphs import (
    Editor,
    is_pointwise,
    returns_a_view,
    short_name_of,
    writes_its_argument,
)

aten = torch.ops.aten


def rewrite(editor: Editor) -> None:
    for node in list(editor.graph.nodes):
        if writes_its_argument(node.target) and _is_seen_by_no_other(node):
            if short_name_of(node.args[0]) == "max_pool2d":
                continue  # Fused with the pool, it would meet the known bug pool-after-float.
            name, overload = str(node.target).split(".")[1:]
            plain = getattr(getattr(aten, name.removesuffix("_"), None), overload, None)
            dtypes = {each.meta["val"].dtype for each in node.all_input_nodes}
            if plain and is_pointwise(plain) and len(dtypes) == 1:
                node.target, editor.has_changed = plain, True


def _is_seen_by_no_other(write: Node) -> bool:
    """Whether the tensor is a fresh result, with no view, that nothing reads after the write."""
    tensor = write.all_input_nodes[0]
    if tensor.op != "call_function" or tensor.target is getitem or _may_alias(tensor):
        return False
    others = (user for user in tensor.users if user is not write)
    return all(user < write and not _may_alias(user) for user in others)


def _may_alias(node: Node) -> bool:
    return returns_a_view(node.target) or "dropout" in short_name_of(node)
