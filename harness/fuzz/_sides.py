"""The sides of a search: a board and a compiler each, and how a worker comes by them."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from harness.errors import BenchFault, ModelFailure
from harness.flows import Flow, find_flow, is_registered, load_conftest
from harness.lab import Bench, load_lab, package_folders, use_package, uses_package
from harness.run import Board


@dataclass(frozen=True)
class Project:
    """Where the user's flow and patches come from, for a process that has none of them yet."""

    flow_code: str = ""
    """An expression that gives the flow, if its name does not."""
    paths: Sequence[Path] = ()
    """The folders whose conftest.py has run, and further files that may register the flow."""


@dataclass(frozen=True)
class Side:
    board: Board
    flow: Flow
    project: Project

    @property
    def is_here(self) -> bool:
        """Whether it compiles with this process's ExecuTorch, so that a fork can do its work."""
        return uses_package(self.board.benches[0].settings)

    def shares_compiler(self, other: Side) -> bool:
        ours, theirs = (package_folders(each.board.benches[0].settings) for each in (self, other))
        return self.flow is other.flow and ours == theirs

    def flow_maker(self) -> Callable[[], Flow]:
        """What gives a worker the flow. For another ExecuTorch it can be pickled."""
        flow, project = self.flow, self.project
        if self.is_here:
            return lambda: flow
        if flow.runs_foreign_code and not (project.flow_code or is_registered(flow)):
            raise BenchFault(
                f"The flow {flow} cannot be made again with another executorch package.",
                hint="Register it in conftest.py, or make it a global of the test's file.",
            )
        settings = self.board.benches[0].settings
        return _FlowElsewhere(settings, project, flow.name, dict(flow.chosen_options))


@dataclass(frozen=True)
class _FlowElsewhere:
    settings: Mapping[str, Path]
    project: Project
    name: str
    options: Mapping[str, Any]

    def __call__(self) -> Flow:
        use_package(self.settings)
        for folder in filter(Path.is_dir, self.project.paths):
            load_conftest(folder)
        if self.project.flow_code:
            return find_flow(eval(self.project.flow_code, {"run_path": runpy.run_path}))
        for file in filter(Path.is_file, self.project.paths):
            if not is_registered(self.name):
                runpy.run_path(str(file))
        try:
            return find_flow(self.name).with_options(**self.options)
        except ModelFailure as error:
            raise BenchFault(error.message, hint="Register it in conftest.py.") from error


def board_options(board: Board) -> dict[str, Any]:
    """The keywords that open other benches as this board was opened."""
    return {name: getattr(board, name) for name in ("embed", "sanitize", "weights", "cached_pools")}


def side_of_lab(new: Side, lab: str | PathLike[str]) -> Side:
    """The same board and flow, as another lab file has them."""
    benches = load_lab(lab).counterparts(new.board.benches)
    return replace(new, board=Board(benches, **board_options(new.board)))


def stock_side(new: Side) -> Side | None:
    """The same without the user's own kernels and passes. None if it has none."""
    benches, flow = new.board.benches, new.flow
    if flow.has_own_parts and new.is_here:
        new = replace(new, flow=flow.without_own_parts())
    if any(bench.extra_sources or bench.libraries for bench in benches):
        return replace(new, board=Board([*map(_stock, benches)], **board_options(new.board)))
    return None if new.flow is flow else new


def _stock(bench: Bench) -> Bench:
    # An emulator of its own spares the lab's a change of image.
    lab_file = None if bench.emulated_here else bench.lab_file
    return replace(bench, extra_sources=(), libraries=(), lab_file=lab_file)
