"""What a user may ask of a fuzz run, in the fixture, the command or the library."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike

from harness._options import Flag, option
from harness.errors import BenchFault
from harness.flows import Flow
from harness.program import FlowOptions

_DEFAULT_GRAPHS = 100


@dataclass(frozen=True, kw_only=True)
class FuzzOptions(FlowOptions):
    flow: Flow | str | None = option(None, "the flow to test", Flag("FLOW"))
    graphs: int | None = option(
        None, f"how many to check (default: {_DEFAULT_GRAPHS}, without `minutes`)", Flag("N", int)
    )
    minutes: float | None = option(None, "draw no graph after this time", Flag("M", float))
    seed: int | None = option(
        None, "the same seed gives the same graphs (default: the test's, or 0)", Flag("S", int)
    )
    only: str | Iterable[str] = option(
        (), "operators, with commas between: every graph has one of them", Flag("OPERATORS")
    )
    out: str | PathLike[str] | None = option(
        None, "the folder for findings.json and a test for each cause", Flag("DIR")
    )
    workers: int | None = option(None, "processes (default: one for each core)", Flag("N", int))
    compile_seconds: float = option(
        300, "after which compiling one graph counts as a hang", Flag("SECONDS", float)
    )

    def __post_init__(self) -> None:
        for name in ("graphs", "minutes", "workers", "compile_seconds"):
            value, kinds = (
                getattr(self, name),
                int if name in ("graphs", "workers") else int | float,
            )
            if value is not None and not (isinstance(value, kinds) and 0 < value < math.inf):
                whole = "whole " if kinds is int else ""
                raise BenchFault(f"{name} is {value!r}.", hint=f"Give a {whole}number above 0.")

    @property
    def limits(self) -> tuple[float, float]:
        """In graphs and in seconds."""
        graphs = self.graphs or (math.inf if self.minutes else _DEFAULT_GRAPHS)
        return graphs, 60 * (self.minutes or math.inf)

    @property
    def only_names(self) -> list[str]:
        texts = [self.only] if isinstance(self.only, str) else self.only
        return [name for text in texts for name in text.replace(",", " ").split()]
