"""What a fuzz run found, as objects, as text and as files."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from harness._system import write_atomically
from harness._text import counted, format_table, json_text, one_line
from harness.errors import BenchFault, Cause, ModelFailure

FindingStatus: TypeAlias = Literal["new", "known", "unsupported"]

FINDINGS_FILE = "findings.json"
_VERSION = 1
_ORDER = ("new", "known", "unsupported")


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
    bench_faults: int = 0
    """The graphs that have no verdict."""
    last_bench_fault: str = ""
    seconds: float = 0
    is_finished: bool = False
    findings: list[Finding] = field(default_factory=list)
    coverage: dict[str, Any] = field(default_factory=dict)
    coverage_lines: list[str] = field(default_factory=list, repr=False)

    @property
    def new(self) -> list[Finding]:
        return [each for each in self.findings if each.status == "new"]

    @property
    def progress(self) -> str:
        causes = f"{counted(len(self.findings), 'cause')} ({len(self.new)} new)"
        faults = f", {self.bench_faults:,} lost to bench faults" if self.bench_faults else ""
        return f"{counted(self.graphs, 'graph')}, {self.passed:,} passed, {causes}{faults}"

    def __str__(self) -> str:
        rows = [
            [f.status, f.cause.summary, f"{f.occurrences:,}", str(f.operators), f.test.name]
            for f in sorted(self.findings, key=lambda f: (_ORDER.index(f.status), -f.occurrences))
        ]
        table = [format_table(["", "cause", "graphs", "operators", "test"], rows)] if rows else []
        title = f"{self.flow} on {self.board}, seed {self.seed}, in {self.seconds:.0f} s"
        place = one_line(f"The findings are in {self.folder}.")
        return "\n".join([*self.coverage_lines, *table, f"{title}: {self.progress}.", place])

    def raise_on_new_causes(self) -> None:
        """A `ModelFailure` if there is one; else a `BenchFault` if a graph has no verdict."""
        __tracebackhide__ = True
        if new := self.new:
            lines = [f"Generated graphs fail for {counted(len(new), 'new cause')}."]
            for each in new:
                times = counted(each.occurrences, "graph")
                lines += ["", f"{each.cause.summary}, in {times}: {each.test}", each.message]
            failure = ModelFailure("\n".join(lines), logs=self.folder)
            failure.cause = new[0].cause
            raise failure.about("generated graphs", self.flow)
        if self.bench_faults:
            lost = f"{self.bench_faults:,} of {counted(self.graphs, 'graph')}"
            raise BenchFault(f"{lost} got no verdict. The last: {self.last_bench_fault}")

    def file_for(self, cause: Cause) -> Path:
        """A name that no other finding of this run has."""
        stem = "test_" + re.sub(r"[^a-z0-9]+", "_", cause.summary.casefold()).strip("_")[:80]
        taken = {each.test.stem for each in self.findings}
        names = (stem if n == 1 else f"{stem}_{n}" for n in range(1, len(taken) + 2))
        return self.folder / f"{next(each for each in names if each not in taken)}.py"

    def save(self) -> None:
        findings = [
            {**vars(each), "cause": each.cause.known(), "test": each.test.name}
            for each in self.findings
        ]
        plain = {k: v for k, v in vars(self).items() if k not in ("folder", "coverage_lines")}
        content = {"format": "et-hil findings", "version": _VERSION, **plain, "findings": findings}
        write_atomically(self.folder / FINDINGS_FILE, json_text(content, indent=1).encode())
