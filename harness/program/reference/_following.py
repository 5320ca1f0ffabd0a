"""Runs a graph, and takes over another execution's tensors where only their rounding differs.

Rounding adds up through a deep network, so two right executions can end many steps apart. Run like
this, the graph has each layer's inputs as the other execution had them. If it then ends where the
other did, rounding explains the whole difference. No tensor is matched by name: one is taken only
if the graph itself could have given it, so a wrong match cannot hide a fault.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Interpreter, Node

from harness._graphs import (
    flatten,
    is_conversion,
    operator_name,
    origin_fields,
    origin_text,
    short_name_of,
)
from harness.flows import Backend
from harness.program.compiler import OperatorOrigin, callable_graph, delegate_of
from harness.program.pte import DTYPE_CODES, Array, to_numpy, to_torch
from harness.program.reference._rounding import is_rounded_float, is_rounded_step

_FIRST_LOOK = 32
_NOT_QUITE = 1e-9
_HIGHEST_RANK_PERMUTED = 4

InDelegate = Callable[[bytes, "GraphRunner", Sequence[Any]], list[Any]]
"""Takes a delegate's processed bytes, the graph that it replaced, and its inputs."""


class _OnFlatInputs(Interpreter):
    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.graph_module, self.extra_traceback = module, False
        self.computed: dict[Node, None] = {}
        """The nodes that depend on an input, in order."""
        for node in module.graph.nodes:
            if node.op == "placeholder" or not self.computed.keys().isdisjoint(
                node.all_input_nodes
            ):
                self.computed[node] = None

    def call(self, inputs: Sequence[Any]) -> list[Any]:
        return flatten(self.run(*inputs, enable_io_processing=False))[0]


class GraphRunner(_OnFlatInputs):
    """Runs a lowered graph, or with `passes` one that is on its way there."""

    def __init__(
        self,
        module: GraphModule,
        backend: Backend,
        *,
        keep: bool,
        in_delegate: InDelegate | None = None,
        passes: Sequence[str] = (),
    ) -> None:
        """`in_delegate` computes each delegate call. By default the graph that it replaced does."""
        super().__init__(module)
        self._backend, self._keep, self._in_delegate = backend, keep, in_delegate
        self._passes = passes
        self._replaced: dict[Node, GraphRunner] = {}
        self.tensors: list[Array] = []
        """With `keep`, all that it computed from its inputs."""

    def run_node(self, n: Node) -> Any:
        if n.op != "call_function":
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        if delegate := delegate_of(n):
            if n not in self._replaced:
                graph = callable_graph(delegate.replaced)
                self._replaced[n] = GraphRunner(graph, self._backend, keep=self._keep)
            replaced, inputs = self._replaced[n], args[1:]
            replaced.tensors = self.tensors
            if self._in_delegate:
                return self._in_delegate(delegate.processed_bytes, replaced, inputs)
            return replaced.call(inputs)
        operator: Any = self._backend.operator_of(n, self._passes) if self._passes else n.target
        value = operator(*args, **kwargs)
        if self._keep and n in self.computed and _is_plain_tensor(value):
            self.tensors.append(to_numpy(value))
        return value


