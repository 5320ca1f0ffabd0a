"""Edits an exported graph, so that each new node counts as the user's layer that it serves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from harness._graphs._nodes import (
    arguments_of,
    flatten,
    operator_name,
    origin_meta,
    schema_arguments,
    short_name_of,
    state_nodes,
    viewed,
    writes_its_argument,
)

if TYPE_CHECKING:
    import torch
    from torch.fx import GraphModule, Node


def shape(node: Any) -> tuple[int, ...]:
    """The sizes of a node's result. They are empty for anything but one tensor."""
    return tuple(getattr(getattr(node, "meta", {}).get("val"), "shape", ()))


class Editor:
    """New nodes go in front of the node that is being visited, and take its origin.

    Their shapes are right at once. Their strides are right only after the next export.
    """

    def __init__(self, module: GraphModule) -> None:
        self.module, self.graph = module, module.graph
        self.has_changed = False
        self._at = self.graph.output_node()
        self._constants: dict[Node, bool] = {}
        self._state = set(state_nodes(module))
        self._written = {viewed(x) for x in self.graph.nodes if writes_its_argument(x.target)}

    def visit(self, node: Node) -> None:
        self._at = node

    def nodes(self, *names: str) -> Iterator[Node]:
        """Visits the operators with these short names, or all, that it is safe to replace."""
        for node in list(self.graph.nodes):
            is_wanted = node.op == "call_function" and (not names or short_name_of(node) in names)
            if is_wanted and node.users and self.is_replaceable(node):
                self.visit(node)
                yield node

    def is_replaceable(self, node: Node) -> bool:
        """Whether its sizes are fixed, and nothing writes to its result."""
        values = flatten([each.meta.get("val") for each in (node, *node.all_input_nodes)])[0]
        given = (value for value in values if value is not None)
        sizes = (size for value in given for size in getattr(value, "shape", [value]))
        return not self.is_written(node) and all(type(size) is int for size in sizes)

    def is_written(self, node: Node) -> bool:
        """Whether an operator writes to the memory that its result lies in."""
        return viewed(node) in self._written

    def call(self, operator: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        from torch.fx.node import map_arg

        with self.graph.inserting_before(self._at):
            node = self.graph.call_function(operator, args, kwargs)
        empty_args, empty_kwargs = map_arg((args, kwargs), lambda x: _empty_like(x.meta["val"]))
        return self.adopt(node, operator(*empty_args, **empty_kwargs))

    def again(self, node: Node, /, **changes: Any) -> Node:
        """Calls the operator of `node` once more, with some of its named arguments changed."""
        given = arguments_of(node) | changes
        args = [given[each.name] for each in schema_arguments(node.target) if not each.kwarg_only]
        keywords = {name: given[name] for name in node.kwargs}
        assert callable(node.target)
        return self.call(node.target, *args, **keywords)

    def constant(self, tensor: torch.Tensor) -> Node:
        import torch

        name = f"adapted_{len(dict(self.module.named_parameters(recurse=False)))}"
        while hasattr(self.module, name):
            name += "_"
        own = torch.nn.Parameter(tensor.detach().clone(), requires_grad=False)
        self.module.register_parameter(name, own)
        with self.graph.inserting_before(self._at):
            return self.adopt(self.graph.get_attr(name), _empty_like(own))

    def adopt(self, node: Node, value: Any) -> Node:
        """Gives a new node the origin of the visited one, and a value with its shape."""
        node.meta, self.has_changed = {**origin_meta(self._at), "val": value}, True
        return node

    def reshape(self, node: Node, sizes: Sequence[int]) -> Node:
        import torch

        if shape(node) == tuple(sizes):
            return node
        return self.call(torch.ops.aten.reshape.default, node, list(sizes))

    def is_constant(self, node: Any) -> bool:
        """Whether it depends on no input, no state and no random number."""
        if node not in self._constants:
            # One pass in order, since a graph may be deeper than Python's stack.
            for each in self.graph.nodes:
                if each not in self._constants:
                    self._constants[each] = self._is_constant_if_inputs_are(each) and all(
                        self._constants[used] for used in each.all_input_nodes
                    )
        return self._constants[node]

    def _is_constant_if_inputs_are(self, node: Node) -> bool:
        import torch

        if node.op == "get_attr":
            return node not in self._state and hasattr(node.meta.get("val"), "shape")
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        return node.op == "call_function" and self.is_replaceable(node) and not is_random

    def value(self, node: Any) -> Any:
        """Computes a node that `is_constant`. Anything that is no node is returned as it is."""
        from torch.fx.node import Node, map_arg

        if not isinstance(node, Node):
            return node
        if node.op == "get_attr":
            return attrgetter(str(node.target))(self.module).detach()
        args, kwargs = map_arg((node.args, node.kwargs), self.value)
        assert callable(node.target)
        return node.target(*args, **kwargs)

    def replace(self, node: Node, new: Node | Sequence[Node]) -> None:
        """Gives the readers of `node` the new result, or results, and removes it."""
        self.has_changed = True
        if isinstance(new, Sequence):
            for item in list(node.users):
                position: Any = item.args[1]
                if item.users:
                    item.replace_all_uses_with(new[position])
                self.graph.erase_node(item)
        else:
            node.replace_all_uses_with(new)
        self.graph.erase_node(node)

    def merge_reshapes(self) -> None:
        """Skips all but the last of reshapes in a row, which may have too many dimensions."""
        for node in self.nodes("reshape", "view"):
            while _is_reshape(node) and _is_reshape(source := node.all_input_nodes[0]):
                node.update_arg(0, source.args[0])

    def finish(self) -> bool:
        """Removes what nothing reads any more. Returns whether the graph has changed."""
        if not self.has_changed:
            return False
        held = {str(each.target) for each in self.graph.find_nodes(op="get_attr")}
        self.graph.eliminate_dead_code()
        for path in held - {each.target for each in self.graph.find_nodes(op="get_attr")}:
            owner, _, name = path.rpartition(".")
            delattr(self.module.get_submodule(owner), name)
        replace_views(self.module)
        return True


def replace_views(module: GraphModule) -> None:
    """A view that was valid in one layout may need a copy in another."""
    import torch

    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    module.recompile()


def _is_reshape(node: Node) -> bool:
    return operator_name(node.target) in ("aten::reshape", "aten::view")


def _empty_like(value: Any) -> Any:
    import torch

    if isinstance(value, list | tuple):
        return [_empty_like(each) for each in value]
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty(value.shape, dtype=value.dtype, device="meta")
