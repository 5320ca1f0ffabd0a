"""What a search is asked for, and what it finds."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

from harness._options import Flag, option
from harness._system import JsonFormat, structure
from harness._text import counted, format_table, markdown_cell, one_line
from harness.errors import BenchFault, Cause, ModelFailure
from harness.flows import Flow
from harness.program import FlowOptions
from harness.record import CATEGORIES, OPPOSITES, Category, tally_of

_DEFAULT_GRAPHS = 100
FindingStatus: TypeAlias = Literal["new", "known", "unsupported", "fails otherwise"] | Category
FindingKey: TypeAlias = tuple[object, ...]

LATEST = "findings.json"
_FORMAT = JsonFormat("et-hil findings")
_FAILING = ("new", *OPPOSITES)
_HEADER = ["", "cause", "graphs", "operators", "test"]
# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_MARKDOWN = 60_000
_ORDER = (*_FAILING, "fails otherwise", *OPPOSITES.values(), "known", "unsupported")


def finding_key(status: str, cause: Cause) -> FindingKey:
    """Graphs with equal keys are one finding."""
    return status, *cause.group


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
    against: str | PathLike[str] | None = option(
        None,
        "the lab file of an old side: each graph is checked there too, and only what got worse "
        "fails the run",
        Flag("OLD.toml"),
    )
    known: str | PathLike[str] | None = option(
        None, "a copy of a findings.json, whose findings do not fail the run", Flag("FILE")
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
    """One cause of failures, or of a difference between two sides."""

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
    accepted_as: str = ""
    """The status that it would have, if it is `known` only because the user accepted it."""

    @property
    def key(self) -> FindingKey:
        return finding_key(self.accepted_as or self.status, self.cause)

    @property
    def fails_the_run(self) -> bool:
        return self.status in _FAILING

    @property
    def script(self) -> Path:
        """The test's model as a script that needs only PyTorch and ExecuTorch."""
        return script_beside(self.test)

    @property
    def title(self) -> str:
        cause = self.cause
        text = cause.summary
        if cause.kind == "regression":
            text = f"in {cause.check or cause.operator or 'the whole graph'}"
        return f"{text} ({self.accepted_as}, and accepted)" if self.accepted_as else text


def script_beside(test: Path) -> Path:
    return test.with_name(f"reproduce_{test.name.removeprefix('test_')}")


