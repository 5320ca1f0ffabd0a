"""Old against new: which results are paired, what changed in them, and what could mislead."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from harness._text import counted, format_table, one_line, percent
from harness.bench._measurement import Measurement, least_noise
from harness.image import own_sources
from harness.record import (
    BENCHMARKS,
    CATEGORIES,
    OPERATORS_ALONE,
    SIGMAS,
    Baseline,
    Comparison,
    Entry,
    Result,
    Review,
    baseline_from,
    edits_in,
    failed_tests,
    is_exact,
    tally_of,
)
from harness.run import OpCount

_MOST_FUNCTIONS = 15
# What stands before the function in the name of a subject that is FILE.py:NAME or MODULE:NAME.
_FILE = re.compile(rf"(?<=^{BENCHMARKS}::).*?:(?=\w+\[)")
_BUILD = {"toolchain": "the compiler", "runtime_options": "the libraries' optimization"}


@dataclass(frozen=True)
class Against:
    """A sweep set against old results."""

    label: str
    old: Sequence[Result]
    entries: Sequence[Entry]
    """One for each of the sweep's measurements."""
    warnings: Sequence[str] = ()
    review: Review | None = None
    """The review of the run, which has the verdict."""

    @cached_property
    def earlier(self) -> dict[str, Result]:
        """The old results, by the names of the new ones."""
        new = [entry.result for entry in self.entries]
        return {result.name: result for result in counterparts(self.old, new)}


def judge_against(old: Sequence[Result], new: Sequence[Result]) -> list[Entry]:
    """By the gate's rule, for the whole call and for the operators alone.

    Either may be too small a part of the other to show there. Results of a pytest run are found by
    their model and flow.
    """
    matches = counterparts(old, new)
    # A test's counts by operator are of one pass, and so too noisy to be judged.
    if not all(map(is_benchmark, old)):
        return _judged(matches, new)
    whole = _judged([*map(_steadied, matches)], [*map(_steadied, new)])
    alone = _judged(
        [each.operators_alone() for each in matches], [each.operators_alone() for each in new]
    )
    return [
        Entry(result, _joined(call, own))
        for result, (_, call), (_, own) in zip(new, whole, alone, strict=True)
    ]


def _steadied(result: Result) -> Result:
    """On a host, a call is the sum of its steps. Each is the least of many passes, so is steady."""
    if result.count and result.operators and result.conditions and result.conditions.unit == "ns":
        return replace(result, count=sum(op.ticks for op in result.operators))
    return result


def _judged(old: Sequence[Result], new: Sequence[Result]) -> list[Entry]:
    baseline = Baseline(
        {
            name: replace(each, noise=max(each.noise, least_noise(each.count, "ns")))
            if each.source.unit == "ns"
            else each
            for name, each in baseline_from(old).tests.items()
        }
    )
    return baseline.judge(new, gate_native=True)


def _joined(call: Comparison | None, own: Comparison | None) -> Comparison | None:
    if not (call and own and own.findings):
        return call
    more = [
        each._replace(measure=OPERATORS_ALONE, text=f"{OPERATORS_ALONE}: {each.text}")
        for each in own.findings
    ]
    findings = sorted((*call.findings, *more), key=lambda finding: not finding.worse)
    outcome: Any = "regressed" if findings[0].worse else "improved"
    return replace(call, outcome=outcome, findings=tuple(findings))


def changes_table(old: Sequence[Result], entries: Sequence[Entry]) -> str:
    earlier = Against("", old, entries).earlier
    return "\n\n".join(
        "\n".join(_change(earlier.get(result.name), result, comparison))
        for result, comparison in entries
        if comparison
    )


def kernels_table(against: Against, entries: Sequence[Entry]) -> str:
    """The kernels whose exact counts moved, each summed over these entries."""
    before, after = Counter[str](), Counter[str]()
    for new, comparison in entries:
        old = against.earlier.get(new.name)
        if not (old and new.conditions and comparison and comparison.change is not None):
            continue
        if is_exact(new.conditions.unit):
            like_old = new.operators_alone() if old.is_partial else new
            for totals, result in ((before, old), (after, like_old)):
                for op in result.operators:
                    totals[op.name] += op.ticks
    moved = [name for name in before | after if before[name] != after[name]]
    were, are = ({name: totals[name] for name in moved} for totals in (before, after))
    return _moves("kernel, over all points", were, are) if moved else ""


def verdict_against(review: Review, measurements: Sequence[Measurement] = ()) -> str:
    """The changes by category, if there are any, and the verdict."""
    changes = tally_of({each: review.categories[each] for each in CATEGORIES})
    lines = [*map(one_line, edits_in(review)), f"Changes: {changes}." if changes else ""]
    return "\n".join([*filter(None, lines), _verdict(review, measurements)])


def _verdict(review: Review, measurements: Sequence[Measurement]) -> str:
    outcomes, troubles = review.outcomes, review.troubles()
    if troubles:
        word = "worse" if outcomes["regressed"] or outcomes["newly fails"] else "no proof"
        return f"Verdict: {word} ({', '.join(troubles)})."
    remarks = [tally_of(outcomes)]
    if moves := len(review.small_moves()):
        remarks.append(f"{moves} moved within the threshold")
    if weak := sum(bool(m.doubts) for m in measurements):
        remarks.append(f"{counted(weak, 'result')} checked less")
    if outcomes["improved"] or outcomes["newly passes"]:
        word = "better"
    elif moves:
        word = "within the threshold"
    else:
        word = "no slower" if outcomes["changed"] else "no change"
        if review.compared < outcomes.total():
            word += " in what was compared"
        if any(m.unit == "ns" for m in measurements):
            remarks.append("a host's times show no change under about twofold")
    return f"Verdict: {word} ({'; '.join(remarks)})."


