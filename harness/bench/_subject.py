"""What a sweep measures: a model or a program at one shape, in each flow and placement."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from os.path import expanduser, relpath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from harness._text import did_you_mean, find_name
from harness.bench._axes import Value
from harness.errors import ModelFailure
from harness.flows import Flow, built_in_flows
from harness.lab import BoardType
from harness.program import (
    Program,
    Request,
    find_case,
    inputs_for_program,
    is_code,
    is_compiled,
    parse_shapes,
)
from harness.verdict import keeping_compiler_failure

if TYPE_CHECKING:
    from harness.models.catalogue import Case
    from harness.run import Board


class InvalidPoint(ModelFailure):
    """A point of a grid for which there is no model that PyTorch runs."""


@dataclass(frozen=True)
class Subject:
    """Made by `subjects_of` or `subjects_named`."""

    name: str
    _request: Request = field(repr=False)
    _without: Collection[str] = ()
    """The backends that it is not for."""
    _module: str = ""
    """The submodule to time, if not all of the model."""
    _expected: Any = None
    _point: Mapping[str, Value] = field(default_factory=dict)
    """The subject's place in a grid, if it is in one."""
    _make: Callable[[], Subject] | None = field(default=None, repr=False)
    """Makes the real subject, if that waits for its turn."""
    _error: ModelFailure | None = None
    """Why it has no model."""

    def made(self) -> Subject:
        """Call it just before the subject is lowered: the user's code may reuse a module."""
        if self._make is None:
            return self
        try:
            return replace(self._make(), name=self.name, _point=self._point)
        except ModelFailure as error:
            return replace(self, _error=error.with_traceback(None))

    def flows_among(self, wanted: Sequence[Flow]) -> Sequence[Flow | None]:
        """The flows to measure the subject in. None stands for the flow that it was compiled in."""
        if isinstance(self._request.model, Program):
            return [None]
        return [flow for flow in wanted if flow.backend.name not in self._without]


def subjects_of(
    model: Any,
    inputs: Any = None,
    *,
    shapes: Sequence[Any] | None = None,
    name: str | None = None,
    expected: Any = None,
    **compile_options: Any,
) -> list[Subject]:
    """One subject for each of `shapes`, or one for `inputs`. The rest is as a `Request` has it."""
    request = Request(model, inputs, name=name, **compile_options)
    sweep = [request.shape] if shapes is None else list(parse_shapes(shapes))
    if sweep != [None] and expected is not None:
        raise ModelFailure(
            "Expected outputs cannot hold for the random inputs of a sweep over shapes.",
            hint="Give either shapes, or inputs with their expected outputs.",
        )
    if request.method not in (None, "forward"):
        raise ModelFailure("A benchmark times only forward.", hint="Leave the method out.")
    without, module = set(), ""
    if case := find_case(model):  # It is built when its turn comes.
        name, module = name or case.name, "op" if case.operator else ""
        without = {flow.backend.name for flow in built_in_flows() if flow.name not in case.flows}
    else:
        request = request.loaded()
        typed = code_name(model) if isinstance(model, str) and is_code(model) else ""
        own = request.model.name if is_compiled(model) else type(request.model).__name__
        name = name or typed or request.name or own
    if isinstance(request.inputs, Iterator):  # Each flow reads them.
        request = replace(request, inputs=list(request.inputs))
    if isinstance(request.model, Program) and request.inputs is None and sweep == [None]:
        inputs, expected = _own_inputs(request.model, expected)
        request = replace(request, inputs=inputs)
    elif not case and request.inputs is None and sweep == [None]:
        raise ModelFailure(f"{name} has no inputs to run on.", hint="Give inputs, or shapes.")
    return [Subject(name, replace(request, shape=s), without, module, expected) for s in sweep]


def subjects_in_turn(text: str, inputs: Any, **options: Any) -> list[Subject]:
    """The subjects of FILE.py:NAME, whose code runs only when their turn comes."""

    def make(shape: Any) -> Subject:
        return subjects_of(text, inputs, shapes=shape and [shape], **options)[0]

    name = options.get("name") or code_name(text)
    shapes = options.pop("shapes", None) or [None]
    return [Subject(name, Request(None), _make=partial(make, shape)) for shape in shapes]


def code_name(text: str) -> str:
    """FILE.py:NAME with its file, however that was spelled, since others may have the name too."""
    place, colon, name = text.rpartition(":")
    return f"{relpath(expanduser(place))}{colon}{name}" if place.endswith(".py") else text  # noqa: PTH111


