"""The samples of PyTorch's OpInfo, as models. Every name of `torch.testing._internal` is here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness._graphs import flatten, quiet, unflatten
from harness.program import DTYPE_CODES

with quiet():
    from torch.testing._internal.common_methods_invocations import op_db

ENTRIES: dict[str, Any] = {entry.full_name: entry for entry in op_db}
# PyTorch flags the others whose output is memory that nothing has written.
_UNINITIALISED = ("resize_", "resize_as_")


@dataclass(frozen=True, eq=False)
class OpSample:
    number: int
    """The sample's position among those of its OpInfo entry and dtype."""
    text: str
    tensors: list[torch.Tensor]
    call: Callable[[Sequence[torch.Tensor]], Any]
    """Calls the operator on these tensors, with the sample's other arguments."""


class SamplesModel(torch.nn.Module):
    """Makes each sample's call in a layer of its own, so that a failure names the sample."""

    def __init__(self, samples: Sequence[OpSample]) -> None:
        super().__init__()
        for sample in samples:
            self.add_module(layer_of(sample), _SampleLayer(sample.call))

    def forward(self, *tensors: Sequence[torch.Tensor]) -> list[Any]:
        return [layer(each) for layer, each in zip(self.children(), tensors, strict=True)]


class _SampleLayer(torch.nn.Module):
    def __init__(self, call: Callable[[Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.call = call

    def forward(self, tensors: Sequence[torch.Tensor]) -> Any:
        return self.call(tensors)


def layer_of(sample: OpSample) -> str:
    return f"sample{sample.number}"


def dtypes_of(name: str) -> list[str]:
    """Returns the dtypes that PyTorch has the operator for, and that a program can hold."""
    supported = ENTRIES[name].supported_dtypes("cpu")
    return [dtype for dtype in DTYPE_CODES if getattr(torch, dtype) in supported]


@quiet()
def samples_of(name: str, dtype: str) -> list[OpSample]:
    """Returns an entry's samples. OpInfo seeds them, so a number always means the same values."""
    drawn = ENTRIES[name].sample_inputs("cpu", getattr(torch, dtype))
    return [_sample(name, number, each) for number, each in enumerate(drawn)]


def _sample(name: str, number: int, drawn: Any) -> OpSample:
    values, nesting = flatten(((drawn.input, *drawn.args), drawn.kwargs))
    operator = _topk if name == "topk" else ENTRIES[name].op

    def call(tensors: Sequence[torch.Tensor]) -> Any:
        given = iter(tensors)
        filled = [next(given) if isinstance(each, torch.Tensor) else each for each in values]
        arguments, keywords = unflatten(filled, nesting)
        return operator(*arguments, **keywords)

    tensors = [each.detach().clone() for each in values if isinstance(each, torch.Tensor)]
    return OpSample(number, drawn.summary(), tensors, call)


def _topk(
    x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, ordered: bool = True
) -> Any:
    """Runs topk, and replaces each index with the element that it points to.

    Among equal elements topk may return any index. For the other operators that return indices and
    have a kernel, PyTorch promises the first.
    """
    values, indices = torch.topk(x, k, dim, largest, ordered)
    named = x.gather(dim, indices)
    return (values, named) if ordered else (values.topk(k, dim)[0], named.topk(k, dim)[0])


class _NotingChance(TorchDispatchMode):  # type: ignore[no-untyped-call]
    is_random = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state()
        result = func(*args, **(kwargs or {}))
        self.is_random |= not torch.equal(before, torch.get_rng_state())
        return result


@quiet()
def why_left_out(name: str, sample: OpSample) -> str:
    """Returns why a board's outputs cannot be compared with PyTorch's, or "" if they can."""
    if ENTRIES[name].has_nondeterministic_output or name in _UNINITIALISED:
        return "uninitialised"
    if any(each.layout != torch.strided for each in sample.tensors):
        return "sparse"
    try:
        with _NotingChance() as chance:  # type: ignore[no-untyped-call]
            outputs = flatten(sample.call([each.clone() for each in sample.tensors]))[0]
    except Exception:
        return "refused by PyTorch"
    if chance.is_random:
        return "random"
    return "" if any(isinstance(each, torch.Tensor) for each in outputs) else "no tensor"


def cases() -> Iterator[tuple[str, str]]:
    return ((name, dtype) for name in ENTRIES for dtype in dtypes_of(name))
