"""Old against new: what changed in each subject, operator and function, and how sure that is."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from harness._text import format_table, percent
from harness.bench._statistics import least_noise
from harness.record import (
    SIGMAS,
    Baseline,
    Comparison,
    Entry,
    Result,
    Review,
    baseline_from,
    is_exact,
)

_MOST_FUNCTIONS = 15


@dataclass(frozen=True)
class Against:
    """A sweep set against old results."""

    label: str
    old: Sequence[Result]
    entries: Sequence[Entry]
    """One for each of the sweep's measurements."""
    warnings: Sequence[str] = ()

    @cached_property
    def earlier(self) -> dict[str, Result]:
        """The old results, by the names of the new ones."""
        new = [entry.result for entry in self.entries]
        return {result.name: result for result in _renamed(self.old, new)}


def judge_against(old: Sequence[Result], new: Sequence[Result]) -> list[Entry]:
    """By the gate's rule. Results of a pytest run are found by their model and flow."""
    references = baseline_from(_renamed(old, new)).tests
    baseline = Baseline(
        {
            name: replace(each, noise=max(each.noise, least_noise(each.count, "ns")))
            if each.source.unit == "ns"
            else each
            for name, each in references.items()
        }
    )
    return baseline.judge(new, gate_native=True)


def changes_table(old: Sequence[Result], entries: Sequence[Entry]) -> str:
    earlier = Against("", old, entries).earlier
    return "\n\n".join(
        "\n".join(_change(earlier.get(result.name), result, comparison))
        for result, comparison in entries
        if comparison
    )


def verdict_against(review: Review) -> str:
    outcomes, troubles = review.outcomes, review.troubles()
    if troubles:
        word = "worse" if outcomes["regressed"] else "no proof"
        return f"Verdict: {word} ({', '.join(troubles)})."
    tally = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items())
    if moves := len(review.small_moves()):
        tally += f"; {moves} moved within the threshold"
    word = "better" if outcomes["improved"] else "no slower" if outcomes["changed"] else "no change"
    return f"Verdict: {word} ({tally})."


def _renamed(old: Sequence[Result], new: Sequence[Result]) -> list[Result]:
    def is_alike(one: Result, other: Result) -> bool:
        if "warm operator" in (one.count_of, other.count_of):
            return False  # Points of a grid may differ in nothing but their names.
        same_start = bool(one.operators) and one.operators[0] in other.operators[:1]
        same_program = one.program_hash == other.program_hash != ""
        return (one.model, one.flow) == (other.model, other.flow) and (same_start or same_program)

    by_name = {result.name: result for result in old}
    found = []
    for result in new:
        alike = [] if result.name in by_name else [x for x in old if is_alike(x, result)]
        if match := by_name.get(result.name) or (alike[0] if len(alike) == 1 else None):
            found.append(replace(match, test=result.test, part=1, suffix="", label=""))
    return found


def _change(old: Result | None, new: Result, comparison: Comparison) -> Iterator[str]:
    title = new.name.partition("::")[2]
    if old is None or new.conditions is None or comparison.change is None:
        yield f"{title}: not compared, since {(*comparison.unchecked, 'it is new')[0]}"
        return
    unit = new.conditions.unit
    figures = f"{percent(comparison.change)}, {old.count:,} -> {new.count:,} {unit}"
    if new.count_of:
        kinds = dict.fromkeys(filter(None, (old.count_of, new.count_of)))
        figures += f" ({' -> '.join(kinds)})"
    yield f"{title}: {comparison.outcome}. {figures}; {_certainty(comparison, unit)}"
    yield from (f"  {each.text}" for each in comparison.findings if each.measure != "latency")
    yield from (f"  {line}" for line in comparison.growth)
    yield from (f"  differs in {line}" for line in comparison.differences)
    yield _moves("operator", old.counts_by_operator(), new.counts_by_operator())
    if old.functions and new.functions:
        yield _moves("function (sampled)", old.functions, new.functions, _MOST_FUNCTIONS)
    elif new.functions:
        yield "The old side has no counts by function, which --functions records."


def _certainty(comparison: Comparison, unit: str) -> str:
    if is_exact(unit):
        return "the counts are exact"
    assert comparison.change is not None and comparison.limit
    # The limit is at least so many deviations wide, so this errs towards doubt.
    deviations = SIGMAS * abs(math.log1p(comparison.change)) / math.log1p(comparison.limit)
    if deviations > SIGMAS:
        return f"sure, at {deviations:.1f} standard deviations or more"
    return f"noise and the threshold allow {comparison.limit:.2%}"


def _moves(
    title: str, old: Mapping[str, int], new: Mapping[str, int], most: int | None = None
) -> str:
    def row(name: str) -> list[str]:
        before, after = old.get(name, 0), new.get(name, 0)
        change = "new" if not before else "gone" if not after else percent(after / before - 1)
        return [name, f"{before:,}", f"{after:,}", f"{after - before:+,}", change]

    names = sorted({**new, **old}, key=lambda name: -abs(new.get(name, 0) - old.get(name, 0)))
    header = [title, "old", "new", "difference", "change"]
    return format_table(header, map(row, names[:most]), right=range(1, 5), rule=True)
