"""Runs a graph, and takes over another execution's tensors where only their rounding differs.

Rounding adds up through a deep network, so two right executions can end many steps apart. Run like
this, the graph has each layer's inputs as the other execution had them. If it then ends where the
other did, rounding explains the whole difference. No tensor is matched by name: one is taken only
if the graph itself could have given it, so a wrong match cannot hide a fault.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from harness._graphs import (
    flatten,
    is_conversion,
    operator_name,
    origin_fields,
    origin_text,
    short_name_of,
    viewed,
    writes_its_argument,
)
from harness.program.compiler import OperatorOrigin
from harness.program.pte import Array, to_numpy, to_torch
from harness.program.reference._allowance import EagerCall
from harness.program.reference._rounding import MOST_STEPS, Allowance
from harness.program.reference._running import OnFlatInputs, is_plain_tensor

_FIRST_LOOK = 32
_NEARLY = 1e-4
_FEW_STEPS = 2
_NOT_QUITE = 1e-9
_HIGHEST_RANK_PERMUTED = 4


@dataclass(frozen=True)
class Lost:
    """An operator whose result another execution does not have."""

    text: str = ""
    origin: OperatorOrigin = OperatorOrigin()  # noqa: RUF009 (frozen)
    view: Lost | None = None
    """The view or reshape that it reads, if any. Those move no element, so none is ever lost."""


class Follower(OnFlatInputs):
    def __init__(self, module: GraphModule, tensors: Sequence[Array]) -> None:
        super().__init__(module)
        self._alike: dict[tuple[str, int], list[Array]] = defaultdict(list)
        for tensor in tensors:
            self._alike[tensor.dtype.name, tensor.size].append(tensor)
        self._taken: set[int] = set()
        self._found: dict[Node, bool] = {}
        self._missed: set[tuple[str, tuple[int, ...]]] = set()
        self._missed_integers: dict[Node, Array] = {}
        self._on_another_quantization: set[Node] = set()
        self._last = tensors[-1] if tensors else None

    def run_node(self, n: Node) -> Any:
        is_weight = n not in self.computed and is_conversion(short_name_of(n))
        if n.op != "call_function" or is_weight:
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        if writes_its_argument(n.target):
            args = (args[0].clone(), *args[1:])
        call, value = EagerCall(n.target, args, kwargs), super().run_node(n)  # type: ignore[arg-type]
        allowances: list[Allowance | None] = []
        for position, result in enumerate(flatten(value)[0]):
            if not is_plain_tensor(result):
                continue
            own = to_numpy(result)
            theirs = None if _quantizes(n) else self._counterpart(own)
            if theirs is None and self._alike[own.dtype.name, own.size]:
                allowances = allowances or _allowances(call, result)
                if allowance := allowances[position]:
                    theirs = self._counterpart(own, allowance)
            if n in self.computed and result is value:
                self._found[n] = theirs is not None or self._has_nearly(own)
                if not self._found[n] and own.dtype.kind == "f" and viewed(n) is n:
                    self._missed.add((own.dtype.name, own.shape))
                if theirs is None and _quantizes(n):
                    self._missed_integers[n] = own
                if theirs is None and _is_dequantize(n) and self._is_on_another_quantization(own):
                    self._on_another_quantization.add(n)
            # In place, since the graph may hold views of it. An expanded tensor cannot be written.
            if theirs is not None and theirs.tobytes() != own.tobytes():
                if 0 not in result.stride():
                    result.copy_(to_torch(theirs))
                elif result is value:
                    return to_torch(theirs)
        return value

    def _counterpart(self, own: Array, allowance: Allowance | None = None) -> Array | None:
        """The other execution's tensor that is within `allowance` of `own`, or
        equal without one.
        """
        # Two layers can give nearly the same values: the later one has the later counterpart.
        alike = self._alike[own.dtype.name, own.size]
        for tensor in sorted(alike, key=lambda each: id(each) in self._taken):
            for view in _layouts(tensor, own.shape):
                if allowance is None:
                    fits = view.flat[:_FIRST_LOOK].tobytes() == own.flat[:_FIRST_LOOK].tobytes()
                    fits = fits and view.tobytes() == own.tobytes()
                else:
                    fits = not any(allowance.beyond(view, n).any() for n in (_FIRST_LOOK, None))
                if fits:
                    self._taken.add(id(tensor))
                    return view.reshape(own.shape)
        return None

    def _has_nearly(self, own: Array) -> bool:
        """A fused layer has the rounding of all its parts. It is not lost, nor taken over."""
        if own.dtype.kind != "f" or not own.size or not self._alike[own.dtype.name, own.size]:
            return False
        size = np.nan_to_num(np.abs(own.astype(np.float64)), posinf=0)
        allowed = np.asarray(_NEARLY * (size + size.mean()))
        return self._counterpart(own, Allowance(own.astype(np.float64), allowed, own)) is not None

    def _is_on_another_quantization(self, own: Array) -> bool:
        """Whether the other execution has these values with another scale or zero point."""
        for tensor in self._alike[own.dtype.name, own.size]:
            if tensor is not self._last and tensor.shape == own.shape and own.size > 2:
                with np.errstate(all="ignore"):
                    if np.corrcoef(tensor.ravel(), own.ravel())[0, 1] > 1 - _NOT_QUITE:
                        return True
        return False

    def has_wrong_tensor(self) -> bool:
        """Whether the other execution has something else in the place of one of our floats.

        Fusing only takes tensors away, and decomposing only adds some.
        """
        return any(
            id(tensor) not in self._taken and tensor.shape == shape
            for dtype, shape in self._missed
            for tensor in self._alike[dtype, math.prod(shape)]
        )

    def first_lost(self) -> Lost:
        """The first operator whose result the other execution lacks, and never makes up for."""
        regained: set[Node] = set()
        for node in reversed(self.computed):
            if self._found.get(node) or not regained.isdisjoint(node.users):
                regained.add(node)
        lost = [node for node in self._found if node not in regained]
        # A kernel on integers never makes the floats that the graph dequantizes for it.
        lost.sort(
            key=lambda node: _is_dequantize(node) and node not in self._on_another_quantization
        )
        if not lost:
            return Lost()
        while earlier := self._slightly_off_before(lost[0]):
            lost.insert(0, earlier)
        # What was fused into one reader is still missed by another.
        fused = (
            each
            for each in lost[0].all_input_nodes
            if self._found.get(each) is False and not is_conversion(short_name_of(each))
        )
        first = next((each for each in fused if viewed(each) is each), lost[0])
        return replace(_described(first), view=_view_before(first))

    def _slightly_off_before(self, node: Node) -> Node | None:
        """An operator that `node` reads, and whose integers the other execution has a little off.

        Another reader, such as a mean, can round that error away and so seem to make up for it.
        """
        for dequantize in filter(_is_dequantize, node.all_input_nodes):
            quantize = dequantize.all_input_nodes[0]
            if (own := self._missed_integers.get(quantize)) is None:
                continue
            others = (x for x in self._alike[own.dtype.name, own.size] if id(x) not in self._taken)
            views = (view.reshape(own.shape) for x in others for view in _layouts(x, own.shape))
            if any(np.abs(view.astype(np.int64) - own).mean() < _FEW_STEPS for view in views):
                return quantize.all_input_nodes[0]
        return None


def _allowances(call: EagerCall, result: torch.Tensor) -> list[Allowance | None]:
    if call.name != "quantize_per_tensor":
        return call.allowances()
    real, scale, zero_point, least, most = call.args[:5]
    unrounded = np.clip(to_numpy(real.double() / float(scale) + float(zero_point)), least, most)
    return [Allowance(np.asarray(unrounded), np.full(result.shape, MOST_STEPS), to_numpy(result))]


def _view_before(node: Node) -> Lost | None:
    for each in node.all_input_nodes:
        if viewed(each) is not each and not writes_its_argument(each.target):
            return _described(each)
        if is_conversion(short_name_of(each)) and (found := _view_before(each)):
            return found
    return None


def _quantizes(node: Node) -> bool:
    return short_name_of(node) == "quantize_per_tensor"


def _is_dequantize(node: Node) -> bool:
    return short_name_of(node).startswith("dequantize")


def _described(node: Node) -> Lost:
    if not is_conversion(name := short_name_of(node)):
        own = OperatorOrigin(*origin_fields(node))
        return Lost(origin_text(node) or str(node.target), own)
    for relation, step in (("after", "all_input_nodes"), ("before", "users")):
        near: Node | None = node
        while near and is_conversion(short_name_of(near)):
            near = next(iter(getattr(near, step)), None)
        if near and origin_text(near):
            own = OperatorOrigin(*origin_fields(near))
            origin = replace(own, operator=operator_name(node.target))
            return Lost(f"the {name} {relation} {own}", origin)
    return Lost(f"the {name}", OperatorOrigin(operator_name(node.target)))


def _layouts(tensor: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The tensor as it is, and transposed in each way that gives `shape`."""
    yield tensor
    if tensor.ndim <= _HIGHEST_RANK_PERMUTED:
        wanted = [size for size in shape if size != 1]
        squeezed = tensor.squeeze()
        for order in list(permutations(range(squeezed.ndim)))[1:]:
            if [squeezed.shape[axis] for axis in order] == wanted:
                yield squeezed.transpose(order)
