"""What one operator's own rounding can do to each element of its result, given its inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from harness._graphs import (
    flatten,
    operator_name,
    returns_a_view,
    short_name,
    unflatten,
    writes_its_argument,
)
from harness.program.pte import to_numpy
from harness.program.reference._rounding import Allowance

# They move, pick or make values, and compute none.
_EXACT = {
    *("", "type_as", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "unsafe_view"),
    *("alias", "as_strided", "cat", "chunk", "clone", "clone_dim_order", "concat"),
    *("contiguous", "copy", "detach", "diagonal", "dropout", "embedding", "et_view", "expand"),
    *("expand_as", "fill", "flatten", "flip", "full", "full_like", "gather", "index"),
    *("index_select", "lift_fresh", "masked_fill", "masked_scatter", "masked_select", "narrow"),
    *("ones", "ones_like", "permute", "pixel_shuffle", "pixel_unshuffle", "repeat", "reshape"),
    *("repeat_interleave", "roll", "scalar_tensor", "scatter", "select", "select_scatter", "slice"),
    *("slice_scatter", "split", "split_with_sizes", "squeeze", "stack", "t", "to", "to_dim_order"),
    *("transpose", "tril", "triu", "unbind", "unflatten", "unfold", "unsqueeze", "view", "where"),
    *("zeros", "zeros_like", "pad", "constant_pad_nd", "upsample_nearest2d"),
    *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
    *(f"max_pool{rank}d{end}" for rank in (1, 2, 3) for end in ("", "_with_indices")),
    *("abs", "amax", "amin", "ceil", "clamp", "clamp_max", "clamp_min", "floor", "hardtanh", "max"),
    *(
        "maximum",
        "min",
        "minimum",
        "neg",
        "relu",
        "relu6",
        "round",
        "sign",
        "sort",
        "topk",
        "trunc",
    ),
}
# One function of each element.
_FUNCTIONS = {
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "erf", "exp"),
    *("expm1", "log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sigmoid", "sin", "sinh"),
    *("sqrt", "tan", "tanh", "div", "mul", "pow", "square", "leaky_relu", "prelu"),
    *("dequantize_per_tensor", "dequantize_per_channel"),
}
_AVERAGES = {"mean", *(f"{a}avg_pool{rank}d" for a in ("", "adaptive_") for rank in (1, 2, 3))}
_SUMS = {
    *_AVERAGES,
    *("add", "sub", "rsub", "sum", "cumsum", "index_add", "scatter_add"),
    *("addmm", "baddbmm", "bmm", "dot", "einsum", "linear", "matmul", "mm", "mv", "convolution"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
}
# A term of their formulas that can be far larger than the result, from the inputs and the result.
_CANCELLED: Mapping[str, Callable[[Any, torch.Tensor], Any]] = {
    "gelu": lambda x, _: x.abs(),
    **dict.fromkeys(("elu", "celu", "selu", "logit", "log_softmax", "softplus"), lambda *_: 1.0),
    **dict.fromkeys(("arange", "linspace"), lambda _, y: y.abs().max()),
    # It may be computed from squared lengths.
    "cdist": lambda x, y: (square := x.square().sum(-1).max()) / (y + 0.03 * square.sqrt()),
    # A position is rounded too, and with it the share of a large neighbour.
    **dict.fromkeys(
        ("upsample_bilinear2d", "grid_sampler", "grid_sampler_2d"),
        lambda x, _: x.abs().amax((-2, -1), keepdim=True) * max(x.shape[-2:]) / _OF_ANY_OTHER,
    ),
}
# In units of the last place.
_OF_A_FUNCTION = 4
_OF_ANY_OTHER = 16
_NUDGE, _NUDGES = 2.0**-12, 4


@dataclass(frozen=True)
class EagerCall:
    """An operator with its arguments. An operator that writes to an argument gets a copy of it."""

    operator: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def name(self) -> str:
        return short_name(operator_name(self.operator))

    @property
    def is_exact(self) -> bool:
        return self.name in _EXACT or (
            returns_a_view(self.operator) and not writes_its_argument(self.operator)
        )

    def results(self, change: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        """The operator's results after `change` is applied to each argument."""
        values, nesting = flatten((tuple(self.args), dict(self.kwargs)))
        if writes_its_argument(self.operator):
            values[0] = values[0].clone()
        args, kwargs = unflatten(list(map(change, values)), nesting)
        return flatten(self.operator(*args, **kwargs))[0]

    def allowances(self) -> list[Allowance | None]:
        """How far rounding may move each result. It is None for a result that is not of floats."""
        own = self.results()
        try:
            exact = own if self.is_exact else self.results(_in_float64)
        except Exception:  # The operator has no float64, so PyTorch's own result is the best.
            exact = own
        found: list[Allowance | None] = []
        for mine, wide, lost in zip(own, exact, self.losses(own), strict=True):
            if lost is None:
                found.append(None)
                continue
            wide = _in_float64(wide)
            # What PyTorch itself loses, as by rounding a scalar argument, another may lose too.
            allowed = (lost + 2 * (_in_float64(mine) - wide).abs()).nan_to_num(0, 0, 0)
            found.append(Allowance(to_numpy(wide), to_numpy(allowed), to_numpy(mine)))
        return found

    def losses(self, own: Sequence[Any], *, typical: bool = False) -> list[torch.Tensor | None]:
        """The most that each element can lose, or else what it typically does."""
        sizes = [_in_float64(each).abs() if is_float(each) else None for each in own]
        if self.is_exact or all(size is None for size in sizes):
            return [None if size is None else torch.zeros_like(size) for size in sizes]
        units: list[Any]
        if self.name in _FUNCTIONS:
            units = [_OF_A_FUNCTION * size for size in sizes if size is not None]
        elif self.name in _SUMS:
            units = [self._of_a_sum(own[0], typical)]
        else:
            units = self._of_any_other(own, typical)
        kinds = [torch.finfo(each.dtype) if is_float(each) else None for each in own]
        # Below `tiny`, a core may flush to zero.
        return [
            None if kind is None else (kind.eps * unit + kind.tiny).nan_to_num(0, 0, 0)
            for kind, unit in zip(kinds, units, strict=True)
        ]

    def _of_a_sum(self, result: torch.Tensor, typical: bool) -> torch.Tensor:
        """The bound for a sum: in any order, n terms lose at most n half units of their magnitudes.

        For narrower floats those are units of float32, and terms, bias and result may round.
        """
        factors = {k: abs(v) for k, v in self.kwargs.items() if k in ("alpha", "beta")}
        positive = EagerCall(self.operator, self.args, {**self.kwargs, **factors})
        if self.name in ("add", "sub", "rsub"):
            first = _in_float64(self.args[0])
            alone = EagerCall(self.operator, (first, 0 * self.args[1], *self.args[2:]), factors)
            part = alone.results(_in_float64)[0]
            return 2 * (part.abs() + (_in_float64(result) - part).abs())  # type: ignore[no-any-return]
        magnitude = _in_float64(positive.results(_magnitude)[0]).abs()
        if self.name in _AVERAGES:
            window = self.args[1] if self.name.startswith("avg_pool") else [1]
            shared = 4 * self.args[0].numel() / max(1, result.numel())
            terms = max(shared, max(window) ** 2 if len(window) == 1 else math.prod(window))
        else:
            counts = positive.results(_ones)[0].abs()
            terms = float(counts.max()) if counts.numel() else 0
        size = _in_float64(result).abs()
        units: torch.Tensor = (
            2 * magnitude + math.sqrt(terms) * size if typical else (terms / 2 + 2) * magnitude
        )
        if (share := _accumulator_share(result)) < 1:
            # Each term may be rounded on its own, and such errors add up as a square root does.
            rounded = size + positive._bias() + magnitude / math.sqrt(max(terms, 1))
            units = share * units + (0.5 if typical else 2) * rounded
        return units

    def _bias(self) -> torch.Tensor | float:
        """The magnitude of what a sum of products is added to."""
        if len(self.args) < 2 or not is_float(self.args[1]):
            return 0.0
        args = (self.args[0], torch.zeros_like(self.args[1]), *self.args[2:])
        bias: torch.Tensor = EagerCall(self.operator, args, self.kwargs).results(_magnitude)[0]
        return bias.abs()

    @property
    def _terms(self) -> int:
        """The most that one element of the result can be a sum of."""
        first = self.args[0] if self.args else None
        is_pointwise = torch.Tag.pointwise in getattr(self.operator, "tags", ())
        if not isinstance(first, torch.Tensor) or is_pointwise or self.name == "batch_norm":
            return 0
        if self.name.endswith("softmax") and first.ndim:
            return int(first.shape[self.args[1]])
        return math.prod(self.args[1]) if self.name.endswith("layer_norm") else first.numel()

    def _of_any_other(self, own: Sequence[Any], typical: bool) -> list[Any]:
        """Some units of the result, and of what it moves by when its inputs are rounded."""
        generator = torch.Generator().manual_seed(0)
        sizes = [_in_float64(each).abs() if is_float(each) else None for each in own]
        moved = [size if size is None else torch.zeros_like(size) for size in sizes]
        for _ in range(_NUDGES):
            try:
                nudged = self.results(partial(_nudged, generator))
            except Exception:
                break
            for n, (mine, other) in enumerate(zip(own, nudged, strict=True)):
                if (most := moved[n]) is not None and other.shape == mine.shape:
                    change = (_in_float64(other) - _in_float64(mine)).abs().nan_to_num(0, 0, 0)
                    moved[n] = torch.maximum(most, change / _nudge_of(mine))
        first = self.args[0] if self.args else None
        units = _OF_ANY_OTHER + 2 * math.sqrt(self._terms)
        if (share := _accumulator_share(next(filter(is_float, own)))) < 1:
            units = share * units + _OF_A_FUNCTION
        units /= 4 if typical else 1
        cancelled = _CANCELLED.get(self.name)
        return [
            None
            if size is None or shift is None
            else units
            * (size + shift + (cancelled(first, size) if cancelled and size.numel() else 0))
            for size, shift in zip(sizes, moved, strict=True)
        ]


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _in_float64(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value.is_floating_point else value
    if is_float(value):
        return value.to(torch.complex128 if value.is_complex() else torch.float64)
    return value


def _accumulator_share(result: torch.Tensor) -> float:
    """A unit of the type that a sound kernel sums in, as a share of a unit of its result."""
    return min(1.0, torch.finfo(torch.float32).eps / torch.finfo(result.dtype).eps)


def _magnitude(value: Any) -> Any:
    """The absolute values in float32 or wider, since their sum may overflow
    where theirs does not.
    """
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.promote_types(value, torch.float32)
    if is_float(value):
        return value.abs() if value.element_size() > 2 else value.float().abs()
    return value


def _ones(value: Any) -> Any:
    value = _magnitude(value)
    return torch.ones_like(value) if is_float(value) else value


def _nudge_of(tensor: torch.Tensor) -> float:
    return max(_NUDGE, 4 * float(torch.finfo(tensor.dtype).eps))


def _nudged(generator: torch.Generator, value: Any) -> Any:
    if not is_float(value):
        return value
    factors = 1 + _nudge_of(value) * torch.randn(value.shape, generator=generator)
    return torch.empty_like(value).copy_(value * factors)