def accepted_in(path: str | PathLike[str], out: Path) -> set[FindingKey]:
    """The keys of the findings in a findings.json. `out` is the folder that this run writes."""
    file = Path(path).expanduser()
    if file.resolve() == (out / LATEST).resolve():
        raise BenchFault(
            f"This run replaces {file}, so the next would accept all that this one finds.",
            hint="Copy it to another place, and give the copy.",
        )
    try:
        findings = _FORMAT.read(file.read_bytes())["findings"]
        return {
            finding_key(each.get("accepted_as") or each["status"], structure(each["cause"], Cause))
            for each in findings
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise BenchFault(
            f"{file} cannot be read as accepted findings: {reason}.",
            hint="Copy the findings.json of a run, and delete the findings that you do not accept.",
        ) from error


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
    against: str = ""
    """The old side's lab file. `passed` and `weak` are then of the new side."""
    changes: Counter[str] = field(default_factory=Counter)
    """How many graphs are in each category."""
    failed_on_both: int = 0
    notes: list[str] = field(default_factory=list)
    """What is edited, how the sides differ, and what moved without failing the gate."""

    @property
    def new(self) -> list[Finding]:
        """Those that fail the run: new causes, or what got worse."""
        return [each for each in self._in_order if each.fails_the_run]

    @property
    def _in_order(self) -> list[Finding]:
        return sorted(self.findings, key=lambda f: (_ORDER.index(f.status), -f.occurrences))

    @property
    def progress(self) -> str:
        parts = [counted(self.graphs, "graph"), f"{self.passed:,} passed"]
        parts.append(tally_of({"proved little": self.weak}))
        if self.against:
            parts.append(tally_of({each: self.changes[each] for each in CATEGORIES}))
            parts.append(tally_of({"failed on both sides": self.failed_on_both}))
        else:
            parts.append(f"{counted(len(self.findings), 'cause')} ({len(self.new)} new)")
        parts.append(tally_of({"lost to bench faults": self.bench_faults}))
        return ", ".join(filter(None, parts))

    @property
    def verdict(self) -> str:
        """In a word or two."""
        if self.new:
            return "worse" if self.against else counted(len(self.new), "new cause")
        if self._fault():
            return "no proof"
        if not self.against:
            return "no new cause"
        if any(each.accepted_as for each in self.findings):
            return "worse only where that is accepted"
        return "better" if any(self.changes[each] for each in OPPOSITES.values()) else "no worse"

    @property
    def _summary(self) -> str:
        old = f", against {self.against}" if self.against else ""
        title = f"{self.flow} on {self.board}{old}, seed {self.seed}, in {self.seconds:.0f} s"
        return f"{title}: {self.progress}."

    def _rows(self) -> list[list[str]]:
        return [
            [f.status, f.title, f"{f.occurrences:,}", str(f.operators), f.test.name]
            for f in self._in_order
        ]

    def __str__(self) -> str:
        table = [format_table(_HEADER, self._rows())] if self.findings else []
        place = self.write_fault or f"The findings are in {self.folder}."
        verdict = [f"Verdict: {self.verdict}."] if self.against else []
        ending = map(one_line, [*self.notes, self._summary, place, *verdict])
        return "\n".join([*self.coverage_lines, *table, *ending])

    def as_markdown(self) -> str:
        """A summary that fits a comment on a pull request."""
        lines = [f"### Generated graphs: {self.verdict}", "", markdown_cell(self._summary), ""]
        rows = [_HEADER, ["---"] * len(_HEADER), *self._rows()] if self.findings else []
        for number, row in enumerate(rows):
            lines.append(f"| {' | '.join(row if number == 1 else map(markdown_cell, row))} |")
        lines += ["", *(f"- {markdown_cell(each)}" for each in self.notes)]
        for each in self.new:
            # Indented, it is a block of code that nothing in it can end.
            text = textwrap.indent(f"{each.message}\n\n{_text_of(each.test)}".strip(), "    ")
            details = ["", f"**{each.status.capitalize()}: {markdown_cell(each.title)}**", "", text]
            if sum(map(len, [*lines, *details])) < _LONGEST_MARKDOWN:
                lines += details
        return "\n".join(lines)

    def raise_on_new_causes(self) -> None:
        """A `ModelFailure` for those in `new`; else a `BenchFault` if the run proves nothing."""
        __tracebackhide__ = True
        if new := self.new:
            lines = [f"Generated graphs fail for {counted(len(new), 'new cause')}."]
            if self.against:
                lines = [f"Generated graphs got worse for {counted(len(new), 'cause')}."]
            for each in new:
                title = f"{each.status}: {each.title}" if self.against else each.title
                times = counted(each.occurrences, "graph")
                lines += ["", f"{title}, in {times}: {each.test}", each.message]
            lines += [self.write_fault] if self.write_fault else []
            failure = ModelFailure("\n".join(lines), logs=self.folder)
            failure.cause = new[0].cause
            raise failure.about("generated graphs", self.flow)
        if fault := self._fault():
            raise fault

    def _fault(self) -> BenchFault | None:
        if self.write_fault:
            return BenchFault(self.write_fault, hint="Free some disk space, or give another --out.")
        if self.bench_faults:
            lost = f"{self.bench_faults:,} of {counted(self.graphs, 'graph')}"
            return BenchFault(f"{lost} got no verdict. The last: {self.last_bench_fault}")
        if not self.passed:
            return BenchFault(
                f"Of {counted(self.graphs, 'graph')} none passed, so this run proves nothing.",
                hint="Check more graphs, or name further operators with --only.",
            )
        return None

    def as_json(self) -> dict[str, Any]:
        findings = [
            {
                **vars(each),
                "cause": each.cause.known(),
                "test": each.test.name,
                "script": each.script.name,
            }
            for each in self.findings
        ]
        left_out = ("folder", "coverage_lines", "write_fault")
        plain = {name: value for name, value in vars(self).items() if name not in left_out}
        return _FORMAT.stamped({**plain, "findings": findings})


def _text_of(test: Path) -> str:
    try:
        return test.read_text()
    except (OSError, ValueError):
        return ""
