"""Writes a shuffle, or a permutation of over four dimensions, in steps of at most four."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from harness._graphs import (
    Editor,
    shape,
    short_name_of,
)
from harness.flows._adaptations._parts import permuted


def rewrite(editor: Editor) -> None:
    shuffles = "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"
    for node in editor.nodes("permute", "transpose", *shuffles):
        sizes, order = _as_permutation(node)
        source = node.all_input_nodes[0]
        if len(sizes) > 4 and 0 not in sizes and not editor.is_written(source):
            editor.replace(
                node, editor.reshape(permuted(editor, source, sizes, order), shape(node))
            )


def _as_permutation(node: Any) -> tuple[Sequence[int], Sequence[int]]:
    """The sizes that the operator takes its input to have, and the order that it puts them in."""
    name, sizes, rank = short_name_of(node), shape(node.args[0]), max(1, len(shape(node)))
    if name == "permute":
        return sizes, [dim % rank for dim in node.args[1]]
    if name == "transpose":
        order, (one, other) = list(range(rank)), node.args[1:]
        order[one], order[other] = order[other], order[one]
        return sizes, order
    factor = node.args[1]
    if name == "channel_shuffle":
        return (sizes[0], factor, sizes[1] // factor, math.prod(sizes[2:]), 1), (0, 2, 1, 3, 4)
    planes, (height, width) = math.prod(sizes[:-2]), sizes[-2:]
    if name == "pixel_shuffle":
        return (planes // factor**2, factor, factor, height, width), (0, 3, 1, 4, 2)
    return (planes, height // factor, factor, width // factor, factor), (0, 2, 4, 1, 3)
