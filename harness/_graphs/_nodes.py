"""The nodes of a graph: their operators, names, sizes and origins. This needs private names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import astuple
from operator import attrgetter, getitem
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from torch.fx import GraphModule, Node

_NAMESPACE = re.compile(
    r"^(?:.*::|(?:.*\.)?(?:aten|cortex_m|quantized_decomposed|dim_order_ops|executorch_prim)[._])"
)
_CONVERSIONS = re.compile(r"(?:de)?quantize_per_(?:tensor|channel)")
_LAYOUT_COPIES = {"clone", "clone_dim_order", "to_dim_order", "view", "et_view", "alias", "copy"}
_UNTAGGED_POINTWISE = {
    *("relu6", "hardtanh", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish"),
    *("hardsigmoid", "hardswish", "softplus", "log_sigmoid"),
}
# Keys in node.meta["custom"], which export and the passes copy to the nodes they derive.
_ORIGIN_NUMBER = "hil_origin"
_ORIGIN_TEXT = "hil_place"
_ORIGIN_FIELDS = "hil_fields"


def short_name(name: str) -> str:
    """`aten::_softmax.out`, `aten.softmax.int` and `softmax` are all `softmax`."""
    bare = _NAMESPACE.sub("", name.strip().lower()).split(".")[0]
    return bare.strip("_").removesuffix("_copy")


def is_conversion(name: str) -> bool:
    return bool(_CONVERSIONS.fullmatch(short_name(name)))


def is_glue(name: str) -> bool:
    """Whether a kernel only converts, copies or sizes tensors for the ones that compute."""
    return (
        is_conversion(name)
        or short_name(name) in _LAYOUT_COPIES
        or name.startswith("executorch_prim::")
    )


def flatten(value: Any) -> tuple[list[Any], Any]:
    from torch.utils import _pytree

    return _pytree.tree_flatten(value)


def unflatten(values: list[Any], structure: Any) -> Any:
    from torch.utils import _pytree

    return _pytree.tree_unflatten(values, structure)


def schema_arguments(operator: Any) -> list[Any]:
    return list(operator._schema.arguments)


def arguments_of(node: Node) -> dict[str, Any]:
    """Every argument of an operator by its name, with the defaults filled in."""
    defaults = {each.name: each.default_value for each in schema_arguments(node.target)}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_pointwise(target: Any) -> bool:
    """Whether each element of the operator's result depends only on the same one of each input."""
    import torch

    is_tagged = torch.Tag.pointwise in getattr(target, "tags", ())
    return is_tagged or short_name(operator_name(target)) in _UNTAGGED_POINTWISE


def operator_name(target: Any) -> str:
    """The operator's name as a .pte spells it.

    It is empty for what is no operator, such as getitem.
    """
    schema = getattr(target, "_schema", None)
    return ".".join(filter(None, (schema.name, schema.overload_name))) if schema else ""


def short_name_of(node: object) -> str:
    return short_name(operator_name(getattr(node, "target", None)))


def operator_nodes(module: GraphModule) -> Iterator[Node]:
    """Yields the operators in program order, and a condition's branches before the condition."""
    from torch.fx import GraphModule

    for node in module.graph.nodes:
        if node.op == "call_function":
            for used in node.all_input_nodes:
                inner = getattr(module, str(used.target), None) if used.op == "get_attr" else None
                if isinstance(inner, GraphModule):
                    yield from operator_nodes(inner)
            yield node


def tag_origin(node: Node, number: int, origin: Any) -> None:
    tags = {_ORIGIN_NUMBER: number, _ORIGIN_TEXT: str(origin), _ORIGIN_FIELDS: astuple(origin)}
    node.meta["custom"] = {**node.meta.get("custom", {}), **tags}