def _change(old: Result | None, new: Result, comparison: Comparison) -> Iterator[str]:
    title = new.name.partition("::")[2]
    if old and failed_tests([old]):
        yield f"{title}: newly passes"
        return
    if comparison.reference and failed_tests([new]):
        yield f"{title}: newly fails"
        yield from (f"  {line}" for line in comparison.explanation())
        return
    if old is None or new.conditions is None or comparison.change is None:
        yield f"{title}: not compared, since {(*comparison.unchecked, 'it is new')[0]}"
        return
    unit = new.conditions.unit
    if comparison.reference and comparison.reference.count == _steadied(old).count:
        old, new = _steadied(old), _steadied(new)
    figures = f"{percent(comparison.change)}, {old.count:,} -> {new.count:,} {unit}"
    if new.count_of:
        kinds = dict.fromkeys(filter(None, (old.count_of, new.count_of)))
        figures += f" ({' -> '.join(kinds)})"
    words = ", ".join(comparison.categories) or comparison.outcome
    yield f"{title}: {words}. {figures}; {_certainty(comparison, unit)}"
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


def counterparts(old: Sequence[Result], new: Sequence[Result]) -> list[Result]:
    """The old results under the names of the new. One that could stand for several is left out."""
    by_name = {result.name: result for result in old}
    tests = [result for result in old if not is_benchmark(result)]
    pairs = []
    for result in new:
        found = [by_name[result.name]] if result.name in by_name else []
        found = found or _without_file(result, by_name)
        found = found or [each for each in tests if _is_alike(each, result)]
        if len(found) == 1:
            pairs.append((found[0], result))
    claims = Counter(match.name for match, _ in pairs)
    return [
        replace(match, test=result.test, part=1, suffix="", label="")
        for match, result in pairs
        if claims[match.name] == 1 or match.name == result.name
    ]


def is_benchmark(result: Result) -> bool:
    return result.test.startswith(f"{BENCHMARKS}::")


def _without_file(result: Result, by_name: dict[str, Result]) -> list[Result]:
    """Stored results may be named for the function alone, and numbered where two had one name."""
    bare = _FILE.sub("", result.name, count=1)
    return [by_name[name] for name in (bare, f"{bare} (2)") if name in by_name]


def _is_alike(test: Result, new: Result) -> bool:
    """A test's result has no subject's name, so it is known by its model, flow and two ends."""
    if (test.model, test.flow) != (new.model, new.flow):
        return False
    return test.program_hash == new.program_hash != "" or _ends(test) == _ends(new) != []


def _ends(result: Result) -> list[OpCount]:
    """Returns the first and the last operator, without their counts and positions."""
    ops = result.operators
    return [replace(op, index=0, ticks=0) for op in (*ops[:1], *ops[-1:])]


def unfairness(old: Sequence[Result], new: Sequence[Measurement], elf: Path | None) -> list[str]:
    """Warnings. `elf` is the image that `new` was measured on."""
    results = [m.result for m in new if m.result]
    return [*_built_differently(old, results), *_idle_sources(elf, new), *_lacks(old)]


def _lacks(old: Sequence[Result]) -> Iterator[str]:
    if failed := [each for each in old if each.status == "failed"]:
        yield (
            f"The old side has {counted(len(failed), 'failure')}, and no counts of those to "
            f"compare with. The first is {failed[0].name.partition('::')[2]}."
        )
    if any(result.is_partial for result in old):
        yield (
            "The old side's points have only their operators' counts, so whole calls, memory and "
            "errors were not compared. Measure that side again."
        )


def _built_differently(old: Sequence[Result], new: Sequence[Result]) -> Iterator[str]:
    before, after = (
        next((each.origin.versions for each in side if each.conditions), None)
        for side in (old, new)
    )
    if before is None or after is None:
        return
    found = [
        f"{title} was {before[name]} and is {after[name]}"
        for name, title in _BUILD.items()
        if name in before and name in after and before[name] != after[name]
    ]
    if before.get("own_options") != after.get("own_options"):
        sides = (("old", before), ("new", after))
        found += [f"on the {n} side {x['own_options']}" for n, x in sides if "own_options" in x]
    for difference in found:
        yield f"The two sides were built differently, which may itself move counts: {difference}."


def _idle_sources(elf: Path | None, measurements: Sequence[Measurement]) -> Iterator[str]:
    """The image's `extra_sources` that had no part in these counts, as far as the board tells."""
    sources = own_sources(elf) if elf else []
    ops = [op for m in measurements for op in m.operators]
    if lines := [line for op in ops for line in op.functions]:
        files = {PurePath(line.source.rpartition(":")[0]).name for line in lines}
        functions = {line.function for line in lines}
        idle = [
            each
            for each in sources
            if each.name not in files and not any(map(each.defines, functions))
        ]
    else:
        names = {op.name for op in ops}
        # Without samples, only ExecuTorch's kernels are known to have run or not.
        live = [
            each
            for each in sources
            if each.registers or (each.operators & names if each.operators else each.library)
        ]
        idle = [each for each in sources if each not in live and (each.operators or not live)]
    for source in idle if ops else ():
        yield (
            f"{source.name} replaced nothing that ran, so these counts say nothing of it. "
            + (
                f"These subjects do not reach its part of {source.library}."
                if source.library
                else "It defines no function of the install's libraries."
            )
        )
