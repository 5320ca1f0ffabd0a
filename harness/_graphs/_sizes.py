"""The dynamic sizes of a graph's tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch.fx import Node


def size_ranges(node: Node) -> dict[int, tuple[int, int]]:
    """By axis, the least and the greatest size of its result, where that varies within bounds."""
    ranges = {}
    for axis, size in enumerate(node.meta["val"].shape):
        if not isinstance(size, int):
            bounds = size.node.shape_env.bound_sympy(size.node.expr)
            if bounds.lower.is_Integer and bounds.upper.is_Integer and bounds.lower < bounds.upper:
                ranges[axis] = int(bounds.lower), int(bounds.upper)
    return ranges
