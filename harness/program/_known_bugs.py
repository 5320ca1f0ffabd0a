"""Matches a failure with the known bugs of its backend."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness._graphs import operator_name, operator_nodes, origin_fields
from harness.errors import Cause, HarnessError, ModelFailure, noting_trouble
from harness.flows import Backend, Form, KnownBug, Scene
from harness.program._program import Program
from harness.program.pte import Instruction, ListSpec, Method, TensorSpec

if TYPE_CHECKING:
    from harness.program.compiler import Source


def note_known_bug(failure: ModelFailure, bug: KnownBug) -> None:
    text = f"This matches a known bug in ExecuTorch, {bug.name}: {bug.text}"
    failure.because(known_bug=bug.name).add("known bug", text)


def known_bug_of(
    program: Program,
    cause: Cause,
    method: Method,
    instruction: Instruction | None,
    seen: Scene,
) -> KnownBug | None:
    """Whoever caused it: the caller must rule out the user's own passes and kernels."""
    scene = replace(seen, viewed=forms(method, method.views.values()))
    if instruction:
        scene = replace(
            scene,
            kernel=instruction.name,
            operands=forms(method, instruction.inputs),
            results=forms(method, instruction.outputs),
            arguments=[_plain(method, index) for index in instruction.arguments],
        )
    graphs = program._graphs
    return _first_that_strikes(program.backend, cause, scene, graphs.source if graphs else None)


@contextmanager
def recognizing_known_bugs(
    source: Source, compile_again: Callable[[Source], object]
) -> Iterator[None]:
    """Around compiling. A bug is ExecuTorch's only if it is there without the user's own parts."""
    try:
        yield
    except ModelFailure as error:
        with noting_trouble("Looking among the known bugs", trouble := list[str]()):
            if bug := _bug_of_compiling(source, error.cause, compile_again):
                note_known_bug(error, bug)
        error.add("trouble", *trouble)
        raise


def _bug_of_compiling(
    source: Source, cause: Cause, compile_again: Callable[[Source], object]
) -> KnownBug | None:
    bug = _first_that_strikes(source.flow.backend, cause, Scene(), source)
    if not (bug and source.flow.has_own_parts):
        return bug
    try:
        compile_again(replace(source, flow=source.flow.without_own_parts()))
    except ModelFailure as plain:
        return bug if plain.cause.known_bug == bug.name else None
    return None


def _first_that_strikes(
    backend: Backend, cause: Cause, scene: Scene, source: Source | None
) -> KnownBug | None:
    candidates = [bug for bug in backend.known_bugs if bug.may_be(cause)]
    if candidates and source:
        with suppress(HarnessError):
            scene = _with_model(scene, source, cause)
    for bug in candidates:
        # A rule may ask for an instruction or an operator that this failure does not have.
        with suppress(LookupError, AttributeError):
            if bug.strikes(scene):
                return bug
    return None


def _with_model(scene: Scene, source: Source, cause: Cause) -> Scene:
    from harness.program.compiler import export_methods

    modules = (each.graph_module for each in export_methods(source).values())
    nodes = [n for module in modules for n in operator_nodes(module) if operator_name(n.target)]
    there = [each for each in nodes if origin_fields(each)[1:] == (cause.layer, cause.source)]
    named = [each for each in there if origin_fields(each)[0] == cause.operator]
    return replace(scene, nodes=nodes, node=next(iter(named or there), None))


def forms(method: Method, indices: Iterable[int]) -> list[Form]:
    specs = (method.values[index] for index in indices)
    return [Form(x.shape, x.dim_order, x.dtype) for x in specs if isinstance(x, TensorSpec)]


def _plain(method: Method, index: int) -> Any:
    spec = None if index == -1 else method.values[index]  # As the `:` in x[:, i] is stored.
    if isinstance(spec, ListSpec):
        return [_plain(method, item) if spec.of_values else item for item in spec.items]
    return getattr(spec, "value", None)
