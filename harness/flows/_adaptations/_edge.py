"""What the adaptations of the Cortex-M backend's edge program share."""

from __future__ import annotations

from typing import Any

import torch
from executorch.exir.dialects._ops import ops
from torch.fx import Node

from harness._graphs import (
    origin_meta,
)
from harness.flows._layout import mark_as_pin


def call_before(place: Node, operator: Any, args: tuple[Any, ...], **kwargs: Any) -> Node:
    """Adds a call that has the shape of its first argument, and the origin of `place`."""
    with place.graph.inserting_before(place):
        node = place.graph.call_function(operator, args, kwargs)
    node.meta = {**origin_meta(place), "val": args[0].meta["val"]}
    return node


def as_int8(integers: Node, place: Node) -> Node:
    """A cast that is removed after lowering.

    Between two of the backend's passes, PyTorch takes the int8 result of a linear layer for int32
    and that of a softmax for a float. What needs to see int8 then fails.
    """
    cast = ops.edge.dim_order_ops._to_dim_order_copy.default
    mark_as_pin(node := call_before(place, cast, (integers,), dtype=torch.int8))
    return node
