"""The gate: whether a result is worse than its reference, and why."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from harness._metrics import METRICS, TICKS, Metric
from harness._text import error_text, percent, size
from harness.lab import EDITS
from harness.record._limits import ENOUGH_VALUES, SIGMAS, is_exact, resolve_thresholds
from harness.record._reference import HASH_DIGITS, BaselineEntry
from harness.record._result import Result, kernel_of, short_commit

GateOutcome: TypeAlias = Literal[
    "regressed", "improved", "changed", "unchanged", "new", "not compared"
]

Category: TypeAlias = Literal[
    "newly fails", "slower", "larger", "less accurate", "no longer accelerated",
    "newly passes", "faster", "smaller", "more accurate", "newly accelerated",
]  # fmt: skip
"""What every comparison of old and new calls a change."""

OPPOSITES: Mapping[Category, Category] = {
    "newly fails": "newly passes",
    "slower": "faster",
    "larger": "smaller",
    "less accurate": "more accurate",
    "no longer accelerated": "newly accelerated",
}
"""Each category of what got worse, with that of the opposite change."""
CATEGORIES = (*OPPOSITES, *OPPOSITES.values())
OPERATORS_ALONE = "operators alone"
"""The measure of a finding about the count without quantizing and dequantizing."""
INVALID_COUNT = "the board's counter disagreed with its second clock, so the count is invalid"
NOISY_TIMES = "times in ns are too noisy to gate on (--gate-native does so all the same)"

# A kernel is gated by itself from this share of the total.
_KERNEL_SHARE = 0.05
# Below these an error is rounding: a few units in float32's last place, or none of a step.
_ERROR_FLOORS = {"abs": 1e-6, "lsb": 0.01}
_MOST_OPERATORS_NAMED = 5
_KERNEL_GROWTH = 0.05
_KERNEL_CODE = ("runtime_hash", "own_sources", "own_options", "toolchain")
_CONDITION_NAMES = ("board", "unit", "clock in Hz", "memory placement")


class GateFinding(NamedTuple):
    measure: str
    """latency, memory, error, delegation, or the name of a metric."""
    worse: bool
    text: str
    pool: str = ""
    """The one whose memory moved."""
    gist: str = ""
    """It in a few words, without the figures."""

    @property
    def category(self) -> Category:
        unit = METRICS[self.measure].unit if self.measure in METRICS else ""
        worse: Category = "less accurate"
        if self.measure in ("latency", OPERATORS_ALONE) or unit == TICKS:
            worse = "slower"
        elif self.measure == "memory" or unit == "bytes":
            worse = "larger"
        elif self.measure in ("delegation", "accelerated"):
            worse = "no longer accelerated"
        return worse if self.worse else OPPOSITES[worse]


@dataclass(frozen=True)
class Comparison:
    outcome: GateOutcome
    reference: BaselineEntry | None = None
    findings: tuple[GateFinding, ...] = ()
    change: float | None = None
    """The count's change as a fraction, or None where counts were not compared."""
    limit: float | None = None
    """How large `change` may be, the noise allowed for."""
    moved: tuple[str, ...] = ()
    """The operators that account for the findings, the largest move first."""
    differences: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    """Why something, or everything, was not compared."""
    growth: tuple[str, ...] = ()
    """What changed in the program's size and kernels, and is neither better nor worse."""

    @property
    def categories(self) -> list[Category]:
        """Those of its findings, the worse ones first."""
        return list(dict.fromkeys(finding.category for finding in self.findings))

    def explanation(self, category: Category | None = None) -> list[str]:
        """All of it, or the part about one category. The first category gets what is about none."""
        texts = [each.text for each in self.findings if category in (None, each.category)]
        is_first = category is None or category == self.categories[0]
        moved = self.moved if category in (None, "slower", "faster") else ()
        return [
            *texts,
            *(self.growth if is_first else ()),
            *(f"operator {line}" for line in moved),
            *(f"differs in {line}" for line in self.differences if is_first),
        ]


class Entry(NamedTuple):
    result: Result
    comparison: Comparison | None = None
    """What the gate made of it, if the run had a baseline."""

    @property
    def has_other_conditions(self) -> bool:
        """Whether it ran on another board, clock or placement than its reference."""
        reference = self.comparison.reference if self.comparison else None
        if reference is None or self.result.conditions is None:
            return False
        return reference.source.conditions != self.result.conditions


