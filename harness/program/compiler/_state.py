"""A buffer that a model keeps from call to call must still be kept once it is quantized."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness._graphs import is_conversion, origin_fields, short_name_of, state_nodes
from harness.errors import Mismatch
from harness.program.compiler._export import export_methods
from harness.program.compiler._notes import OperatorOrigin
from harness.program.compiler._quantize import Quantized, quantize
from harness.program.compiler._source import Source
from harness.program.compiler._torchao import observing_rewrites

State = Mapping[int, tuple[str, OperatorOrigin]]
"""By its identity, each buffer that a graph writes and also reads: its name and first reader."""


How = Literal["dropped", "folded", "split"]
_HOW = {
    "dropped": "no longer both reads and writes it",
    "folded": "takes it for a constant, as convert_pt2e does with any buffer that is quantized",
    "split": "reads it under one name and writes it under another",
}


def kept_state(module: GraphModule, *, by_one_name: bool = False) -> State:
    """A buffer with several names still works in PyTorch, but cannot be exported."""
    state = state_nodes(module)
    names = Counter(key for key, _ in {(id(buffer), node.target) for node, buffer in state.items()})
    return {
        id(buffer): (str(node.target), OperatorOrigin(*origin_fields(reader)))
        for node, buffer in reversed(state.items())
        if (reader := next(_readers(node), None)) and (names[id(buffer)] == 1 or not by_one_name)
    }


def quantize_keeping_state(
    source: Source,
    method: str,
    exported: ExportedProgram,
    observe: Callable[[str, GraphModule], None],
) -> Quantized:
    """Raises if a buffer that was state no longer is, whether or not any sample would show it."""
    states: list[tuple[str, State]] = []
    is_split = False

    def note(step: str, module: GraphModule) -> None:
        states.append((step, kept_state(module, by_one_name=is_split)))
        observe(step, module)

    quantized = quantize(source, method, exported, note)
    if len(kept_state(quantized.module, by_one_name=True)) >= len(states[0][1]):
        return quantized
    is_split = len(states[-1][1]) >= len(states[0][1])
    states.clear()
    with observing_rewrites(note):
        quantize(source, method, export_methods(source)[method], note)
    before, steps = states[0][1], [step for step, _ in states]
    first = next(n for n, (_, state) in enumerate(states) if len(state) < len(before))
    buffer, reader = next(each for key, each in before.items() if key not in states[first][1])
    how: How = "split" if is_split else "dropped" if "prepare_pt2e" in steps[first:] else "folded"
    raise _state_lost(source, buffer, reader, steps[first], how)


def _state_lost(
    source: Source, buffer: str, reader: OperatorOrigin, step: str, how: How
) -> Mismatch:
    hint = "Mend that pass."
    if how != "dropped" and not source.flow.options["keep_state"]:
        hint = "Pass keep_state=True (--keep-state), or make the state an input and an output."
    return Mismatch(
        f"{source.name} loses its state in the {source.flow} flow, so that every call would start "
        f"from the first value of the buffer {buffer}: the graph {_HOW[how]}.\n"
        f"First wrong pass: {step}.\nFirst diverging operator: {reader}.",
        hint=hint,
    ).because(
        culprit="rewrite",
        stage="quantize",
        wrong_pass=step,
        operator=reader.operator,
        layer=reader.module,
        source=reader.source,
    )


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        if user.op == "call_module" or is_conversion(short_name_of(user)):
            yield from _readers(user)
        elif not (short_name_of(user) == "copy" and user.args[0] is node):
            yield from [user] * (bool(user.users) or user.is_impure())
