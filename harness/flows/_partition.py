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
    """The first layer at which a partition differs from the graph that it was converted from."""

    description: str
    operator: str = ""
    """The model's operator that the layer came from, with its module and line, as text."""
    origin: tuple[str, ...] = ()
    """The same operator as (operator, module, line). It is empty if that is unknown."""


@dataclass(frozen=True)
class CompiledLayer:
    """One layer of a partition, compiled as a delegate call of its own."""

    partition: Partition
    processed: bytes
    """What the vendor's compiler made of it, as the delegate takes it."""
    inputs: Sequence[int]
    outputs: Sequence[int]


@dataclass(frozen=True)
class CompiledLayers:
    """A partition as one delegate call for each layer. Its tensors are known by number."""

    layers: Sequence[CompiledLayer]
    tensors: Mapping[int, tuple[str, tuple[int, ...]]]
    """The dtype and shape of each."""
    inputs: Sequence[int]
    outputs: Sequence[int]


class Partition(ABC):
    """The integer graph of one delegate call, as a converter handed it to a vendor's compiler.

    Inputs and outputs are the call's, in PyTorch's logical layout.
    """

    runner: str
    """The name that messages give to what executes `run`."""
    converter: str
    """Who is at fault if `run` differs from the graph that the call replaced."""
    vendor: str
    """Who is at fault if the board differs from `run`."""

    @property
    @abstractmethod
    def is_one_layer(self) -> bool:
        """Whether it rounds only once, so that no error can add up inside it."""

    @property
    @abstractmethod
    def origins(self) -> list[int]:
        """The numbers of the model's operators that it computes, as far as they are known."""

    @property
    @abstractmethod
    def operators(self) -> str:
        """Its operators, as the integer graph calls them."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    @abstractmethod
    def laid_out(self, inputs: Sequence[Array]) -> list[Array]:
        """Returns the call's inputs as the integer graph and its layers take them."""

    @abstractmethod
    def allowance(self, inputs: Sequence[Array]) -> list[int]:
        """Returns for each output how many steps hardware that rounds differently may be off."""

    @abstractmethod
    def rounds_once_to(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        """Whether one rounding explains how these outputs differ from those of `run`."""

    @abstractmethod
    def first_wrong_layer(
        self, replaced: GraphModule, inputs: Sequence[Array]
    ) -> WrongLayer | None:
        """Compares with the graph that the call replaced. Returns None if only rounding differs."""

    @abstractmethod
    def report(
        self, inputs: Sequence[Array], outputs: Mapping[str, Sequence[Array]]
    ) -> dict[str, bytes]:
        """Returns the files of a bug report.

        `outputs` has the results to compare, by their source.
        """

    @abstractmethod
    def saved(self) -> dict[str, bytes]:
        """Returns what `Backend.restored_partition` needs, by file suffix."""
