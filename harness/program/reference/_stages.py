"""A model's graph after each step from export to the last pass, and what PyTorch gets from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node, map_arg

from harness import _graphs
from harness.flows import Backend
from harness.program.compiler import (
    GraphsOf,
    OperatorOrigin,
    callable_graph,
    content_digest,
    is_quantized,
)
from harness.program.reference._calls import Calls, Followed, Outputs
from harness.program.reference._rewrites import Rewrites
from harness.program.reference._running import Midway


@dataclass(frozen=True)
class Stage:
    after: str
    """The pass or step that made it. Empty for a graph that was met between passes."""
    outputs: Outputs | None
    """None if PyTorch cannot run it."""
    followed: Followed | None
    """What the graph that it is held to gives, when that rounds as this one did."""
    is_quantized: bool = False
    """Before lowering: whether quantize operators have taken the place of the observers."""
    is_changed: bool = True
    """Whether it differs from the graph before it."""
    waiting: tuple[OperatorOrigin, ...] = ()
    """The operators that have been given integers, for a later pass to lower them."""
    stranded: tuple[OperatorOrigin, ...] = ()
    """The operators that waited in the graph before it, and that no pass will lower any more."""


def stages_of_quantizing(run: Calls, graphs: GraphsOf, rewrites: Rewrites) -> list[Stage]:
    """Quantizes the model again, and runs its graph after each step."""
    exported, stages = graphs.exported(), list[Stage]()
    rounded_tensors = None
    with suppress(Exception):  # The stages that round can then not be judged.
        rounded_tensors = rewrites.rounded_tensors()

    def observe(after: str, module: GraphModule) -> None:
        now, outputs, followed = {"forward": module}, None, None
        rounds = is_quantized(module) and not is_quantized(exported["forward"])
        with suppress(Exception):  # Between two passes a graph need not be one that runs.
            if not rounds:
                outputs, tensors = run.recorded(now, "laid out" if stages else "given", keep=True)
                followed = run.following(exported, tensors, "given")
            elif rounded_tensors is not None:
                outputs = rewrites.as_returned(run.recorded(now, "laid out")[0])
                followed = run.following(now, rounded_tensors, "laid out")
                followed = Followed(rewrites.as_returned(followed.outputs) or [], followed.losses)
        stages.append(Stage(after, outputs, followed, rounds))

    graphs.quantize_again(observe)
    return stages


def stages_of_lowering(run: Calls, graphs: GraphsOf) -> list[Stage]:
    """Lowers the model again, and runs its graph around each pass."""
    flow, quantized = graphs.source.flow, graphs.quantized
    stages: list[Stage] = []
    passes: list[str] = []
    before: list[Any] = []
    unfinished: set[tuple[object, ...]] = set()

    def observe(after: str, program: ExportedProgram) -> None:
        nonlocal before, unfinished
        passes.extend(flow.stands_for(after) if after else ())
        waiting = _waiting(program, flow.backend, passes)
        left = (x for x in program.graph.nodes if _as_called(x) in unfinished)
        stranded = tuple(each for each in _origins(left) if each not in waiting)
        nodes: set[Node] = set()
        outputs = followed = None
        with suppress(Exception):  # Between two passes a graph need not be one that runs.
            lowered = {"forward": callable_graph(program)}
            outputs, tensors = run.recorded(
                lowered, runner=Midway, keep=True, passes=passes, unfinished=nodes
            )
            followed = run.following_program(quantized, tensors)
        now = [
            *_graphs.outline(program.graph_module),
            content_digest(list({**program.state_dict, **program.constants}.values())),
        ]
        stage = Stage(after, outputs, followed, is_changed=now != before)
        stages.append(replace(stage, waiting=waiting, stranded=stranded))
        before, unfinished = now, set(map(_as_called, nodes))

    graphs.lower_again(observe=observe)
    return stages


def _waiting(
    program: ExportedProgram, backend: Backend, passes: Sequence[str]
) -> tuple[OperatorOrigin, ...]:
    nodes = _graphs.operator_nodes(program.graph_module)
    return _origins(x for x in nodes if backend.operator_of(x, passes) is not x.target)


def _origins(nodes: Iterable[Node]) -> tuple[OperatorOrigin, ...]:
    return tuple(OperatorOrigin(*at) for at in map(_graphs.origin_fields, nodes) if at)


def _as_called(node: Node) -> tuple[object, ...]:
    """Something that is the same after a pass that has left the node alone."""
    arguments = map_arg((node.args, node.kwargs), lambda _: None)
    return _graphs.origin_fields(node), node.target, repr(arguments)
