"""The state that a model keeps from call to call must survive export and quantization.

Export keeps only buffers, so it loses a plain attribute or a global. The test for those is an
experiment: one copy of the model is called again and again, with its buffers put back each time,
and must always answer as a new copy does. Quantization can then still fold a buffer away.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from typing import Any, Literal

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness._graphs import (
    flatten,
    is_conversion,
    origin_fields,
    repeatably,
    short_name_of,
    state_nodes,
)
from harness.errors import Mismatch, ModelFailure
from harness.program.compiler._export import export_methods
from harness.program.compiler._notes import OperatorOrigin
from harness.program.compiler._quantize import Quantized, quantize
from harness.program.compiler._source import Source, cloned, copy_module, flat, refilled
from harness.program.compiler._torchao import observing_rewrites
from harness.program.samples import Sample

# A model whose attributes change gets this many calls. Its counters are then moved far ahead.
_CALLS = 64
_LATER_CALLS = (100, 1000, 1024, 10**4, 10**6, 10**9)
# A library may sum in another order at another address.
_NOISE = 1e-6
_MODULE_OWN = frozenset(vars(torch.nn.Module()))
_DEEPEST = 3

_Call = tuple[str, Sample, list[Any]]
"""A method, its inputs, and what a new copy of the model returns for them."""
State = Mapping[int, tuple[str, OperatorOrigin]]
"""By its identity, each buffer that a graph writes and also reads: its name and first reader."""


How = Literal["dropped", "folded", "split"]
_HOW = {
    "dropped": "no longer both reads and writes it",
    "folded": "takes it for a constant, as convert_pt2e does with any buffer that is quantized",
    "split": "reads it under one name and writes it under another",
}


def require_no_hidden_state(source: Source) -> None:
    if isinstance(source.model, torch.fx.GraphModule):
        return
    model, changed = copy_module(source.model), dict[str, None]()
    with repeatably(), torch.no_grad(), _filling_empty_tensors():
        calls = list(_first_calls(source))
        start = _attributes(model)
        for number, call in enumerate(islice(cycle(calls), max(_CALLS, 2 * len(calls))), 1):
            _require_same(source, model, call, changed)
            now = _attributes(model)
            changed |= {name: None for name in now if now[name] != start.get(name)}
            if not changed and number > len(calls):
                return
        _require_same_far_ahead(source, model, calls, changed)


class _DoesNotRun(Exception):
    pass


def _first_calls(source: Source) -> Iterator[_Call]:
    """Yields each example and two inputs near it, since a running maximum needs other values."""
    for factor in (1, 2, -0.5):
        for method, example in source.examples.items():
            sample = refilled(example, [_varied(value, factor) for value in flat(example)])
            with suppress(_DoesNotRun):  # Export, or the reference, reports that.
                yield method, sample, _outputs(copy_module(source.model), method, sample)


def _varied(value: Any, factor: float) -> Any:
    if factor == 1 or not isinstance(value, torch.Tensor):
        return value
    if value.is_floating_point() and value.element_size() > 1:
        return value * factor + (factor - 1) / 8  # An example of zeros varies too.
    return value


def _outputs(model: torch.nn.Module, method: str, sample: Sample) -> list[Any]:
    sample = cloned(sample)
    torch.manual_seed(0)
    try:
        result = (model if method == "forward" else getattr(model, method))(
            *sample, **sample.kwargs
        )
    except Exception as error:  # The user's own code may raise anything.
        raise _DoesNotRun from error
    return [x.clone() if isinstance(x, torch.Tensor) else x for x in flatten(result)[0]]


def _require_same(
    source: Source, model: torch.nn.Module, call: _Call, changed: Mapping[str, None]
) -> None:
    method, sample, wanted = call
    for name, initial in source.model.named_buffers(remove_duplicate=False):
        owner, _, member = name.rpartition(".")
        setattr(model.get_submodule(owner), member, initial.clone())
    try:
        outputs = _outputs(model, method, sample)
    except _DoesNotRun:  # A new copy did run on it.
        raise _hidden_state(source.name, list(changed)) from None
    if len(outputs) != len(wanted) or not all(map(_is_same, outputs, wanted)):
        raise _hidden_state(source.name, list(changed))


def _require_same_far_ahead(
    source: Source, model: torch.nn.Module, calls: list[_Call], changed: Mapping[str, None]
) -> None:
    """A count of calls may matter only after a thousand of them."""
    for name in changed:
        owner, _, member = name.rpartition(".")
        module = model.get_submodule(owner)
        first = getattr(source.model.get_submodule(owner), member, None)
        if type(first) is int and type(last := getattr(module, member, None)) is int:
            step = round((last - first) / _CALLS)
            for count in _LATER_CALLS if step else ():
                setattr(module, member, first + step * (count - 1))
                for call in islice(cycle(calls), 2):
                    _require_same(source, model, call, {name: None})


def _is_same(value: Any, wanted: Any) -> bool:
    if not (isinstance(value, torch.Tensor) and isinstance(wanted, torch.Tensor)):
        return not isinstance(wanted, int | float) or repr(value) == repr(wanted)
    if (value.shape, value.dtype) != (wanted.shape, wanted.dtype):
        return False
    if not (value.is_floating_point() or value.is_complex()):
        return torch.equal(value, wanted)
    wide = torch.complex128 if value.is_complex() else torch.float64
    value, wanted = value.to(wide), wanted.to(wide)
    largest = float(wanted.abs().nan_to_num(0, 0).max()) if wanted.numel() else 0
    return torch.allclose(value, wanted, rtol=0, atol=_NOISE * largest, equal_nan=True)


def _attributes(model: torch.nn.Module) -> dict[str, object]:
    """A fingerprint of each plain attribute and parameter, by its path in the model."""
    found = {}
    for path, module in model.named_modules():
        own = {name: value for name, value in vars(module).items() if name not in _MODULE_OWN}
        for name, value in (own | dict(module.named_parameters(recurse=False))).items():
            found[f"{path}.{name}" if path else name] = _fingerprint(value, _DEEPEST)
    return found


def _fingerprint(value: Any, depth: int) -> object:
    if isinstance(value, torch.Tensor):
        return value.shape, repr(value.sum().item()) if value.element_size() > 1 else id(value)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, int | float | str | None):
        return repr(value)
    if not depth or isinstance(value, torch.nn.Module) or callable(value):
        return type(value)
    members = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if members is not None:
        return [_fingerprint(each, depth - 1) for each in members.values()]
    if hasattr(value, "__len__") and hasattr(value, "__iter__"):
        return [_fingerprint(each, depth - 1) for each in value]
    return type(value)


@contextmanager
def _filling_empty_tensors() -> Iterator[None]:
    """Fills new empty tensors, or what `torch.empty` happens to hold would pass for state."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def _hidden_state(name: str, changed: list[str]) -> ModelFailure:
    where = "Look for a global or a class's attribute that it changes, or random numbers that "
    where += "do not come from PyTorch."
    if changed:
        where = f"A call changes {', '.join(f'self.{each}' for each in changed)}."
    return ModelFailure(
        f"{name} keeps state that export cannot see: it answers the same inputs differently after "
        f"other calls, and its program would forget them. {where}",
        hint="Keep the state in a tensor made with register_buffer, and update that in place, as "
        "with self.h.copy_(new). Or make it an input and an output, with feedback=.",
    ).because(stage="export", layer=changed[0].rpartition(".")[0] if changed else "")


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
    hint = "Fix that pass."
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
        elif short_name_of(user) == "copy" and user.args[0] is node:
            continue
        elif user.users or user.is_impure():
            yield user
