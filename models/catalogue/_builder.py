"""Makes the cases of one operator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import nn

from harness.models._case import Case, Inputs

Shape = tuple[int, ...]

BOTH = ("cmsis-nn", "neutron")
CMSIS = ("cmsis-nn",)
NEUTRON = ("neutron",)
NEITHER = ()

# Height and width differ, so that a swap of them shows.
IMAGE = (1, 8, 10, 12)


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._function(*inputs)


def function(call: Callable[..., Any], **keywords: Any) -> Callable[[], nn.Module]:
    return partial(Function, partial(call, **keywords))


class _Model(nn.Module):
    def __init__(self, op: nn.Module, before: nn.Module | None) -> None:
        super().__init__()
        self.before = before
        self.op = op

    def forward(self, x: torch.Tensor, *others: torch.Tensor) -> Any:
        return self.op(x if self.before is None else self.before(x), *others)


@dataclass(frozen=True)
class OpSpec:
    """An operator to make cases of. `accelerated` holds for each case that does not override it."""

    name: str
    make: Callable[[], nn.Module]
    accelerated: tuple[str, ...]
    arity: int = 1
    positive: bool = False
    """Whether its inputs must be above zero."""

    def using(self, make: Callable[[], nn.Module]) -> Self:
        return replace(self, make=make)

    def case(
        self,
        variant: str,
        *shapes: Shape,
        on: tuple[str, ...] | None = None,
        channels_last: bool = False,
        after_convolution: bool = False,
    ) -> Case:
        """Makes one case. If only one shape is given, every input has it."""
        shapes = shapes * self.arity if len(shapes) == 1 else shapes

        def model() -> nn.Module:
            return _Model(self.make(), self._convolution(shapes[0]) if after_convolution else None)

        def inputs() -> Inputs:
            tensors = [
                torch.rand(s) * 4 + 0.5 if self.positive else torch.randn(s) * 2 for s in shapes
            ]
            if channels_last:
                return tuple(each.to(memory_format=torch.channels_last) for each in tensors)
            return tuple(tensors)

        name = f"{self.name}-{variant}"
        return Case(
            name, self.name, model, inputs, self.accelerated if on is None else on, name in _QUICK
        )

    def layouts(self, shape: Shape = IMAGE, **on: tuple[str, ...]) -> Iterator[Case]:
        """Makes cases in both layouts and after a convolution. Keywords override `accelerated`."""
        yield self.case("nchw", shape, on=on.get("nchw"))
        yield self.case("nhwc", shape, on=on.get("nhwc"), channels_last=True)
        yield self.case("after-conv", shape, on=on.get("after_conv"), after_convolution=True)

    def _convolution(self, shape: Shape) -> nn.Module:
        layer = nn.Conv2d(shape[1], shape[1], 3, padding=1)
        if self.positive:
            for parameter in layer.parameters():
                nn.init.uniform_(parameter, 0.001, 0.03)
        return layer


_QUICK = {
    *("conv2d-nchw", "conv2d-depthwise", "linear-odd", "add-nhwc", "softmax-rows"),
    *("max_pool2d-after-conv", "avg_pool2d-nchw", "pad-nchw", "pad-nhwc", "cat-nchw"),
    *("sigmoid-odd", "mean-nchw"),
}
