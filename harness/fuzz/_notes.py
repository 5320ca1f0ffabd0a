"""What a search says besides its findings: what is edited, and how two sides differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from harness._text import counted, percent
from harness.fuzz._attempts import AttemptOutcome
from harness.fuzz._differences import comparison_of
from harness.lab import edit_remarks
from harness.record import code_changes


class RunNotes:
    def __init__(self) -> None:
        self._new: dict[str, str] = {}
        self._old: dict[str, str] = {}
        self._totals: dict[str, Counter[str]] = {}
        """By what is counted, its sum on each side over the graphs that passed on both."""
        self._compared = 0
        self._kernels: set[str] = set()
        self._unchecked: set[str] = set()

    def add(self, new: AttemptOutcome) -> None:
        old = new.old
        # A worker that died names no versions, and a board none before its first run.
        before = old or new
        for ours, theirs in (
            (new.versions, before.versions),
            (new.board_versions, before.board_versions),
        ):
            if ours and theirs:
                self._new |= ours
                self._old |= theirs
        if not (
            (how := comparison_of(new)) and how.reference and old and old.result and new.result
        ):
            return
        self._compared += 1
        self._kernels.update(code_changes(how.reference, new.result))
        has_counts = bool(old.result.count and new.result.count and how.change is not None)
        if not has_counts:
            self._unchecked.add("Speed was not compared, since this board gave no steady counts.")
        for side, result in (("old", old.result), ("new", new.result)):
            figures = {"bytes of programs": round(result.metrics["program_bytes"])}
            if has_counts and result.conditions:
                figures[result.conditions.unit] = result.count or 0
            for name, figure in figures.items():
                self._totals.setdefault(name, Counter())[side] += figure

    def lines(self) -> list[str]:
        differences = _differences(self._old, self._new)
        if self._compared and not differences:
            differences = ["The sides have the same package, libraries and sources."]
        moved = [
            f"Over the {counted(self._compared, 'graph')} that passed on both sides: "
            f"{percent(sums['new'] / sums['old'] - 1)}, {sums['old']:,} -> {sums['new']:,} {name}."
            for name, sums in self._totals.items()
            if sums["old"] != sums["new"]
        ]
        kernels = [f"The {line}." for line in sorted(self._kernels)]
        edits = [] if self._old != self._new else edit_remarks([self._new])
        return [*edits, *differences, *moved, *kernels, *self._unchecked]


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [
        f"The sides differ in {name}: {old.get(name, 'none')} -> {new.get(name, 'none')}."
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    ]