def compare(
    reference: BaselineEntry | None,
    result: Result,
    thresholds: Mapping[str, float],
    commit: str,
    gate_native: bool,
) -> Comparison:
    """`thresholds` give way to the result's own, and those to the reference's."""
    if reference is None:
        return Comparison("new")
    if obstacles := _obstacles(reference, result):
        differences = _in_package(reference, result) if result.conditions is None else ()
        return Comparison("not compared", reference, differences=differences, unchecked=obstacles)
    if result.matched is False:
        return Comparison(
            "not compared",
            reference,
            differences=_differences(reference, result, commit),
            growth=tuple(kernel_changes(reference, result)),
            unchecked=("its outputs were wrong",),
        )
    if reference.is_partial and not result.is_partial:
        # Such a reference says nothing of the rest of the call, so only the operators are compared.
        reference, result = replace(reference, delegated=(), fallback=()), result.operators_alone()
    allowed = resolve_thresholds(thresholds, result.thresholds, reference.thresholds)
    findings: list[GateFinding] = []
    unchecked: list[str] = []
    change = limit = None
    if result.count is None:
        stand_in = result.origin.stand_in
        unchecked.append(f"its {stand_in} was a stand-in" if stand_in else INVALID_COUNT)
    elif reference.count is None:
        unchecked.append("there is no valid count to compare with")
    elif reference.source.unit == "ns" and not gate_native:
        unchecked.append(NOISY_TIMES)
    else:
        change = _change(reference.count, result.count)
        limit = max(allowed["latency"], math.expm1(SIGMAS * _noise(reference, result)))
        findings += _latency(reference, result, change, limit, allowed["kernel"])
    findings += _memory(reference, result, allowed["memory"])
    if reference.error is not None and reference.error_unit != result.error_unit:
        now = f"is now in {result.error_unit}" if result.error_unit else "is no longer measured"
        unchecked.append(f"the error was in {reference.error_unit} and {now}")
    else:
        findings += _error(reference, result, allowed["error"])
    findings += _delegation(reference, result)
    for name, metric in METRICS.items():
        if name not in reference.metrics:
            continue
        if name in result.undefined_metrics:
            figures = f"{metric.text(reference.metrics[name], reference.source.unit)} -> NaN"
            findings.append(GateFinding(name, True, f"{metric.title}: {figures}"))
        elif math.isinf(threshold := allowed[name]):
            continue
        elif name not in result.metrics:
            unchecked.append(f"the {metric.title} is no longer measured")
        elif metric.unit != TICKS:
            findings += _metric(metric, reference, result, threshold)
        elif limit is not None:
            noisy = math.expm1(SIGMAS * _noise(reference, result))
            findings += _metric(metric, reference, result, max(threshold, noisy))

    is_gated = any(finding.measure == "program_bytes" for finding in findings)
    growth = [] if is_gated else list(program_growth(reference, result))
    growth += kernel_changes(reference, result)
    outcome: GateOutcome = "improved" if findings else "changed" if growth else "unchanged"
    if any(finding.worse for finding in findings):
        outcome = "regressed"
    elif result.count is None:
        return Comparison("not compared", reference, unchecked=tuple(unchecked))
    counts_moved = any(finding.measure == "latency" for finding in findings)
    return Comparison(
        outcome,
        reference,
        tuple(sorted(findings, key=lambda finding: not finding.worse)),
        change,
        limit,
        _moved(reference, result) if counts_moved else (),
        _differences(reference, result, commit) if findings else (),
        tuple(unchecked),
        tuple(growth),
    )


def _obstacles(reference: BaselineEntry, result: Result) -> tuple[str, ...]:
    if result.conditions is None:
        return (f"it has no result from a board ({result.status})",)
    for name, old, new in zip(
        _CONDITION_NAMES, reference.source.conditions, result.conditions, strict=True
    ):
        if old != new:
            return (f"the {name} was {old!r} and is now {new!r}",)
    if result.is_partial and not reference.is_partial:
        return ("its count is of the operators alone, and the reference's is of the whole call",)
    if reference.is_partial and not result.is_partial and result.count and not result.operators:
        return ("the reference's count is of the operators alone, and this run has no profile",)
    return ()


def _change(before: float, after: float) -> float:
    if before == 0:
        return math.inf if after else 0.0
    return after / before - 1


def _noise(reference: BaselineEntry, result: Result) -> float:
    """The noise of the difference between two runs."""
    if is_exact(reference.source.unit):
        return 0.0
    tonight = 0.0
    if result.repetitions >= ENOUGH_VALUES:
        tonight = result.spread / math.sqrt(result.repetitions)
    return min(math.hypot(reference.noise, max(reference.noise, tonight)), 1.0)


