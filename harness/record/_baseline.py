"""A baseline: the figures that later runs must not fall behind."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from harness.record._gate import Comparison, Entry, compare
from harness.record._matching import Identity, match, split_name
from harness.record._reference import HASH_DIGITS, BaselineEntry
from harness.record._result import Result

_FAILED = ("failed", "bench fault")


@dataclass(frozen=True)
class Baseline:
    tests: Mapping[str, BaselineEntry] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)

    def compare(self, result: Result, *, commit: str = "", gate_native: bool = False) -> Comparison:
        """With the entry of the same name."""
        return compare(self.tests.get(result.name), result, self.thresholds, commit, gate_native)

    def judge(
        self, results: Iterable[Result], *, commit: str = "", gate_native: bool = False
    ) -> list[Entry]:
        """Whole tests' results, each with its comparison if it has figures on either side."""
        entries = []
        for result, name in self._paired(results):
            comparison = None
            if name or (result.count is not None and result.matched is not False):
                reference = self.tests[name] if name else None
                comparison = compare(reference, result, self.thresholds, commit, gate_native)
            entries.append(Entry(result, comparison))
        return entries

    def unmatched(self, results: Iterable[Result]) -> list[str]:
        """The entries with no result. Those of a test that failed are not: that is news already."""
        pairs = list(self._paired(results))
        stopped = {result.test for result, _ in pairs if result.status in _FAILED}
        left = self.tests.keys() - {name for _, name in pairs}
        return sorted(name for name in left if self.test_of(name) not in stopped)

    def test_of(self, name: str) -> str:
        return split_name(name, self.tests[name].label)[0]

    def updated(self, newer: Baseline) -> Baseline:
        """With the figures of `newer`, and still the thresholds that were set here."""
        replaced: dict[str, str] = {}
        for test, identities in newer._by_test.items():
            replaced |= match(self._by_test.get(test, ()), identities)
        gone = set(replaced.values())
        tests = {name: each for name, each in self.tests.items() if name not in gone}
        for name, reference in newer.tests.items():
            old = self.tests[replaced[name]] if name in replaced else tests.get(name)
            tests[name] = replace(reference, thresholds=old.thresholds if old else {})
        return replace(self, tests=tests)

    @cached_property
    def _by_test(self) -> Mapping[str, Sequence[Identity]]:
        found: dict[str, list[Identity]] = {}
        for name in sorted(self.tests, key=lambda name: split_name(name, self.tests[name].label)):
            entry = self.tests[name]
            identity = Identity(name, entry.label, entry.flow, entry.program)
            found.setdefault(self.test_of(name), []).append(identity)
        return found

    def _paired(self, results: Iterable[Result]) -> Iterator[tuple[Result, str | None]]:
        for test, group in groupby(results, lambda result: result.test):
            own, earlier = list(group), self._by_test.get(test, ())
            later = {
                r.name: Identity(r.name, r.label, r.flow, r.program_hash[:HASH_DIGITS]) for r in own
            }
            pairs = match(earlier, list(later.values()))
            # A test that never reached the board stands for the first that it had.
            reached = any(result.conditions for result in own)
            fallback = earlier[0].name if earlier and not reached else None
            for result in own:
                yield result, pairs.get(result.name, fallback)
