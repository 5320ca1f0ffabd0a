"""What a sweep measures: a model or a program, at one shape."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any

from harness._text import did_you_mean
from harness.bench._inputs import Shapes, inputs_for_model, inputs_for_program, parse_shapes
from harness.errors import ModelFailure
from harness.flows import Flow, built_in_flows
from harness.program import Program, is_compiled, read_program

if TYPE_CHECKING:
    from harness.models.catalogue import Case


@dataclass(frozen=True)
class Subject:
    """Made by `subjects_of` or `subjects_named`."""

    name: str
    _build: Callable[[], tuple[Any, Any]] = field(repr=False)
    """Gives the module or Program, and its inputs."""
    _without: Collection[str] = ()
    """The backends that it is not for."""
    _module: str = ""
    """The submodule to time, if not all of the model."""
    _expected: Any = None
    _options: Mapping[str, Any] = field(default_factory=dict)
    _precompiled: bool = False

    def flows_among(self, wanted: Sequence[Flow]) -> Sequence[Flow | None]:
        """None stands for the flow that it was compiled in."""
        if self._precompiled:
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
    """One subject for each of `shapes`, or one for `inputs`.

    `model` is a module, a case of the catalogue or zoo, a `Program`, or the path of a .pte.
    """
    sweep = [None] if shapes is None else parse_shapes(shapes)
    if shapes is not None and expected is not None:
        raise ModelFailure(
            "Expected outputs cannot hold for the random inputs of a sweep over shapes.",
            hint="Give either shapes, or inputs with their expected outputs.",
        )
    if is_compiled(model) and not isinstance(model, Program):
        model = read_program(model, name)
    if isinstance(model, Program):
        if compile_options:
            raise ModelFailure(
                f"{model.name} is compiled already, so {', '.join(compile_options)} cannot apply.",
                hint="Give the model itself.",
            )
        return _program_subjects(model, inputs, sweep, name or model.name, expected)
    without, module = set(), ""
    if _is_case(model):
        name, build = name or model.name, model.build
        without = {flow.backend.name for flow in built_in_flows() if flow.name not in model.flows}
        module = "op" if model.operator else ""
    elif inputs is None and shapes is None:
        raise ModelFailure("The model has no inputs to run on.", hint="Give inputs, or shapes.")
    else:
        name, build = name or type(model).__name__, lambda: (model, None)

    def shaped(shape: Shapes | None) -> tuple[Any, Any]:
        built, example = build()
        example = example if inputs is None else inputs
        return built, example if shape is None else inputs_for_model(shape, example)

    return [
        Subject(name, partial(shaped, shape), without, module, expected, compile_options)
        for shape in sweep
    ]


def subjects_named(
    patterns: Iterable[str], *, shapes: Sequence[Any] | None = None
) -> list[Subject]:
    """Cases by name, operator or wildcard, or the groups `quick`, `catalogue` and `zoo`."""
    from harness.models import catalogue, zoo

    groups = {
        "catalogue": catalogue.cases(),
        "zoo": zoo.cases(),
        "quick": tuple(case for case in catalogue.cases() if case.quick),
    }
    every = [*groups["catalogue"], *groups["zoo"]]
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
                hint=f"{guess} `et-hil bench --list` shows them all.",
            )
        chosen |= {case.name: case for case in found}
    return [subject for case in chosen.values() for subject in subjects_of(case, shapes=shapes)]


def _is_case(model: object) -> bool:
    from harness.models.catalogue import Case

    return isinstance(model, Case)


def _program_subjects(
    program: Program, inputs: Any, sweep: Sequence[Shapes | None], name: str, expected: Any
) -> list[Subject]:
    bundled = [case for case in program.bundled_cases if case.method == program.method().name]
    if bundled and inputs is None and expected is None and sweep == [None]:
        inputs = [tuple(case.inputs) for case in bundled]
        expected = [tuple(case.outputs) for case in bundled]
    if expected is not None and inputs is None:
        raise ModelFailure("There are expected outputs but no inputs.", hint="Give both.")

    def shaped(shape: Shapes | None) -> tuple[Any, Any]:
        given = inputs is not None and shape is None
        return program, inputs if given else inputs_for_program(program, shape)

    return [
        Subject(name, partial(shaped, shape), (), "", expected, _precompiled=True)
        for shape in sweep
    ]