def origin_meta(node: Node) -> dict[str, Any]:
    """The metadata that gives a new node the same origin, and nothing that a backend noted."""
    tags = node.meta.get("custom", {})
    kept = {key: tags[key] for key in (_ORIGIN_NUMBER, _ORIGIN_TEXT, _ORIGIN_FIELDS) if key in tags}
    places = ("nn_module_stack", "stack_trace")
    return {"custom": kept, **{key: node.meta[key] for key in places if key in node.meta}}


def origin_number(node: Node) -> int:
    """Which operator of the exported model this node came from, or -1."""
    return int(node.meta.get("custom", {}).get(_ORIGIN_NUMBER, -1))


def origin_text(node: Node) -> str:
    """Names the user's operator behind a node, with its module and line. Empty if unknown."""
    return str(node.meta.get("custom", {}).get(_ORIGIN_TEXT, ""))


def origin_fields(node: Node) -> tuple[str, ...]:
    """The same as (operator, module, line), or nothing."""
    return tuple(node.meta.get("custom", {}).get(_ORIGIN_FIELDS, ()))


def times_written(tensor: torch.Tensor) -> int:
    return int(tensor._version)


def has_observers(module: torch.nn.Module) -> bool:
    return any(hasattr(each, "calculate_qparams") for each in module.modules())


def writes_its_argument(target: Any) -> bool:
    """Whether it is an operator that changes its first argument in place."""
    arguments = getattr(getattr(target, "_schema", None), "arguments", None)
    return bool(arguments and arguments[0].alias_info and arguments[0].alias_info.is_write)


def returns_a_view(target: Any) -> bool:
    """Whether it is an operator whose result may lie in its first argument's memory."""
    returns = getattr(getattr(target, "_schema", None), "returns", None)
    return bool(returns and returns[0].alias_info)


def viewed(node: Any) -> Any:
    """The node whose memory this one's result lies in. An observer passes its tensor on."""
    if getattr(node, "op", "") == "call_module":
        return viewed(node.args[0])
    target = getattr(node, "target", None)
    is_part = target is getitem and returns_a_view(getattr(node.args[0], "target", None))
    is_view = (returns_a_view(target) or is_part) and node.args
    return viewed(node.args[0]) if is_view else node


def state_nodes(module: GraphModule) -> dict[Node, torch.Tensor]:
    """The nodes that fetch a buffer to which the graph writes.

    A pass may give one several names.
    """
    held = {n: attrgetter(str(n.target))(module) for n in module.graph.find_nodes(op="get_attr")}
    bases = (viewed(node) for node in module.graph.nodes if writes_its_argument(node.target))
    written = {id(held[base]) for base in bases if base in held}
    return {node: buffer for node, buffer in held.items() if id(buffer) in written}


def outline(module: GraphModule) -> list[str]:
    """Equal for two graphs unless a pass changed an operator, an argument or an annotation."""
    from torch.fx.node import map_arg

    # A constant counts where it is first read, to which any pass that traces the graph moves it.
    others = (node for node in module.graph.nodes if node.op != "get_attr")
    order = dict.fromkeys(each for node in others for each in (*node.all_input_nodes, node))
    numbers = {node: number for number, node in enumerate(order)}
    lines = []
    for node in numbers:
        value = node.meta.get("val")
        form = (value.dtype, value.shape, value.stride()) if hasattr(value, "stride") else ()
        notes = {k: v for k, v in node.meta.items() if "qparams" in k or "annotation" in k}
        arguments = map_arg((node.args, node.kwargs), numbers.__getitem__)
        lines.append(
            f"{node.target if node.op == 'call_function' else node.op} {arguments} {form} {notes}"
        )
    return lines


def size_ranges(node: Node) -> dict[int, tuple[int, int]]:
    """The least and the greatest size of each axis of the node's result that varies."""
    ranges = {}
    for axis, size in enumerate(node.meta["val"].shape):
        if not isinstance(size, int):
            bounds = size.node.shape_env.bound_sympy(size.node.expr)
            if bounds.lower.is_Integer and bounds.upper.is_Integer and bounds.lower < bounds.upper:
                ranges[axis] = int(bounds.lower), int(bounds.upper)
    return ranges