def subjects_named(
    patterns: Iterable[str], *, shapes: Sequence[Any] | None = None, **compile_options: Any
) -> list[Subject]:
    """Cases by name, operator or wildcard, or the groups `quick`, `catalogue` and `zoo`."""
    from harness.models import catalogue, zoo

    groups = {
        "catalogue": catalogue.cases(),
        "zoo": zoo.cases(),
        "quick": tuple(case for case in catalogue.cases() if case.quick),
    }
    every = [*groups["catalogue"], *groups["zoo"], *zoo.survey()]
    chosen: dict[str, Case] = {}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = groups.get(pattern) or [
            case
            for case in every
            if fnmatchcase(case.name, pattern) or case.operator == pattern != ""
        ]
        if not found:
            guess = did_you_mean(pattern, [case.name for case in every])
            raise ModelFailure(
                f"Neither the catalogue nor the zoo has {pattern!r}.",
                hint=f"{guess} `et-hil bench --list` shows them all. A family of operators "
                "needs --grid.",
            )
        chosen |= {case.name: case for case in found}
    return [
        subject
        for case in chosen.values()
        for subject in subjects_of(case, shapes=shapes, **compile_options)
    ]


def _own_inputs(program: Program, expected: Any) -> tuple[Any, Any]:
    """The inputs and outputs that a program was bundled with, or else random inputs."""
    if expected is not None:
        raise ModelFailure("There are expected outputs but no inputs.", hint="Give both.")
    if cases := [case for case in program.bundled_cases if case.method == program.method().name]:
        return [tuple(case.inputs) for case in cases], [tuple(case.outputs) for case in cases]
    return inputs_for_program(program, None), None


class PlacementChoice(NamedTuple):
    name: str
    """Empty for the one that the board was opened with."""
    weights: str | None = None
    """None leaves all to what a product would choose for the program."""
    cached_pools: bool = False

    def on(self, board: Board, program: Program) -> AbstractContextManager[object]:
        if self.weights is None:
            return board.placing(**board.product_placement(program))
        return board.placing(weights=self.weights, cached_pools=self.cached_pools)


_PLACEMENTS = {
    each.name: each
    for each in (
        PlacementChoice("product"),
        PlacementChoice("sram", "sram"),
        PlacementChoice("sram-cached", "sram", True),
        PlacementChoice("flash", "flash"),
        PlacementChoice("flash-cached", "flash", True),
    )
}


def find_placement(name: str) -> PlacementChoice:
    if found := find_name(str(name), _PLACEMENTS):
        return _PLACEMENTS[found]
    raise ModelFailure(
        f"There is no placement {name!r}.", hint=did_you_mean(str(name), _PLACEMENTS)
    )


@dataclass(frozen=True)
class Prepared:
    """A program with its samples, or else the reason why there is none."""

    inputs: str = ""
    error: ModelFailure | None = None
    program: Program | None = None
    samples: Sequence[tuple[Any, ...]] = ()


@dataclass(frozen=True)
class Combination:
    """A subject in one flow and placement. It is lowered once, however often it is measured."""

    subject: Subject
    flow: Flow | None
    """None for a program that is compiled already."""
    placement: PlacementChoice
    board: BoardType
    failures: Path | None

    @cached_property
    def prepared(self) -> Prepared:
        return self._prepare()

    @cached_property
    def without_npu_profiling(self) -> Prepared:
        return self._prepare(npu_profiling=False)

    def _prepare(self, **overrides: Any) -> Prepared:
        if self.subject._error:
            return Prepared(error=self.subject._error)
        request, described = self._request(overrides), ""
        try:
            described = _describe_inputs(request.samples[-1])
            name = f"{self.subject.name}-{self.flow}"
            with keeping_compiler_failure(request, self.failures, name, self.board.name):
                return Prepared(described, None, request.program, request.samples)
        except ModelFailure as error:
            return Prepared(described, error.with_traceback(None))

    def _request(self, overrides: dict[str, Any]) -> Request:
        request = self.subject._request
        if not self.flow:
            return request
        return replace(
            request,
            flow=self.flow,
            board=self.board,
            weights=self.placement.weights or "sram",
            # What falls back is marked in the table, unless the caller has said it must not.
            accelerated=request.accelerated or False,
            **overrides,
        )


def _describe_inputs(sample: tuple[Any, ...]) -> str:
    return " ".join(
        f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"
        for value in (*sample, *getattr(sample, "kwargs", {}).values())
        if hasattr(value, "shape")
    )
