"""The dynamic dimensions of an exported program."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from harness.errors import Unsupported


def user_inputs(exported: ExportedProgram) -> list[Any]:
    nodes, specs = exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs
    pairs = zip(nodes, specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind.name == "USER_INPUT"]


def declared_dimensions(exported: ExportedProgram) -> list[dict[int, Any]]:
    """For each input, what `dynamic_shapes` must say to export it again. Empty if all is static."""
    roots: dict[Any, Any] = {}

    def dimension(size: torch.SymInt) -> Any:
        expression = size.node.expr
        (symbol,) = expression.free_symbols
        least, most = _bounds(exported, symbol)
        root = roots.setdefault(symbol, Dim(f"size_{symbol}", min=least, max=most))
        offset, factor = int(expression.subs(symbol, 0)), int(expression.coeff(symbol))
        scaled = root if factor == 1 else factor * root
        return scaled + offset if offset else scaled

    found = [
        {
            axis: dimension(size)
            for axis, size in enumerate(getattr(value, "shape", ()))
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
        }
        for value in user_inputs(exported)
    ]
    return found if any(found) else []


def shapes_at(exported: ExportedProgram, end: str) -> list[list[int] | None]:
    """The inputs' shapes at one point of their ranges: least, low, middle or high."""

    def size_at(size: int | torch.SymInt) -> int:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        sizes = {}
        for symbol in expression.free_symbols:
            least, high = _bounds(exported, symbol)
            low = max(least, 1)
            points = {"least": least, "low": low, "middle": (low + high) // 2, "high": high}
            sizes[symbol] = points[end]
        return int(expression.subs(sizes))

    inputs = user_inputs(exported)
    return [list(map(size_at, v.shape)) if isinstance(v, torch.Tensor) else None for v in inputs]


def _bounds(exported: ExportedProgram, symbol: Any) -> tuple[int, int]:
    bounds = exported.range_constraints[symbol]
    if not bounds.upper.is_Integer:
        raise Unsupported(
            "A dynamic dimension has no upper bound, so its memory cannot be planned.",
            hint="Give every Dim in dynamic_shapes a max, as in Dim('batch', max=8).",
        )
    return int(bounds.lower), int(bounds.upper)
