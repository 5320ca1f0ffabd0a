"""The link of the chain between the lowered graph and a delegate's hardware."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from torch.fx import GraphModule

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"


@dataclass(frozen=True)
class WrongLayer:
    """Where a partition leaves the graph that it was converted from."""

    description: str
    operator: str = ""
    """The model's own, with its module and line."""
    origin: tuple[str, ...] = ()
    """The same as (operator, module, line), or nothing."""


class Partition(ABC):
    """The integer graph of one delegate call, as a converter handed it to a vendor's compiler.

    Inputs and outputs are the call's, in PyTorch's logical layout.
    """

    runner: str
    """What `run` is, in a message."""
    converter: str
    """Who is at fault if `run` differs from the graph that the call replaced."""
    vendor: str
    """Who is at fault if the board differs from `run`."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    @abstractmethod
    def allowance(self, inputs: Sequence[Array]) -> list[int]:
        """For each output, by how many steps hardware that rounds another way may differ."""

    @abstractmethod
    def first_wrong_layer(
        self, replaced: GraphModule, inputs: Sequence[Array]
    ) -> WrongLayer | None:
        """None if rounding explains all that differs from the graph that the call replaced."""

    @abstractmethod
    def report(
        self, inputs: Sequence[Array], outputs: Mapping[str, Sequence[Array]]
    ) -> dict[str, bytes]:
        """The files of a bug report. `outputs` has what others made of the inputs, by name."""

    @abstractmethod
    def saved(self) -> dict[str, bytes]:
        """By file suffix, what `Backend.restored_partition` needs."""
