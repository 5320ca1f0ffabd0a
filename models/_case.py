"""One model of the zoo or of the catalogue."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches

import torch

from harness.errors import ModelFailure
from harness.flows import built_in_flows

Inputs = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Case:
    name: str
    operator: str
    """The operator under test, as `assert_accelerated` knows it. Empty for a whole network."""
    _make_model: Callable[[], torch.nn.Module] = field(repr=False)
    _make_inputs: Callable[[], Inputs] = field(repr=False)
    accelerated: tuple[str, ...] = ()
    """The flows that must accelerate the operator, or all of the network."""
    quick: bool = False
    """Whether it is in the suites' default subset."""
    flows: tuple[str, ...] = tuple(flow.name for flow in built_in_flows())
    """The flows that it runs in."""
    feedback: Mapping[str, int] | None = field(default=None, compare=False)
    """The value to pass as `feedback=`, if the model streams."""

    def build(self) -> tuple[torch.nn.Module, Inputs]:
        """Returns the model in eval mode and its example inputs, the same on every call."""
        with _seeded(self.name):
            return self._make_model().eval(), self._make_inputs()

    def samples(self, count: int, seed: int = 0) -> list[Inputs]:
        """Returns more inputs like the example."""
        with _seeded(f"{self.name} {seed}"):
            return [self._make_inputs() for _ in range(count)]


def find(name: str, cases: Iterable[Case], where: str) -> Case:
    known = {case.name: case for case in cases}
    if name in known:
        return known[name]
    nearest = get_close_matches(name, known, n=5, cutoff=0)
    raise ModelFailure(f"The {where} has no {name!r}.", hint=f"Nearest: {', '.join(nearest)}.")


@contextmanager
def _seeded(text: str) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(zlib.crc32(text.encode()))
        yield
