"""Grids: a subject for every combination of some parameters, and the built-in families of them."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn

from harness._text import did_you_mean
from harness.bench._axes import Axes, Value, parse_axes, point_text, points_of, require_keywords
from harness.bench._measurement import Measurement
from harness.bench._subject import InvalidPoint, Subject, code_name, subjects_of
from harness.errors import ModelFailure
from harness.program import Request, is_code, load_named, model_and_example

_Made: TypeAlias = tuple[nn.Module, tuple[torch.Tensor, ...]]
_ACTIVATIONS = ("relu", "relu6", "hardtanh", "leaky_relu", "hardswish", "sigmoid", "tanh", "silu")
_DEFAULT = "default"
_HINT = (
    "Write FILE.py:NAME or MODULE:NAME, where NAME takes the grid's names as keywords, and gives "
    "(module, example inputs)."
)
_LONGEST_VALUE = 60


class Family(NamedTuple):
    make: Callable[..., _Made]
    default_grid: Axes


class _Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self._function(*inputs)


def _image(channels: int, size: int) -> tuple[torch.Tensor]:
    return (torch.randn(1, channels, size, size),)


def conv2d(
    channels: int = 16, filters: int = 16, size: int = 8, kernel: int = 3, stride: int = 1
) -> _Made:
    return nn.Conv2d(channels, filters, kernel, stride, kernel // 2), _image(channels, size)


def depthwise(
    channels: int = 16, size: int = 8, kernel: int = 3, stride: int = 1, multiplier: int = 1
) -> _Made:
    layer = nn.Conv2d(channels, channels * multiplier, kernel, stride, kernel // 2, groups=channels)
    return layer, _image(channels, size)


def conv_transpose2d(
    channels: int = 16, filters: int = 8, size: int = 6, kernel: int = 2, stride: int = 2
) -> _Made:
    return nn.ConvTranspose2d(channels, filters, kernel, stride), _image(channels, size)


def linear(features: int = 64, outputs: int = 32, rows: int = 1) -> _Made:
    return nn.Linear(features, outputs), (torch.randn(rows, features),)


def bmm(rows: int = 8, inner: int = 16, columns: int = 8, batch: int = 1) -> _Made:
    operands = torch.randn(batch, rows, inner), torch.randn(batch, inner, columns)
    return _Function(torch.bmm), operands


def max_pool2d(channels: int = 16, size: int = 12, kernel: int = 2, stride: int = 2) -> _Made:
    return nn.MaxPool2d(kernel, stride), _image(channels, size)


def avg_pool2d(channels: int = 16, size: int = 12, kernel: int = 2, stride: int = 2) -> _Made:
    return nn.AvgPool2d(kernel, stride), _image(channels, size)


def add(channels: int = 16, size: int = 8) -> _Made:
    return _Function(torch.add), (*_image(channels, size), *_image(channels, size))


def mul(channels: int = 16, size: int = 8) -> _Made:
    return _Function(torch.mul), (*_image(channels, size), *_image(channels, size))


def softmax(classes: int = 16, rows: int = 4) -> _Made:
    return nn.Softmax(-1), (torch.randn(rows, classes),)


def activation(function: str = "relu", elements: int = 256) -> _Made:
    return _Function(getattr(nn.functional, function)), (torch.randn(1, elements) * 3,)


# Every channel count up to 16 shows each remainder of kernels that take 2, 4 or 8 at a time.
_CHANNELS = (*range(1, 17), 24, 32)
FAMILIES = {
    family.make.__name__: family
    for family in (
        Family(conv2d, {"channels": _CHANNELS, "kernel": (1, 3, 5)}),
        Family(depthwise, {"channels": _CHANNELS, "kernel": (3, 5, 7)}),
        Family(conv_transpose2d, {"channels": _CHANNELS, "kernel": (2, 3, 4)}),
        Family(linear, {"features": (*range(60, 69), 128, 256), "outputs": range(8, 13)}),
        Family(bmm, {"inner": (*range(12, 21), 32, 64), "columns": range(8, 12)}),
        Family(max_pool2d, {"channels": _CHANNELS, "kernel": (2, 3)}),
        Family(avg_pool2d, {"channels": _CHANNELS, "kernel": (2, 3)}),
        Family(add, {"channels": _CHANNELS, "size": (3, 8)}),
        Family(mul, {"channels": _CHANNELS, "size": (3, 8)}),
        Family(softmax, {"classes": (2, 4, 8, 10, 12, 16, 35, 64, 100), "rows": (1, 4, 16)}),
        Family(activation, {"function": _ACTIVATIONS, "elements": (16, 64, 256, 1024)}),
    )
}


def family_names() -> list[str]:
    from harness.bench._grid import FAMILIES

    return list(FAMILIES)


def subjects_on_grid(subject: str, grid: Sequence[str], **options: Any) -> list[Subject]:
    """`subject` is a family or FILE.py:NAME, `grid` as --grid has it, and the rest as for one."""
    axes: Axes = parse_axes(text for text in grid if text != _DEFAULT)
    function, default_grid = _function_named(subject)
    name = options.pop("name", None) or code_name(subject)
    if _DEFAULT in grid:
        if not default_grid:
            raise ModelFailure(f"{name} has no default grid.", hint="Give --grid NAME=VALUES.")
        axes = {**default_grid, **axes}
    if len(options.get("shapes") or ()) > 1:
        raise ModelFailure("A grid takes one --shape at most.", hint="Make the size a keyword.")
    require_keywords(name, function, axes)
    return [
        Subject(name, Request(None), _point=at, _make=partial(_made, at, function, name, options))
        for at in points_of(axes)
    ]


def require_valid_point(measurements: Sequence[Measurement]) -> None:
    """Raises if a grid has only points that its function or PyTorch refuses."""
    valid = {m.grid for m in measurements if m.status != "invalid point"}
    for m in measurements:
        if m.grid not in valid:
            raise ModelFailure(
                f"No point of the grid is valid. At {point_text(m.point)}: {m.reason}",
                hint=f"Check the values and options that {m.name} was given.",
            )


def _function_named(subject: str) -> tuple[Callable[..., Any], Axes]:
    from harness.bench._grid import FAMILIES

    if subject in FAMILIES:
        return FAMILIES[subject]
    if not is_code(subject):
        raise ModelFailure(
            f"{subject} is no function, and no family of operators, so it has no grid.",
            hint=f"{did_you_mean(subject, FAMILIES)} {_HINT}",
        )
    function = load_named(subject, "a function", _HINT, lambda _: False)
    if not callable(function):
        raise ModelFailure(f"{subject} is a {type(function).__name__}.", hint=_HINT)
    return function, {}


def _made(
    point: dict[str, Value], function: Callable[..., Any], name: str, options: dict[str, Any]
) -> Subject:
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # A point has the same weights and inputs in any grid.
        with _or_invalid():
            model, example = model_and_example(function(**point), name, _HINT)
        (subject,) = subjects_of(model, example, name=name, **options)
        source = None
        with suppress(ModelFailure):  # The harness's own refusals show when it is lowered.
            source = replace(subject._request).source
        if source:
            sample = source.examples["forward"]
            with _or_invalid(), torch.no_grad():
                source.model(*sample, **sample.kwargs)
    return subject


@contextmanager
def _or_invalid() -> Iterator[None]:
    try:
        yield
    except ModelFailure as error:
        raise InvalidPoint(f"{error.message} {error.hint}") from error
    except Exception as error:  # The user's own code may raise anything.
        raise InvalidPoint(f"{type(error).__name__}: {error}") from error


def as_point(
    m: Measurement, grid: str, own: Mapping[str, Any], others: Sequence[Mapping[str, Any]]
) -> Measurement:
    """`own` are its test's parameters, and `others` those of every test of that function."""
    point = {name: _value(name, given, others) for name, given in own.items()}
    return replace(m, grid=grid, point=point)


def _value(name: str, given: Any, others: Sequence[Mapping[str, Any]]) -> Value:
    if given is None or type(given) in (bool, str):
        return given  # type: ignore[no-any-return]
    if isinstance(given, numbers.Integral):
        return int(given)
    if isinstance(given, numbers.Real) and math.isfinite(given):
        return float(given)
    text = _text(given)
    if isinstance(given, tuple | list | float) and len(text) <= _LONGEST_VALUE:
        return text
    objects = {id(each[name]): each[name] for each in (*others, {name: given}) if name in each}
    if len(text) <= _LONGEST_VALUE and list(map(_text, objects.values())).count(text) == 1:
        return text
    return f"{name}{list(objects).index(id(given))}"  # As pytest numbers them.


def _text(given: Any) -> str:
    """A value as text, without the address that changes from run to run."""
    return re.sub(r" at 0x\w+", "", str(getattr(given, "__name__", given)))
