"""The tensors that are alive when most is."""

from __future__ import annotations

from itertools import accumulate

from harness._graphs import short_name
from harness.program import Instruction, Method, TensorSpec
from harness.size._size import LiveTensor, Peak, Role

_LAYERS_NAMED = 2


def layer_of(instruction: Instruction) -> str:
    """Names an instruction by its module, or else by its operator and number.

    A delegate call of many modules is named by its first and last.
    """
    modules = instruction.module.split(", ")
    if len(modules) > _LAYERS_NAMED:
        return f"{modules[0]} to {modules[-1]}"
    return instruction.module or f"({short_name(instruction.name)} {instruction.index})"


def find_peak(method: Method) -> Peak | None:
    lives = _lifetimes(method)
    if not lives:
        return None
    changes = [0] * (len(method.instructions) + 1)
    for first, last, tensor in lives:
        changes[first] += tensor.nbytes
        changes[last + 1] -= tensor.nbytes
    totals = list(accumulate(changes))[:-1]
    at = method.instructions[totals.index(max(totals))]
    alive = [tensor for first, last, tensor in lives if first <= at.index <= last]
    return Peak(at.index, at.name, layer_of(at), tuple(sorted(alive, key=lambda t: -t.nbytes)))


def _lifetimes(method: Method) -> list[tuple[int, int, LiveTensor]]:
    """Returns each planned tensor, with the instruction that writes it and the last that reads it.
    """
    if not method.instructions:
        return []
    end = len(method.instructions) - 1
    births: dict[int, tuple[int, LiveTensor]] = {}
    deaths: dict[int, int] = {}
    same_bytes = dict(method.views)

    def use(index: int, at: int) -> int:
        while index in same_bytes:
            index = same_bytes[index]
        deaths[index] = max(at, deaths.get(index, 0))
        return index

    def write(index: int, at: int, layer: str, role: Role) -> None:
        spec = method.values[index := use(index, at)]
        if index in method.locations and isinstance(spec, TensorSpec) and spec.nbytes:
            births.setdefault(index, (at, LiveTensor(layer, role, str(spec), spec.nbytes)))

    for index in method.state:
        write(index, 0, method.state_names.get(index, ""), "state")
    for index in method.inputs:
        write(index, 0, "", "input")
    for call in method.instructions:
        for index in call.inputs:
            use(index, call.index)
        for index in call.outputs:
            # A result that shares its memory with an input is that input, updated or reshaped.
            place = method.locations.get(index)
            bases = [i for i in call.inputs if i != index and method.locations.get(i) == place]
            if place and bases and use(bases[0], call.index) != index:
                same_bytes[index] = bases[0]
            write(index, call.index, layer_of(call), "result")
        for index in call.scratch:
            write(index, call.index, layer_of(call), "scratch")
    for index in (*method.outputs, *method.state):
        use(index, end)
    return [(first, deaths[index], tensor) for index, (first, tensor) in births.items()]
