"""Points that share one program, which lowers in little over half the time that theirs would."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

if TYPE_CHECKING:
    from harness.program import Method
    from harness.run import OpCount


@dataclass(frozen=True)
class Rehearsal:
    """What one eager call of a point showed."""

    calls: Hashable
    """Points that make other calls may get another layout from the flow, so they do not share."""
    outputs: int
    nbytes: int
    """Of its weights, inputs and outputs."""


class _Listening(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls.append(func)
        return func(*args, **kwargs or {})


def rehearse(model: nn.Module, sample: tuple[Any, ...]) -> Rehearsal | None:
    """Raises what the model does. None if it takes or gives anything but tensors in a row."""
    keywords = getattr(sample, "kwargs", {})
    model, arguments, keywords = copy.deepcopy((model, tuple(sample), dict(keywords)))
    with torch.no_grad(), _Listening() as heard:
        outputs = _in_a_row(model(*arguments, **keywords))
    tensors = [*arguments, *outputs, *model.state_dict().values()]
    if keywords or not all(isinstance(each, torch.Tensor) for each in tensors):
        return None
    calls = (*heard.calls, *(each.ndim for each in arguments))
    return Rehearsal(calls, len(outputs), sum(each.nbytes for each in tensors))


def _in_a_row(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple | list) else [returned]


class Together(nn.Module):
    """Takes the inputs of each model in turn, and gives their outputs likewise."""

    def __init__(self, models: Sequence[nn.Module], inputs: Sequence[int]) -> None:
        super().__init__()
        self.points = nn.ModuleList(models)
        self._inputs = inputs

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        left = iter(inputs)
        return [
            output
            for model, number in zip(self.points, self._inputs, strict=True)
            for output in _in_a_row(model(*islice(left, number)))
        ]


def instructions_by_point(method: Method, outputs: Sequence[int]) -> list[set[int]] | None:
    """Those that each point's outputs depend on. None unless each belongs to just one point."""
    if len(method.outputs) != sum(outputs) or method.state:
        return None
    left = iter(method.outputs)
    owned = [set(_leading_to(method, set(islice(left, number)))) for number in outputs]
    listed = sorted(index for own in owned for index in own)
    return owned if listed == list(range(len(method.instructions))) else None


def _leading_to(method: Method, values: set[int]) -> Iterator[int]:
    for instruction in reversed(method.instructions):
        while viewed := {method.views[each] for each in values if each in method.views} - values:
            values |= viewed
        if not values.isdisjoint(instruction.outputs):
            values.update(instruction.inputs)
            yield instruction.index


def as_if_alone(op: OpCount) -> OpCount:
    """With the names of its modules as the point's own model has them."""
    names = (".".join(name.split(".")[2:]) for name in op.module.split(", "))
    return replace(op, module=", ".join(filter(None, names)))
