"""Unrolls a GRU, an LSTM or a plain RNN into a linear layer for each gate and step.

No quantizer has a pattern for these layers or their cells, so they would stay in float.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from harness._graphs import (
    Editor,
    arguments_of,
    shape,
    short_name_of,
)
from harness.flows._adaptations._parts import part

aten = torch.ops.aten

_GATES = {"gru": 3, "lstm": 4, "rnn_tanh": 1, "rnn_relu": 1}

State = list[Node | None]
"""The hidden state, and for an LSTM the cell state. None stands for zeros."""


def rewrite(editor: Editor) -> None:
    for node in editor.nodes(*_GATES, *(f"{kind}_cell" for kind in _GATES)):
        given, kind = arguments_of(node), short_name_of(node).removesuffix("_cell")
        held = given.get("params") or [each for each in node.args[2:] if each is not None]
        states = given["hx"] if kind == "lstm" else [given["hx"]]
        is_unsteady = given.get("train") and given["dropout"]
        if "input" not in given or is_unsteady or not all(map(editor.is_constant, held)):
            continue
        if "params" in given:
            editor.replace(node, _unrolled(editor, kind, given, states))
            continue
        weights = (editor.value(given[name]) for name in ("w_ih", "w_hh", "b_ih", "b_hh"))
        state = [_unless_zero(editor, each) for each in states]
        after = _Cell(editor, kind, *weights).step(given["input"], state)
        editor.replace(node, after if kind == "lstm" else after[0])


def _unrolled(editor: Editor, kind: str, given: dict[str, Any], states: list[Node]) -> list[Node]:
    """Returns the output, and then the last states."""
    time, directions = int(given["batch_first"]), 2 if given["bidirectional"] else 1
    steps = [_taken(editor, given["input"], time, n) for n in range(shape(given["input"])[time])]
    weights = list(map(editor.value, given["params"]))
    each = len(weights) // (given["num_layers"] * directions)
    starts = [_unless_zero(editor, state) for state in states]
    last_states = []
    for layer in range(given["num_layers"]):
        outputs = []
        for direction in range(directions):
            number = layer * directions + direction
            own = weights[number * each : (number + 1) * each]
            own[2:2] = [] if given["has_biases"] else [None, None]
            cell, hidden = _Cell(editor, kind, *own), []
            state: Any = [start and _taken(editor, start, 0, number) for start in starts]
            for step in steps[::-1] if direction else steps:
                state = cell.step(step, state)
                hidden.append(state[0])
            outputs.append(hidden[::-1] if direction else hidden)
            last_states.append(state)
        steps = [_joined(editor, both, 1) for both in zip(*outputs, strict=True)]
    finals = (_stacked(editor, each, 0) for each in zip(*last_states, strict=True))
    return [_stacked(editor, steps, time), *finals]


@dataclass
class _Cell:
    editor: Editor
    kind: str
    from_input: torch.Tensor
    from_state: torch.Tensor
    input_bias: torch.Tensor | None
    state_bias: torch.Tensor | None
    projection: torch.Tensor | None = None

    def __post_init__(self) -> None:
        zeros = self.from_input.new_zeros(len(self.from_input))
        biases = (zeros if each is None else each for each in (self.input_bias, self.state_bias))
        gates = _GATES[self.kind]
        self._biases = [each.chunk(gates) for each in biases]
        self._weights = [
            list(map(self.editor.constant, each.chunk(gates)))
            for each in (self.from_input, self.from_state)
        ]

    def step(self, x: Node, state: State) -> list[Node]:
        call, h = self.editor.call, state[0]
        if self.kind == "lstm":
            return self._lstm_step(x, h, state[1])
        if self.kind == "gru":
            return [self._gru_step(x, h)]
        activation = aten.tanh.default if self.kind == "rnn_tanh" else aten.relu.default
        return [call(activation, self._gate(0, x, h))]

    def _lstm_step(self, x: Node, h: Node | None, c: Node | None) -> list[Node]:
        call = self.editor.call
        admitted = call(aten.sigmoid.default, self._gate(0, x, h))
        new = call(aten.mul.Tensor, admitted, call(aten.tanh.default, self._gate(2, x, h)))
        if c is not None:
            kept = call(aten.mul.Tensor, call(aten.sigmoid.default, self._gate(1, x, h)), c)
            new = call(aten.add.Tensor, kept, new)
        shown = call(aten.sigmoid.default, self._gate(3, x, h))
        hidden = call(aten.mul.Tensor, shown, call(aten.tanh.default, new))
        if self.projection is not None:
            hidden = call(aten.linear.default, hidden, self.editor.constant(self.projection))
        return [hidden, new]

    def _gru_step(self, x: Node, h: Node | None) -> Node:
        call = self.editor.call
        proposed = self._linear(0, 2, x, self._biases[0][2])
        if h is not None or self.state_bias is not None:
            reset, bias = call(aten.sigmoid.default, self._gate(0, x, h)), self._biases[1][2]
            recalled = (
                self._linear(1, 2, h, bias)
                if h
                else self.editor.constant(bias.expand(shape(reset)))
            )
            proposed = call(aten.add.Tensor, proposed, call(aten.mul.Tensor, reset, recalled))
        new = call(aten.tanh.default, proposed)
        update = call(aten.sigmoid.default, self._gate(1, x, h))
        if h is None:
            return call(aten.sub.Tensor, new, call(aten.mul.Tensor, update, new))
        change = call(aten.mul.Tensor, update, call(aten.sub.Tensor, h, new))
        return call(aten.add.Tensor, new, change)

    def _gate(self, gate: int, x: Node, h: Node | None) -> Node:
        """A state of zeros is left out, because it could not be calibrated."""
        from_input = self._linear(0, gate, x, self._biases[0][gate] + self._biases[1][gate])
        if h is None:
            return from_input
        return self.editor.call(aten.add.Tensor, from_input, self._linear(1, gate, h, None))

    def _linear(self, side: int, gate: int, x: Node, bias: torch.Tensor | None) -> Node:
        """Each step has its own bias, which is quantized with the scale of that step's input."""
        own = [] if bias is None else [self.editor.constant(bias)]
        return self.editor.call(aten.linear.default, x, self._weights[side][gate], *own)


def _unless_zero(editor: Editor, state: Node) -> Node | None:
    return None if editor.is_constant(state) and not editor.value(state).any() else state


def _taken(editor: Editor, tensor: Node, dim: int, index: int) -> Node:
    sizes = [size for axis, size in enumerate(shape(tensor)) if axis != dim]
    return editor.reshape(part(editor, tensor, dim, index, index + 1), sizes)


def _joined(editor: Editor, tensors: Sequence[Node], dim: int) -> Node:
    return editor.call(aten.cat.default, list(tensors), dim) if len(tensors) > 1 else tensors[0]


def _stacked(editor: Editor, matrices: Sequence[Node], dim: int) -> Node:
    sizes = list(shape(matrices[0]))
    sizes.insert(dim, len(matrices))
    return editor.reshape(_joined(editor, matrices, dim), sizes)
