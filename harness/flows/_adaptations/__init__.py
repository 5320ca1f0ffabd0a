"""Adaptations: rewrites of a model into an equal one that a backend runs well.

Each is the module of its name in this package, and changes nothing unless its trigger is there.

- `rewrite(editor)` edits the float graph before it is quantized.
- `annotate(module)` gives the quantizer instructions, and returns whether it did.
- `correct(module)` edits the annotations that the backend's quantizer made, and returns the same.
- `lower(program, module)` edits the edge program in front of the backend's pass that `BEFORE`
  names, and returns whether it did.

The three that are no module switch on a part of the flow itself.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from harness._graphs import Editor
from harness._text import did_you_mean
from harness.errors import ModelFailure, Unsupported
from harness.flows._passes import Before

if TYPE_CHECKING:
    from torch.fx import GraphModule

CHANNELS_LAST, STATE, UNUSED_CONSTANTS = "channels-last", "state", "unused-constants"
_SWITCHES = (CHANNELS_LAST, STATE, UNUSED_CONSTANTS)
# In the order in which they run. Each may rely on those before it, and is right without them.
ADAPTATIONS = (
    *("copies", "in-place", "weights", "padding", "recurrent", "attention", "conv1d"),
    *("transposed-convolutions", "batch-norms", "pools", "views", "shuffles", "broadcasts"),
    *("slices", "activations", "shared-pools", CHANNELS_LAST, "integer-inputs", "products"),
    *("kept-scales", STATE, "tables", "int8-types", "clamps", UNUSED_CONSTANTS),
)


def checked_names(given: Any) -> bool | tuple[str, ...]:
    """The value of the option `adapt`, in the form that a flow keeps."""
    if isinstance(given, bool):
        return given
    if not isinstance(given, Iterable):
        raise ModelFailure(
            f"The option adapt is {given!r}.", hint="Give True, or the names of some adaptations."
        )
    names = [each.strip() for each in given.split(",")] if isinstance(given, str) else list(given)
    for name in names:
        if name not in ADAPTATIONS:
            raise ModelFailure(
                f"There is no adaptation {name!r}.", hint=did_you_mean(str(name), ADAPTATIONS)
            )
    return tuple(name for name in ADAPTATIONS if name in names)


def step_name(name: str) -> str:
    """What a failure calls the adaptation, where it names the first wrong pass."""
    return f"the adaptation {name}"


def rewrite(
    module: GraphModule, names: Iterable[str], observe: Callable[[str, GraphModule], None]
) -> list[str]:
    """Edits the float graph, and shows it to `observe` after each change. Returns who made one."""
    applied = []
    for name, own in _modules(names, having="rewrite"):
        with _blaming(name):
            own.rewrite(editor := Editor(module))
            if editor.has_changed:
                editor.merge_reshapes()
            has_changed = editor.finish()
        if has_changed:
            applied.append(name)
            observe(step_name(name), module)
    return applied


def annotate(module: GraphModule, names: Iterable[str]) -> list[str]:
    """For the very graph that the quantizer gets, since an export drops all annotations."""
    return [name for name, own in _modules(names, having="annotate") if own.annotate(module)]


def correcting(quantizer: Any, names: Iterable[str], applied: list[str]) -> Any:
    """Has a new quantizer's annotations corrected. Who changes one adds its name to `applied`."""
    annotate = quantizer.annotate

    def annotate_and_correct(module: GraphModule) -> GraphModule:
        annotated: GraphModule = annotate(module)
        for name, own in _modules(names, having="correct"):
            with _blaming(name):
                if own.correct(module):
                    applied.append(name)
        return annotated

    quantizer.annotate = annotate_and_correct
    return quantizer


def edge_passes(names: Iterable[str], applied: list[str]) -> list[Before]:
    """Pass classes in their places. Each adds its name to `applied` if it changes a program."""
    from torch.fx.passes.infra.pass_base import PassBase, PassResult

    def as_pass(name: str, lower: Callable[[Any, GraphModule], bool]) -> type:
        class Adapting(PassBase):
            def __init__(self, exported_program: Any) -> None:
                self._program = exported_program

            def call(self, graph_module: GraphModule) -> PassResult:
                with _blaming(name):
                    has_changed = lower(self._program, graph_module)
                if has_changed:
                    graph_module.recompile()
                    applied.append(name)
                return PassResult(graph_module, has_changed)

        Adapting.__name__ = step_name(name)
        return Adapting

    lowering = _modules(names, having="lower")
    return [Before(own.BEFORE, as_pass(name, own.lower)) for name, own in lowering]


def _modules(names: Iterable[str], *, having: str) -> Iterator[tuple[str, Any]]:
    for name in names:
        if name not in _SWITCHES:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            if hasattr(module, having):
                yield name, module


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Unsupported(
            f"The harness's adaptation {name} failed: {error!r}. The model is not at fault.",
            hint="Give adapt= the names of the others, and report this one.",
        ).because(kind="compiler error", culprit="rewrite", wrong_pass=step_name(name)) from error