class Follower(_OnFlatInputs):
    def __init__(self, module: GraphModule, tensors: Sequence[Array]) -> None:
        super().__init__(module)
        self._alike: dict[tuple[str, int], list[Array]] = defaultdict(list)
        for tensor in tensors:
            self._alike[tensor.dtype.name, tensor.size].append(tensor)
        self._taken: set[int] = set()
        self._found: dict[Node, bool] = {}
        self._on_another_grid: set[Node] = set()
        self._last = tensors[-1] if tensors else None

    def run_node(self, n: Node) -> Any:
        value = super().run_node(n)
        if n.op != "call_function" or n not in self.computed or not _is_plain_tensor(value):
            return value
        own = to_numpy(value)
        theirs = self._counterpart(own, *self._criterion(n, own))
        self._found[n] = theirs is not None
        if theirs is None and _is_dequantize(n) and self._is_on_another_grid(own):
            self._on_another_grid.add(n)
        if theirs is None or theirs.tobytes() == own.tobytes():
            return value
        # In place, since the graph may hold views of it. An expanded tensor cannot be written.
        return to_torch(theirs) if 0 in value.stride() else value.copy_(to_torch(theirs))

    def _criterion(self, node: Node, own: Array) -> tuple[Array, Callable[[Array, Array], bool]]:
        """What a counterpart is held against, and how."""
        if short_name_of(node) == "quantize_per_tensor":
            real, scale, zero_point, least, most = self.fetch_args_kwargs_from_env(node)[0][:5]
            unrounded = to_numpy(real.double() / float(scale) + float(zero_point))
            return np.clip(unrounded, least, most), is_rounded_step
        if own.dtype.kind in "iub":
            return own, np.array_equal
        peak = float(np.abs(own[np.isfinite(own)]).max(initial=0))
        return own, lambda theirs, wanted: is_rounded_float(theirs, wanted, peak)

    def _counterpart(
        self, own: Array, wanted: Array, is_rounded: Callable[[Array, Array], bool]
    ) -> Array | None:
        alike = self._alike[own.dtype.name, own.size]
        # Two layers can give nearly the same values: the later one has the later counterpart.
        for tensor in sorted(alike, key=lambda each: id(each) in self._taken):
            for view in _layouts(tensor, own.shape):
                start = view.flat[:_FIRST_LOOK], wanted.flat[:_FIRST_LOOK]
                if is_rounded(*start) and is_rounded(view.reshape(own.shape), wanted):
                    self._taken.add(id(tensor))
                    return view.reshape(own.shape)
        return None

    def _is_on_another_grid(self, own: Array) -> bool:
        """Whether the other execution has these values with another scale or zero point."""
        for tensor in self._alike[own.dtype.name, own.size]:
            if tensor is not self._last and tensor.shape == own.shape and own.size > 2:
                with np.errstate(all="ignore"):
                    if np.corrcoef(tensor.ravel(), own.ravel())[0, 1] > 1 - _NOT_QUITE:
                        return True
        return False

    def first_lost(self) -> tuple[str, OperatorOrigin]:
        """The first operator whose result the other execution lacks, and never makes up for."""
        regained: set[Node] = set()
        for node in reversed(self.computed):
            if self._found.get(node) or not regained.isdisjoint(node.users):
                regained.add(node)
        lost = [node for node in self._found if node not in regained]
        # A kernel on integers never makes the floats that the graph dequantizes for it.
        lost.sort(key=lambda node: _is_dequantize(node) and node not in self._on_another_grid)
        return _described(lost[0]) if lost else ("", OperatorOrigin())


def _is_dequantize(node: Node) -> bool:
    return short_name_of(node).startswith("dequantize")


def _described(node: Node) -> tuple[str, OperatorOrigin]:
    if not is_conversion(short_name_of(node)):
        return origin_text(node) or str(node.target), OperatorOrigin(*origin_fields(node))
    for relation, step in (("after", "all_input_nodes"), ("before", "users")):
        near: Node | None = node
        while near and is_conversion(short_name_of(near)):
            near = next(iter(getattr(near, step)), None)
        if near and origin_text(near):
            origin = OperatorOrigin(operator_name(node.target), *origin_fields(near)[1:])
            return f"the {short_name_of(node)} {relation} {origin_text(near)}", origin
    return f"the {short_name_of(node)}", OperatorOrigin(operator_name(node.target))


def _is_plain_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) and str(value.dtype)[len("torch.") :] in DTYPE_CODES


def _layouts(tensor: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The tensor as it is, and transposed in each way that gives `shape`."""
    yield tensor
    if tensor.ndim <= _HIGHEST_RANK_PERMUTED:
        wanted = [size for size in shape if size != 1]
        squeezed = tensor.squeeze()
        for order in list(permutations(range(squeezed.ndim)))[1:]:
            if [squeezed.shape[axis] for axis in order] == wanted:
                yield squeezed.transpose(order)
