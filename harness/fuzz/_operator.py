"""How an operator of a generated graph is declared, and written as Python."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Shape: TypeAlias = tuple[int, ...]
Choices: TypeAlias = Iterable[Any] | Callable[[Shape], Iterable[Any]]
"""The values of an argument, the plainest first. A function gets the first operand's shape."""

_OPERANDS = ("x", "y", "z")


@dataclass(frozen=True)
class Operand:
    """Prints as its variable, and is indexed like its shape."""

    name: str
    shape: Shape

    def __str__(self) -> str:
        return self.name

    def __getitem__(self, dim: int) -> int:
        return self.shape[dim]

    def __len__(self) -> int:
        return len(self.shape)


class Operator:
    """`write` takes the operands `x`, `y` and `z` and some arguments, and gives an expression.

    One that starts with `nn.` makes a layer, which is then called. An argument that `write` does
    not take is added as a keyword, unless it has its first choice, which is PyTorch's default.
    """

    def __init__(
        self,
        name: str,
        write: Callable[..., str],
        *,
        ranks: Sequence[int] = (1, 2, 3, 4, 5),
        weight: float = 1,
        then: Sequence[str] = (),
        beside: Callable[[Shape, Mapping[str, Any]], Sequence[Shape]] = lambda shape, _: [shape],
        also: Sequence[str] = (),
        positive: str = "",
        setup: Sequence[str] = (),
        is_window: bool = False,
        is_write: bool = False,
        is_view: bool = False,
        **arguments: Choices,
    ) -> None:
        self.name, self._write, self.arguments = name, write, arguments
        self.ranks = ranks
        """Of its first operand."""
        self.weight = weight
        """How often it is drawn."""
        self.then = then
        """The operators that often follow it, and may be fused with it."""
        self.beside = beside
        """The shapes that a further operand may have."""
        self.names = (name, *also)
        """What `--only` knows it by."""
        self.setup = setup
        """What makes its layer look trained, each a call on it."""
        self.is_window = is_window
        """Whether it slides over an image, for which a flow may change the layout."""
        self.is_write = is_write
        """Whether it is there to write to its first operand, and not for its result."""
        self.is_view = is_view
        """Whether its result may lie in its first operand's memory."""
        self._taken = list(inspect.signature(write).parameters)
        operands = [each for each in self._taken if each in _OPERANDS]
        self.arity = len(operands)
        self.positive = operands.index(positive) if positive else None
        """The operand that must be well above zero."""

    def choices(self, shape: Shape) -> dict[str, list[Any]]:
        return {
            name: list(each(shape) if callable(each) else each)
            for name, each in self.arguments.items()
        }

    def is_keyword(self, argument: str) -> bool:
        return argument not in self._taken

    def code(self, operands: Sequence[Operand], arguments: Mapping[str, Any]) -> str:
        plainest = {k: v[0] for k, v in self.choices(operands[0].shape if operands else ()).items()}
        code = self._write(*operands, **{k: v for k, v in arguments.items() if k in self._taken})
        keywords = ", ".join(
            f"{name}={value!r}"
            for name, value in arguments.items()
            if self.is_keyword(name) and value != plainest[name]
        )
        if not keywords:
            return code
        return f"{code[:-1]}{'' if code.endswith('()') else ', '}{keywords})"
