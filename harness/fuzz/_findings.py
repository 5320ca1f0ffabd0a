"""What a search is asked for, and what it finds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

from harness._options import Flag, option
from harness._system import JsonFormat
from harness._text import counted, format_table, one_line
from harness.errors import BenchFault, Cause, ModelFailure
from harness.flows import Flow
from harness.program import FlowOptions

_DEFAULT_GRAPHS = 100
FindingStatus: TypeAlias = Literal["new", "known", "unsupported"]

_FORMAT = JsonFormat("et-hil findings")
_ORDER = ("new", "known", "unsupported")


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


@dataclass
class Finding:
    """One cause of failures."""

    cause: Cause
    status: FindingStatus
    message: str
    """Of the failure of its test."""
    test: Path
    """The smallest model so far that fails for this cause, as a pytest file."""
    first_graph: int
    operators: int = 0
    """In that model."""
    is_shrunk: bool = False
    occurrences: int = 1
    seen_at: Counter[str] = field(default_factory=Counter)
    """How often each operator was at fault."""


@dataclass
class FuzzReport:
    board: str
    flow: str
    seed: int
    folder: Path
    graphs: int = 0
    passed: int = 0
    weak: int = 0
    """The further graphs that passed against a reference which wrong code could match too."""
    bench_faults: int = 0
    """The graphs that have no verdict."""
    last_bench_fault: str = ""
    seconds: float = 0
    is_finished: bool = False
    findings: list[Finding] = field(default_factory=list)
    coverage: dict[str, Any] = field(default_factory=dict)
    coverage_lines: list[str] = field(default_factory=list, repr=False)
    write_fault: str = ""
    """Why the folder does not have all of it."""

    @property
    def new(self) -> list[Finding]:
        return [each for each in self.findings if each.status == "new"]

    @property
    def progress(self) -> str:
        causes = f"{counted(len(self.findings), 'cause')} ({len(self.new)} new)"
        faults = f", {self.bench_faults:,} lost to bench faults" if self.bench_faults else ""
        weak = f", {self.weak:,} proved little" if self.weak else ""
        return f"{counted(self.graphs, 'graph')}, {self.passed:,} passed{weak}, {causes}{faults}"

    def __str__(self) -> str:
        rows = [
            [f.status, f.cause.summary, f"{f.occurrences:,}", str(f.operators), f.test.name]
            for f in sorted(self.findings, key=lambda f: (_ORDER.index(f.status), -f.occurrences))
        ]
        table = [format_table(["", "cause", "graphs", "operators", "test"], rows)] if rows else []
        title = f"{self.flow} on {self.board}, seed {self.seed}, in {self.seconds:.0f} s"
        place = one_line(self.write_fault or f"The findings are in {self.folder}.")
        return "\n".join([*self.coverage_lines, *table, f"{title}: {self.progress}.", place])

    def raise_on_new_causes(self) -> None:
        """A `ModelFailure` if there is one; else a `BenchFault` if a verdict or a file is lost."""
        __tracebackhide__ = True
        if new := self.new:
            lines = [f"Generated graphs fail for {counted(len(new), 'new cause')}."]
            for each in new:
                times = counted(each.occurrences, "graph")
                lines += ["", f"{each.cause.summary}, in {times}: {each.test}", each.message]
            lines += [self.write_fault] if self.write_fault else []
            failure = ModelFailure("\n".join(lines), logs=self.folder)
            failure.cause = new[0].cause
            raise failure.about("generated graphs", self.flow)
        if self.write_fault:
            raise BenchFault(self.write_fault, hint="Free some disk space, or give another --out.")
        if self.bench_faults:
            lost = f"{self.bench_faults:,} of {counted(self.graphs, 'graph')}"
            raise BenchFault(f"{lost} got no verdict. The last: {self.last_bench_fault}")

    def as_json(self) -> dict[str, Any]:
        findings = [
            {**vars(each), "cause": each.cause.known(), "test": each.test.name}
            for each in self.findings
        ]
        left_out = ("folder", "coverage_lines", "write_fault")
        plain = {name: value for name, value in vars(self).items() if name not in left_out}
        return _FORMAT.stamped({**plain, "findings": findings})
