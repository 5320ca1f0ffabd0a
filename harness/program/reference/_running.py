"""Runs a graph of any stage in PyTorch: as it is, with its observers rounding, or with noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node, map_arg

from harness._graphs import (
    flatten,
    has_observers,
    searching_histograms_once,
    state_nodes,
    times_written,
    unflatten,
    writes_its_argument,
)
from harness.flows import Backend
from harness.program.compiler import callable_graph, delegate_of
from harness.program.pte import DTYPE_CODES, Array, to_numpy
from harness.program.reference._allowance import EagerCall, is_float

InDelegate = Callable[[bytes, "GraphRunner", Sequence[Any]], list[Any]]
"""Takes a delegate's processed bytes, the graph that it replaced, and its inputs."""


@dataclass(frozen=True)
class QParams:
    """What an observer chose. `scale` and `zero_point` broadcast against its tensor."""

    scale: torch.Tensor
    zero_point: torch.Tensor
    least: int
    most: int

    @staticmethod
    def of(observer: Any, rank: int) -> QParams | None:
        """The observer's scale and zero point, or None if it has none before run time."""
        is_integer = not getattr(observer, "dtype", torch.float).is_floating_point
        if not is_integer or getattr(observer, "is_dynamic", False):
            return None
        with searching_histograms_once():
            scale, zero_point = observer.calculate_qparams()
        shape = [1] * rank
        if scale.numel() > 1:
            shape[observer.ch_axis or 0] = -1
        limits = torch.iinfo(observer.dtype)
        return QParams(
            scale.float().reshape(shape),
            zero_point.float().reshape(shape if zero_point.numel() > 1 else []),
            limits.min if observer.quant_min is None else observer.quant_min,
            limits.max if observer.quant_max is None else observer.quant_max,
        )

    def spanning(self, low: torch.Tensor, high: torch.Tensor) -> QParams:
        """Parameters with the same number of steps, spread from `low` to `high`."""
        low, high = low.clamp(max=0), high.clamp(min=0)
        scale = ((high - low) / (self.most - self.least)).clamp(min=torch.finfo().tiny)
        return QParams(scale, self.least - (low / scale).round(), self.least, self.most)

    @property
    def ends(self) -> tuple[float, float]:
        low, high = ((end - self.zero_point) * self.scale for end in (self.least, self.most))
        return float(low.min()), float(high.max())

    def steps(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._steps(tensor).clamp(self.least, self.most)

    def rounded(self, tensor: torch.Tensor) -> torch.Tensor:
        return ((self.steps(tensor) - self.zero_point) * self.scale).to(tensor.dtype)

    def clipped(self, tensor: torch.Tensor) -> int:
        steps = self._steps(tensor)
        return int(((steps < self.least) | (steps > self.most)).sum())

    def _steps(self, tensor: torch.Tensor) -> torch.Tensor:
        return (tensor * (1 / self.scale)).round() + self.zero_point


class OnFlatInputs(Interpreter):
    """An observer passes its tensor on, and observes nothing."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.graph_module, self.extra_traceback = module, False
        self.computed: dict[Node, None] = {}
        """The nodes that depend on an input or on state, in order."""
        state = state_nodes(module)
        for node in module.graph.nodes:
            is_source = node.op == "placeholder" or node in state
            if is_source or not self.computed.keys().isdisjoint(node.all_input_nodes):
                self.computed[node] = None

    def call(self, inputs: Sequence[Any]) -> list[Any]:
        return flatten(self.run(*inputs, enable_io_processing=False))[0]

    def call_module(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if has_observers(observer := self.fetch_attr(target)):
            return self.observed(observer, args[0])
        return super().call_module(target, args, kwargs)

    def observed(self, observer: Any, value: Any) -> Any:
        return value


class GraphRunner(OnFlatInputs):
    """Runs a graph as it is."""

    def __init__(
        self,
        module: GraphModule,
        backend: Backend,
        *,
        keep: bool,
        in_delegate: InDelegate | None = None,
    ) -> None:
        """`in_delegate` computes each delegate call. By default the graph that it replaced does."""
        super().__init__(module)
        self._backend, self._keep, self._in_delegate = backend, keep, in_delegate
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
        value = self._compute(n, args, kwargs)
        if self._keep and n in self.computed and is_plain_tensor(value):
            self.tensors.append(to_numpy(value))
        return value

    def _compute(self, n: Any, args: Any, kwargs: Any) -> Any:
        return self._backend.computing(n.target)(*args, **kwargs)


class Midway(GraphRunner):
    """Runs a graph that has been through `passes`, on its way to being lowered."""

    def __init__(
        self,
        module: GraphModule,
        backend: Backend,
        *,
        keep: bool,
        passes: Sequence[str],
        unfinished: set[Node],
    ) -> None:
        """`unfinished` gets the operators that would be wrong if no later pass lowered them."""
        super().__init__(module, backend, keep=keep)
        self._passes, self._unfinished = passes, unfinished
        self._as_integers: dict[Node, Any] = {}

    def _compute(self, n: Any, args: Any, kwargs: Any) -> Any:
        if not self._waits(n):
            return super()._compute(n, args, kwargs)
        value = self._backend.operator_of(n, self._passes)(*args, **kwargs)
        given = map_arg((n.args, n.kwargs), lambda x: self._as_integers.get(x, self.env[x]))
        try:
            plain = super()._compute(n, *given)
            if any(map(is_float, flatten(value)[0])) and all(map(self._waits, n.users)):
                # It has no scale of its own, and is right or wrong together with its readers.
                self._as_integers[n] = plain
            else:
                steps = int(getattr(value, "dtype", None) != torch.bool)
                torch.testing.assert_close(plain, value, rtol=0, atol=steps)
        except (AssertionError, RuntimeError):
            self._unfinished.add(n)
        return value

    def _waits(self, n: Node) -> bool:
        return n.op == "call_function" and self._backend.operator_of(n, self._passes) != n.target


class Rounder(GraphRunner):
    """Runs a prepared graph, in which each observer rounds to the scale that it chose."""

    def __init__(self, module: GraphModule, backend: Backend, *, keep: bool) -> None:
        super().__init__(module, backend, keep=keep)
        self._quantizations: dict[tuple[int, int], QParams | None] = {}
        self._copies: list[tuple[torch.Tensor, torch.Tensor, int]] = []

    def call(self, inputs: Sequence[Any]) -> list[Any]:
        self._copies.clear()
        return super().call(inputs)

    def observed(self, observer: Any, value: Any) -> Any:
        if not is_float(value):
            return value
        if (quantization := self.qparams_of(observer, value)) is None:
            return value
        rounded = quantization.rounded(value)
        if self._keep:
            self.tensors += [
                to_numpy(quantization.steps(value).to(observer.dtype)),
                to_numpy(rounded),
            ]
        self._copies.append((rounded, value, times_written(rounded)))
        return rounded

    def qparams_of(self, observer: Any, value: torch.Tensor) -> QParams | None:
        """The parameters with which an observer would quantize `value`, or None
        if it stays float.
        """
        if (key := (id(observer), value.ndim)) not in self._quantizations:
            self._quantizations[key] = QParams.of(observer, value.ndim)
        is_dynamic = getattr(observer, "is_dynamic", False)
        if self._quantizations[key] is None and (is_dynamic or observer.dtype != torch.float32):
            raise NotImplementedError("It rounds to no fixed scale of integers.")
        return self._quantizations[key]

    def run_node(self, n: Node) -> Any:
        value = super().run_node(n)
        if writes_its_argument(n.target):
            # Rounding makes a copy, but a write to that is meant for the tensor itself.
            for position, (copy, original, written) in reversed(list(enumerate(self._copies))):
                if times_written(copy) != written and 0 not in original.stride():
                    original.copy_(copy)
                    self._copies[position] = copy, original, times_written(copy)
        return value


class Shaker(OnFlatInputs):
    """Moves each result up or down by what its operator's rounding typically loses."""

    def __init__(self, module: GraphModule, losses: dict[Any, Any], seed: int, sign: int) -> None:
        """`losses` is shared by the shakers of one graph and one sequence of calls."""
        super().__init__(module)
        self._losses, self._sign, self._calls = losses, sign, 0
        self._generator = torch.Generator().manual_seed(seed)

    def call(self, inputs: Sequence[Any]) -> list[Any]:
        self._calls += 1
        return super().call(inputs)

    def run_node(self, n: Node) -> Any:
        if n.op != "call_function":
            return super().run_node(n)
        call, key = EagerCall(n.target, *self.fetch_args_kwargs_from_env(n)), (self._calls, n)  # type: ignore[arg-type]
        if call.is_exact:
            return super().run_node(n)
        if key not in self._losses:
            self._losses[key] = call.losses(call.results(), typical=True)
        value = super().run_node(n)
        results, nesting = flatten(value)
        for position, lost in enumerate(self._losses[key]):
            if lost is not None and lost.shape == (result := results[position]).shape:
                signs = torch.randint(2, lost.shape, generator=self._generator) * 2 - 1
                # Else a copy: what an operator returns may be a weight that it was given.
                moved = result if writes_its_argument(n.target) else result.clone()
                results[position] = moved.add_((self._sign * signs * lost).to(result.dtype))
        return unflatten(results, nesting)


def is_plain_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) and str(value.dtype)[len("torch.") :] in DTYPE_CODES
