"""Multiply-accumulates of the operators that are made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from harness._graphs import short_name

Shape = tuple[int, ...]


def count_macs(name: str, inputs: Sequence[Shape], output: Shape, transposed: bool = False) -> int:
    """`inputs` are the shapes of the tensor arguments in schema order. 0 for other operators."""
    kind = short_name(name).removesuffix("_nhwc")
    if len(inputs) < 2 or not inputs[0] + inputs[1] or not all(inputs[1]):
        return 0
    results = math.prod(output)
    if kind == "quantized_transpose_conv2d":
        return math.prod(inputs[0]) * math.prod(inputs[1][:-1])
    if kind in ("convolution", "quantized_conv2d"):
        return (math.prod(inputs[0]) if transposed else results) * math.prod(inputs[1][1:])
    if kind == "quantized_depthwise_conv2d":
        return results * math.prod(inputs[1][:-1])
    if kind in ("mm", "bmm", "linear", "quantized_linear", "quantized_batch_matmul"):
        return results * math.prod(inputs[0][-1:])
    if kind == "addmm":
        return results * math.prod(inputs[1][-1:])
    return 0
