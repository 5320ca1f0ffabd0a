"""Notes whether a pass ever changes a graph: one that matches nothing tests nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any
from unittest.mock import patch

import torch
from executorch.exir import pass_base
from torch.export import ExportedProgram
from torch.fx.passes.infra.pass_base import PassBase

from harness._graphs import outline
from harness._text import remarks

_WholePass: Any = getattr(pass_base, "ExportedProgramPassBase", PassBase)


def watched(made: Any, label: tuple[str, str], program: Any) -> Any:
    """Wraps a user's pass so that its changes are noted, and its manager calls it as before."""
    kind = _WatchedWhole if isinstance(made, _WholePass) else _WatchedGraph
    return kind(made, label, program)


@contextmanager
def watching(passes: Iterable[tuple[tuple[str, str], type]]) -> Iterator[None]:
    """Patches the classes of a backend's passes, since the backend instantiates them itself."""

    def noting(label: tuple[str, str], kind: type, call: Callable[..., Any]) -> Callable[..., Any]:
        def calling(made: Any, subject: Any) -> Any:
            # A subclass is another pass, and a pass that has changed a graph needs no second look.
            if type(made) is not kind or label in remarks.passes_that_changed:
                return call(made, subject)
            return _noting_change(label, partial(call, made), subject, None)

        return calling

    with ExitStack() as patches:
        for label, kind in passes:
            if call := getattr(kind, "call", None):
                patches.enter_context(patch.object(kind, "call", noting(label, kind, call)))
        yield


class _Watched:
    def __init__(self, made: Any, label: tuple[str, str], program: Any) -> None:
        self.__wrapped__, self._label, self._program = made, label, program

    def call(self, subject: Any) -> Any:
        result = _noting_change(self._label, self.__wrapped__, subject, self._program)
        remarks.passes_run.add(self._label)
        return result


class _WatchedGraph(_Watched, PassBase):
    pass


class _WatchedWhole(_Watched, _WholePass):  # type: ignore[misc]
    pass


def _noting_change(
    label: tuple[str, str], run: Callable[[Any], Any], subject: Any, program: Any
) -> Any:
    """Runs a pass and notes whether it changed `subject`, a graph module or a whole program."""
    graph, constants = _content(subject, program)
    constants = [each.clone() for each in constants]
    result = run(subject)
    changed = getattr(result, "exported_program", getattr(result, "graph_module", subject))
    graph_after, constants_after = _content(changed, program)
    is_same = graph == graph_after and len(constants) == len(constants_after)
    if not (is_same and all(map(torch.equal, constants, constants_after))):
        remarks.passes_that_changed.add(label)
    return result


def _content(subject: Any, program: Any) -> tuple[list[str], list[torch.Tensor]]:
    if isinstance(subject, ExportedProgram):
        subject, program = subject.graph_module, subject
    read = (each for node in subject.graph.nodes for each in node.all_input_nodes)
    held = [attrgetter(each.target)(subject) for each in read if each.op == "get_attr"]
    if program is not None:
        held += [*program.state_dict.values(), *program.constants.values()]
    return outline(subject), [each.detach() for each in held if isinstance(each, torch.Tensor)]
