"""A function and a grid of its keywords, as a subject for each point."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from harness._text import did_you_mean
from harness.bench._axes import Axes, Value, parse_axes, point_text, points_of, require_keywords
from harness.bench._measurement import Measurement
from harness.bench._subject import InvalidPoint, Subject, code_name, subjects_of
from harness.errors import ModelFailure
from harness.program import Request, is_code, load_named, model_and_example

_DEFAULT = "default"
_HINT = (
    "Write FILE.py:NAME or MODULE:NAME, where NAME takes the grid's names as keywords, and gives "
    "(module, example inputs)."
)


def family_names() -> list[str]:
    from harness.bench._families import FAMILIES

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
    from harness.bench._families import FAMILIES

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
