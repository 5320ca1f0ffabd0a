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
        self.points = nn.ModuleList(map(copy.deepcopy, models))
        self._inputs = inputs

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        left = iter(inputs)
        return [
            output
            for model, number in zip(self.points, self._inputs, strict=True)
            for output in _in_a_row(model(*islice(left, number)))
        ]


def split(
    method: Method, ops: Sequence[OpCount], outputs: Sequence[int]
) -> list[list[OpCount]] | None:
    """Each point's operators, as it has them alone. None if they cannot be told for sure.

    `outputs` says how many each point has. The program ends with a twin of the first point. A
    method's last step also ends the method, and the twin shows how many counts that takes.
    """
    outputs = [*outputs, outputs[0]]
    if len(method.outputs) != sum(outputs) or method.state:
        return None
    left = iter(method.outputs)
    owned = [set(_leading_to(method, set(islice(left, number)))) for number in outputs]
    if sorted(index for own in owned for index in own) != [op.index for op in ops]:
        return None
    *points, twin = ([_renamed(op) for op in ops if op.index in own] for own in owned)
    if not (all(points) and twin and twin[-1].index == ops[-1].index):
        return None
    if [op.ticks for op in twin[:-1]] != [op.ticks for op in points[0][:-1]]:
        return None
    ending = twin[-1].ticks - points[0][-1].ticks
    return [[*before, replace(last, ticks=last.ticks + ending)] for *before, last in points]


def _leading_to(method: Method, values: set[int]) -> Iterator[int]:
    for instruction in reversed(method.instructions):
        while viewed := {method.views[each] for each in values if each in method.views} - values:
            values |= viewed
        if not values.isdisjoint(instruction.outputs):
            values.update(instruction.inputs)
            yield instruction.index


def _renamed(op: OpCount) -> OpCount:
    """With the names of its modules as the point's own model has them."""
    names = (".".join(name.split(".")[2:]) for name in op.module.split(", "))
    return replace(op, module=", ".join(filter(None, names)))
