"""A graph written as Python, line by line. Each line is run, which gives the next its shapes."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from typing import Any

import torch
from torch import nn

from harness.fuzz._graph import Graph, Leaf, Node, Operand, OperatorCall, Sizes
from harness.fuzz._operators import KEPT_ABOVE_ZERO
from harness.fuzz._samples import random_code

_LAYER = re.compile(r"nn\.[A-Z]")


class InvalidGraph(Exception):
    """PyTorch refuses it, or an operand is outside its operator's domain."""


class Draft:
    def __init__(self, sample: int = 0) -> None:
        self.nodes: dict[int, Node] = {}
        self.names: dict[int, str] = {}
        self.members: dict[int, tuple[str, str]] = {}
        """The name and the making of each layer, constant and buffer."""
        self.code: dict[int, str] = {}
        """The expression of each call and input."""
        self.data: dict[str, Any] = {}
        """What those expressions read from `DATA`."""
        self._values: dict[int, torch.Tensor] = {}
        self._module = nn.Module()
        self._scope: dict[str, Any] = {"torch": torch, "nn": nn, "self": self._module}
        self._scope |= {"DATA": self.data, "inf": torch.inf, "nan": torch.nan, "sample": sample}
        self._used: Counter[str] = Counter()

    @staticmethod
    def of(graph: Graph, sample: int = 0) -> Draft:
        draft = Draft(sample)
        for number, node in graph.nodes.items():
            draft.add(number, node)
        return draft

    def value(self, number: int) -> torch.Tensor:
        return self._values[number]

    def shape(self, number: int) -> Sizes:
        return tuple(self._values[number].shape)

    def has_weights(self, number: int) -> bool:
        """Whether that call has a layer of its own, with parameters."""
        layer = getattr(self._module, self.members[number][0]) if number in self.members else None
        return isinstance(layer, nn.Module) and bool(list(layer.parameters()))

    def is_positive(self, number: int) -> bool:
        node = self.nodes[number]
        return node.is_positive if isinstance(node, Leaf) else node.operator is KEPT_ABOVE_ZERO

    def add(self, number: int, node: Node) -> None:
        """Raises `InvalidGraph`, and can then be added to as before."""
        stem = (
            node.operator.name
            if isinstance(node, OperatorCall)
            else node.role.replace("input", "x")
        )
        name = f"{stem}_{self._used[stem] + 1}" if self._used[stem] else stem
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                add = self._add_call if isinstance(node, OperatorCall) else self._add_leaf
                value = add(number, node, name)  # type: ignore[arg-type]
        except Exception as error:
            self.members.pop(number, None)
            raise InvalidGraph(error) from error
        self._used[stem] += 1
        self.nodes[number], self._values[number] = node, value
        self._scope[self.names[number]] = value

    def _add_leaf(self, number: int, leaf: Leaf, name: str) -> torch.Tensor:
        code = random_code(leaf)
        if leaf.data:
            self.data[name] = list(leaf.data) if leaf.role == "input" else leaf.data[0]
            code = f"DATA[{name!r}]{'[sample]' if leaf.role == 'input' else ''}.clone()"
        self.names[number] = name if leaf.role == "input" else f"self.{name}"
        if leaf.role == "input":
            self.code[number] = code
            return self._run(code)
        self.members[number] = name, code
        setattr(self._module, name, value := self._run(code))
        return value

    def _add_call(self, number: int, call: OperatorCall, name: str) -> torch.Tensor:
        operator = call.operator
        if operator.positive is not None and not self.is_positive(call.reads[operator.positive]):
            raise InvalidGraph(f"{name} needs a positive operand")
        if operator.indexes and not self._has_valid_indices(call):
            raise InvalidGraph(f"{name} may be given an index that is out of range")
        operands = [Operand(self.names[each], self.shape(each)) for each in call.reads]
        code = operator.code(operands, call.arguments)
        if _LAYER.match(code):
            if call.shares is None:
                dtype = self.value(call.reads[0]).dtype
                layer = eval(code, self._scope).eval()
                if dtype.is_floating_point and dtype != torch.float32 and layer.state_dict():
                    layer, code = layer.to(dtype), f"{code}.to({dtype})"
                self.members[number] = name, code
                setattr(self._module, name, layer)
            member = self.members[number if call.shares is None else call.shares][0]
            code = f"self.{member}({operands[0]})"
        value, earlier = (
            self._run(code),
            sum(isinstance(n, OperatorCall) for n in self.nodes.values()),
        )
        self.names[number], self.code[number] = f"t{earlier + 1}", code
        return value

    def _has_valid_indices(self, call: OperatorCall) -> bool:
        assert call.operator.indexes
        leaf = self.nodes[call.reads[1]]
        valid = call.operator.indexes(self.shape(call.reads[0]), call.arguments)
        given = leaf.indices if isinstance(leaf, Leaf) else None
        return bool(given and given[0] in valid and given[-1] in valid)

    def _run(self, code: str) -> torch.Tensor:
        value = eval(code, self._scope)
        assert isinstance(value, torch.Tensor)
        return value


def is_channels_last(value: torch.Tensor) -> bool:
    return value.is_contiguous(memory_format=torch.channels_last) and not value.is_contiguous()