def _latency(
    reference: BaselineEntry, result: Result, change: float, limit: float, kernel_limit: float
) -> Iterator[GateFinding]:
    assert reference.count is not None and result.count is not None
    counts = f"{reference.count:,} -> {result.count:,} {reference.source.unit}"
    if change > limit or _change(result.count, reference.count) > limit:
        gist = f"latency {percent(change)}"
        yield GateFinding("latency", change > 0, f"{gist}: {counts} (limit {limit:.2%})", gist=gist)
    elif _noise(reference, result) == 0:
        # Exact counts show a slower kernel even where it is a small part of the model.
        before, after = _by_kernel(reference.operators), _by_kernel(result.counts_by_operator())
        for kernel, old in before.items():
            growth = after[kernel] - old
            if (
                old >= _KERNEL_SHARE * reference.count
                and growth > kernel_limit * old
                and result.count - reference.count >= growth / 2
            ):
                gist = f"latency of {kernel} {percent(_change(old, after[kernel]))}"
                text = f"{gist} (limit {kernel_limit:.2%}); in all {percent(change)}: {counts}"
                yield GateFinding("latency", True, text, gist=gist)


def _by_kernel(operators: Mapping[str, int]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for label, count in operators.items():
        totals[kernel_of(label)] += count
    return totals


def _memory(reference: BaselineEntry, result: Result, limit: float) -> Iterator[GateFinding]:
    for pool, old in reference.memory.items():
        new = result.memory.get(pool, old)
        if abs(change := _change(old, new)) > limit:
            gist = f"{pool} memory {percent(change)}"
            text = f"{gist}: {old:,} -> {new:,} bytes (limit {limit:.2%})"
            yield GateFinding("memory", change > 0, text, pool, gist)


def _error(reference: BaselineEntry, result: Result, limit: float) -> Iterator[GateFinding]:
    old, new = reference.error, result.error
    if old is None or new is None or math.isinf(limit):
        return
    slack = reference.error_noise + _ERROR_FLOORS.get(result.error_unit, 0.0)
    ceiling = old * (1 + limit) + slack
    text = f"largest error {old:.3g} -> {new:.3g} {result.error_unit}"
    if new > ceiling:
        yield GateFinding("error", True, f"{text} (limit {ceiling:.3g})", gist=text)
    elif old > new * (1 + limit) + slack:
        yield GateFinding("error", False, text)


def _metric(
    metric: Metric, reference: BaselineEntry, result: Result, limit: float
) -> Iterator[GateFinding]:
    old, new = reference.metrics[metric.name], result.metrics[metric.name]
    # The baseline keeps nine digits.
    room = (limit if metric.absolute else limit * abs(old)) + 1e-8 * abs(old)
    if new != old and (math.isinf(old) or abs(new - old) > room):
        unit = reference.source.unit
        bound = metric.text(limit, unit) if metric.absolute else f"{limit:.2%}"
        figures = f"{metric.text(old, unit)} -> {metric.text(new, unit)}"
        worse = metric.is_worse(new, than=old)
        yield GateFinding(
            metric.name, worse, f"{metric.title}: {figures} (limit {bound})", gist=metric.title
        )


def _delegation(reference: BaselineEntry, result: Result) -> Iterator[GateFinding]:
    before, after = Counter(reference.delegated), Counter(result.delegated)
    fell_back = Counter(result.fallback) - Counter(reference.fallback)
    if lost := sorted({*(before - after), *(before & fell_back)}):
        instead = f"; now on portable kernels: {', '.join(fell_back)}" if fell_back else ""
        text = f"no longer delegated: {', '.join(lost)}{instead}"
        yield GateFinding("delegation", True, text, gist="lost a delegated operator")
    elif not reference.fallback and reference.program == result.program_hash[:HASH_DIGITS]:
        return  # The same program has gained nothing, even if the reference lists no operators.
    elif gained := after - before:
        yield GateFinding("delegation", False, f"now delegated: {', '.join(gained)}")


def _moved(reference: BaselineEntry, result: Result) -> tuple[str, ...]:
    before, after = reference.operators, result.counts_by_operator()
    if not before or not after:
        which = "this run" if before else "the earlier run"
        return (f"counts are missing from {which} (--hil-profile records them)",)
    moves = {label: after.get(label, 0) - before.get(label, 0) for label in {**before, **after}}
    largest = max(map(abs, moves.values()))
    named = sorted(
        (label for label, move in moves.items() if move and abs(move) >= largest / 10),
        key=lambda label: -abs(moves[label]),
    )
    lines = []
    for label in named[:_MOST_OPERATORS_NAMED]:
        if label not in before:
            lines.append(f"{label}: new, {after[label]:,}")
        elif label not in after:
            lines.append(f"{label}: gone, was {before[label]:,}")
        else:
            change = percent(_change(before[label], after[label]))
            lines.append(f"{label}: {change}, {before[label]:,} -> {after[label]:,}")
    if len(named) > len(lines):
        lines.append(f"counts also moved in {len(named) - len(lines)} more")
    return tuple(lines)


def _differences(reference: BaselineEntry, result: Result, commit: str) -> tuple[str, ...]:
    """What is not the same in the two runs, and so may be the cause of a change."""
    source, origin = reference.source, result.origin
    pairs: list[tuple[str, object, object]] = [
        ("commit", short_commit(source.commit), short_commit(commit)),
        *(
            (name, source.versions.get(name), origin.versions.get(name))
            for name in sorted({*source.versions, *origin.versions})
        ),
        ("flow", reference.flow, result.flow),
        ("program", reference.program, result.program_hash[:HASH_DIGITS]),
        ("firmware image", source.image, origin.image_hash[:HASH_DIGITS]),
        ("bench", source.bench, origin.bench),
        ("seed", reference.seed, result.seed),
    ]
    return _unequal(pairs)


def _in_package(reference: BaselineEntry, result: Result) -> tuple[str, ...]:
    """Of a result that reached no board, only ExecuTorch's Python package is known."""
    before, after = reference.source.versions, result.origin.versions
    names = sorted({*after, EDITS}) if after else ()
    return _unequal((name, before.get(name), after.get(name)) for name in names)


def _unequal(pairs: Iterable[tuple[str, object, object]]) -> tuple[str, ...]:
    return tuple(
        f"{name}: {_shown(old)} -> {_shown(new)}" for name, old, new in pairs if old != new
    )


def _shown(value: object) -> object:
    return "none" if value in (None, "") else value


def program_growth(reference: BaselineEntry, result: Result) -> Iterator[str]:
    old = round(reference.metrics.get("program_bytes", 0))
    new = round(result.metrics.get("program_bytes", 0))
    if old and new and old != new:
        yield f"program size {percent(new / old - 1)}: {old:,} -> {new:,} bytes"


def kernel_changes(reference: BaselineEntry, result: Result) -> Iterator[str]:
    before, after = _kernels(reference, result)
    for word, some, others in (("new", after, before), ("gone", before, after)):
        for name in sorted(some.keys() - others.keys()):
            cost = f", about {some[name]:,} bytes of flash" if some[name] else ""
            yield f"kernel {name}: {word}{cost}"
    yield from code_changes(reference, result)


def code_changes(reference: BaselineEntry, result: Result) -> Iterator[str]:
    """The kernels whose code grew or shrank."""
    before, after = reference.kernels, result.kernels
    # Kernels share helpers, whose bytes go to whichever is linked first. So a size also moves a
    # little with the image's other kernels, and counts only where the kernels' code is another.
    if any(reference.source.versions.get(x) != result.origin.versions.get(x) for x in _KERNEL_CODE):
        for name in sorted(before.keys() & after.keys()):
            old, new = before[name], after[name]
            if old and new and abs(new / old - 1) > _KERNEL_GROWTH:
                figures = f"{percent(new / old - 1)}, {old:,} -> {new:,} bytes of flash"
                yield f"kernel {name}: its code {'grew' if new > old else 'shrank'}, {figures}"


def _kernels(
    reference: BaselineEntry, result: Result
) -> tuple[Mapping[str, int], Mapping[str, int]]:
    if reference.kernels and result.kernels:
        return reference.kernels, result.kernels
    if not (reference.operators and result.operators):
        return {}, {}
    # One side lists no kernels, so the two profiles are compared instead.
    return (
        dict.fromkeys(map(kernel_of, reference.operators), 0),
        {each.name: result.kernels.get(each.name, 0) for each in result.operators},
    )


def figures_of(result: Result) -> str:
    """The figures of a result that is new, and so has nothing to be compared with."""
    figures = []
    if result.conditions and result.count is not None:
        figures.append(f"{result.count:,} {result.conditions.unit}")
    if result.memory:
        figures.append(f"memory {size(sum(result.memory.values()))}")
    if program := result.metrics.get("program_bytes"):
        figures.append(f"program {size(round(program))}")
    if result.error is not None:
        figures.append(f"largest error {error_text(result.error, result.error_unit)}")
    return ", ".join(figures)
