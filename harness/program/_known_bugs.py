"""Matches a failure with the known bugs of its backend, and names one that proves itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness._graphs import operator_name, operator_nodes, origin_fields, origin_number, short_name
from harness.errors import Cause, HarnessError, ModelFailure, noting_trouble
from harness.flows import Backend, Form, KnownBug, Scene, Witness, find_flow, is_at
from harness.program._program import Program
from harness.program._proof import Prover, under_proof
from harness.program.pte import Instruction, ListSpec, Method, TensorSpec

if TYPE_CHECKING:
    from torch.fx import Node

    from harness.program.compiler import Source


def matching_bugs(
    program: Program,
    cause: Cause,
    method: Method,
    sample: tuple[Any, ...],
    instruction: Instruction | None,
    seen: Scene,
) -> list[KnownBug]:
    """The bugs whose rules match. The caller must rule out the user's own passes and kernels."""
    kernels = [each.name for each in method.instructions]
    scene = replace(seen, viewed=forms(method, method.views.values()), kernels=kernels)
    if _is_smaller_than_planned(program, method, sample):
        scene = replace(scene, resized=list(_with_dynamic_results(method, instruction)))
    origins = []
    if instruction:
        scene = replace(
            scene,
            kernel=instruction.name,
            operands=forms(method, instruction.inputs),
            results=forms(method, instruction.outputs),
            arguments=[_plain(method, index) for index in instruction.arguments],
        )
        parts = program._method_notes(method.name).parts
        origins = [each.origin for each in parts if each.instruction == instruction.index]
    source = program._graphs.source if program._graphs else None
    return _that_strike(program.backend, cause, scene, source, origins)


def _is_smaller_than_planned(program: Program, method: Method, sample: tuple[Any, ...]) -> bool:
    specs = [method.values[index] for index in method.inputs]
    if not any(isinstance(each, TensorSpec) and each.dynamic for each in specs):
        return False
    pairs = zip(specs, program.prepare_inputs(sample, method.name), strict=True)
    return any(
        spec.shape != getattr(x, "shape", None) for spec, x in pairs if isinstance(spec, TensorSpec)
    )


def _with_dynamic_results(method: Method, last: Instruction | None) -> Iterator[str]:
    """Yields nothing if `last` itself has no dynamic tensor."""

    def has_dynamic(indices: Iterable[int]) -> bool:
        return any(getattr(method.values[index], "dynamic", False) for index in indices)

    if last is None or has_dynamic((*last.inputs, *last.outputs)):
        for each in method.instructions[: last.index + 1 if last else None]:
            if has_dynamic(each.outputs):
                yield each.name


def name_proved_bug(
    failure: ModelFailure, bugs: Sequence[KnownBug], prover: Prover, *, is_compiling: bool = False
) -> None:
    """Names in the failure the first of `bugs` that proves itself, or else says why none does."""
    doubts = []
    for bug in bugs:
        if not under_proof.get():
            if not (witness := _witness_for(bug, failure.cause, prover, is_compiling)):
                continue
            if (proof := prover.prove(bug, witness)).status != "alive":
                doubts.append(f"It looks like {bug.name}, and is taken for new: {proof.reason}.")
                continue
        text = f"This matches a known bug in ExecuTorch, {bug.name}: {bug.text}"
        failure.because(known_bug=bug.name).add("known bug", text)
        return
    failure.add("known bug", *doubts)


def _witness_for(bug: KnownBug, cause: Cause, prover: Prover, is_compiling: bool) -> Witness | None:
    """The first witness of the same operator, in this flow or a base of it.

    A witness that compiles says nothing of a compiler that raises. For any other failure, such a
    witness is the closer one.
    """
    fitting = [
        each
        for each in bug.witnesses
        if is_at(each.operator, cause)
        and each.applies_on(prover.cpu)
        and isinstance(prover.backend, type(find_flow(each.flow).backend))
    ]
    raising = [each for each in fitting if each.found_by == "compiler"]
    compiling = [each for each in fitting if each.found_by != "compiler"]
    return next(iter(raising if is_compiling else [*compiling, *raising]), None)


@contextmanager
def recognizing_known_bugs(
    source: Source, compile_again: Callable[[Source], object]
) -> Iterator[None]:
    """Around compiling. A bug is ExecuTorch's only if it is there without the user's own parts."""
    try:
        yield
    except ModelFailure as error:
        flow = source.flow
        with noting_trouble("Looking among the known bugs", trouble := list[str]()):
            bugs = _that_strike(flow.backend, error.cause, Scene(), source)
            if bugs and flow.has_own_parts:
                name = _bug_without_own_parts(source, compile_again)
                bugs = [bug for bug in bugs if bug.name == name]
            cpu = flow.options.get("cpu", "")
            prover = Prover(flow.backend, cpu, lambda case, *_: compile_again(case))
            name_proved_bug(error, bugs, prover, is_compiling=True)
        error.add("trouble", *trouble)
        raise


def _bug_without_own_parts(source: Source, compile_again: Callable[[Source], object]) -> str:
    try:
        compile_again(replace(source, flow=source.flow.without_own_parts()))
    except ModelFailure as plain:
        return plain.cause.known_bug
    return ""


def _that_strike(
    backend: Backend, cause: Cause, scene: Scene, source: Source | None, origins: Sequence[int] = ()
) -> list[KnownBug]:
    only = under_proof.get()
    candidates = [bug for bug in ([only] if only else backend.known_bugs) if bug.may_be(cause)]
    scenes = [scene]
    if candidates and source:
        with suppress(HarnessError):
            nodes = _operators_of(source)
            at_fault = _at_fault(nodes, cause, origins) or [None]
            scenes = [replace(scene, nodes=nodes, node=each) for each in at_fault]
    return [bug for bug in candidates if any(_strikes(bug, each) for each in scenes)]


def _strikes(bug: KnownBug, scene: Scene) -> bool:
    # A rule may ask for an instruction or an operator that this failure does not have.
    with suppress(LookupError, AttributeError):
        return bool(bug.strikes(scene))
    return False


def _operators_of(source: Source) -> list[Node]:
    from harness.program.compiler import export_methods

    modules = (each.graph_module for each in export_methods(source).values())
    return [n for module in modules for n in operator_nodes(module) if operator_name(n.target)]


def _at_fault(nodes: Sequence[Node], cause: Cause, origins: Sequence[int]) -> Sequence[Node | None]:
    """The model's operators that the failure may mean: one, unless a line has several alike.

    `origins` are the numbers of the operators that the instruction at fault came from.
    """
    there = [each for each in nodes if origin_fields(each)[1:] == (cause.layer, cause.source)]
    numbered = [each for each in there if origin_number(each) in origins]
    named = [x for x in there if short_name(origin_fields(x)[0]) == short_name(cause.operator)]
    return numbered or named or there


def forms(method: Method, indices: Iterable[int]) -> list[Form]:
    specs = (method.values[index] for index in indices)
    return [
        Form(x.shape, x.dim_order, x.dtype, x.dynamic) for x in specs if isinstance(x, TensorSpec)
    ]


def _plain(method: Method, index: int) -> Any:
    spec = None if index == -1 else method.values[index]  # As the `:` in x[:, i] is stored.
    if isinstance(spec, ListSpec):
        return [_plain(method, item) if spec.of_values else item for item in spec.items]
    return getattr(spec, "value", None)
