"""What an outcome has to report: its failure, or how it differs from the old side's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from harness.errors import Cause
from harness.fuzz._attempts import AttemptOutcome
from harness.fuzz._findings import FindingKey, FindingStatus, finding_key
from harness.record import Category, Comparison, Result, baseline_from


@dataclass(frozen=True)
class Difference:
    status: FindingStatus
    cause: Cause
    """That of the worse side."""
    message: str
    outcome: AttemptOutcome
    """The outcome of that side."""

    @property
    def key(self) -> FindingKey:
        return finding_key(self.status, self.cause)


def failure_in(outcome: AttemptOutcome) -> list[Difference]:
    """For a search on one side: the outcome's failure, if it has one."""
    if (cause := outcome.cause) is None:
        return []
    status: FindingStatus = "unsupported" if outcome.is_unsupported else "new"
    return [Difference("known" if cause.known_bug else status, cause, outcome.message, outcome)]


def changes_in(new: AttemptOutcome) -> list[Difference]:
    """For two sides. Only the experiment decides, and no known bug excuses a failure."""
    if (old := new.old) is None or new.is_lost or old.is_lost:
        return []
    if new.cause and new.cause.culprit == "harness":
        return failure_in(new)
    if new.cause:
        cause = replace(new.cause, known_bug="")
        if not old.cause:
            return [Difference("newly fails", cause, new.message, new)]
        before = replace(old.cause, known_bug="")
        if before.group == cause.group:
            return []
        message = f"{new.message}\nOn the old side it fails too: {before.summary}."
        return [Difference("fails otherwise", cause, message, new)]
    if old.cause:
        return [Difference("newly passes", old.cause, f"On the old side: {old.message}", old)]
    return list(_gated(new)) if comparison_of(new) else []


def comparison_of(new: AttemptOutcome) -> Comparison | None:
    """What the gate makes of a graph that passed on both sides."""
    if not (new.old and new.old.result and new.result):
        return None
    # The gate takes no reference without a count, but a stand-in's other figures are real.
    before, after = (replace(x, count=x.count or 0) for x in (new.old.result, new.result))
    has_counts = new.old.result.count is not None and new.result.count is not None
    if not has_counts:
        before, after = (replace(x, count=0, operators=()) for x in (before, after))
    return baseline_from([before]).compare(after)


def _gated(new: AttemptOutcome) -> Iterator[Difference]:
    comparison = comparison_of(new)
    assert comparison and new.result and new.old and new.old.result
    for category in comparison.categories:
        first = next(each for each in comparison.findings if each.category == category)
        worse, better = (new, new.old) if first.worse else (new.old, new)
        assert worse.result and better.result
        cause = Cause(
            "regression", stage="compare", check=first.pool and f"the {first.pool} memory"
        )
        cause = replace(cause, operator=_operator_at(category, worse.result, better.result))
        yield Difference(category, cause, "\n".join(comparison.explanation(category)), worse)


def _operator_at(category: Category, worse: Result, better: Result) -> str:
    """The operator that accounts for most of a change, where the figures name one."""
    if category in ("slower", "faster"):
        moves = Counter[str]()
        for sign, result in ((1, worse), (-1, better)):
            for op in result.operators:
                moves[op.name] += sign * op.ticks
        return max(moves, key=moves.__getitem__, default="")
    if category in ("no longer accelerated", "newly accelerated"):
        return min(Counter(better.delegated) - Counter(worse.delegated), default="")
    return ""
