"""A function and a grid of its keywords, as a subject for each point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from harness._text import did_you_mean
from harness.bench._axes import Axes, Value, parse_axes, point_text, points_of, require_keywords
from harness.bench._subject import Subject, subjects_of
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
    name = options.pop("name", None) or subject.rpartition(":")[2]
    if _DEFAULT in grid:
        if not default_grid:
            raise ModelFailure(f"{name} has no default grid.", hint="Give --grid NAME=VALUES.")
        axes = {**default_grid, **axes}
    if len(options.get("shapes") or ()) > 1:
        raise ModelFailure("A grid takes one --shape at most.", hint="Make the size a keyword.")
    require_keywords(name, function, axes)
    subjects = [_at(point, function, name, options) for point in points_of(axes)]
    if all(each._invalid for each in subjects):
        first = subjects[0]
        raise ModelFailure(
            f"No point of the grid is valid. At {point_text(first._point)}: {first._invalid}",
            hint=_HINT if is_code(subject) else "Check the values.",
        )
    return subjects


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


def _at(
    point: dict[str, Value], function: Callable[..., Any], name: str, options: dict[str, Any]
) -> Subject:
    import torch

    from harness.bench._sharing import rehearse

    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # A point has the same weights and inputs in any grid.
            model, example = model_and_example(function(**point), name, _HINT)
            (subject,) = subjects_of(model, example, name=name, **options)
            samples = subject._request.samples
            rehearsal = rehearse(model, samples[0])
    except Exception as error:  # The user's own code may raise anything.
        reason = (
            error.message if isinstance(error, ModelFailure) else f"{type(error).__name__}: {error}"
        )
        return Subject(name, Request(None), _point=point, _invalid=reason)
    return replace(subject, _point=point, _rehearsal=None if samples[1:] else rehearsal)
