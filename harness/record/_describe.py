"""A review in words, as plain text or as Markdown for a pull request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness._text import counted, markdown_cell, one_line
from harness.errors import BenchFault, ModelFailure
from harness.record._gate import INVALID_COUNT
from harness.record._history import Entry
from harness.record._review import Review

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_MARKDOWN = 60_000
_LONGEST_MESSAGE = 300


class _Section(NamedTuple):
    title: str
    items: list[tuple[str, list[str]]]


def headline(review: Review) -> str:
    outcomes = review.outcomes
    numbers = {
        "regressed": outcomes["regressed"],
        "improved": outcomes["improved"],
        "unchanged": outcomes["unchanged"],
        "new": outcomes["new"],
        "vanished": len(review.vanished),
        "not compared": outcomes["not compared"],
    }
    tally = ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number)
    return tally if review.compared else f"nothing could be compared ({tally or 'no results'})"


def _against(review: Review) -> str:
    if not review.against:
        return "There is nothing to compare it with"
    return f"Against {review.against}: {headline(review)}"


def as_text(review: Review, *, most: int | None = None, failures: bool = True) -> str:
    """`most` bounds the length of each list."""
    lines = [one_line(_against(review))]
    for title, items in _sections(review, failures=failures):
        lines.append(one_line(f"{title} ({len(items):,}):"))
        for name, details in items[:most]:
            lines += [f"  {one_line(name)}", *(f"      {one_line(line)}" for line in details)]
        if most is not None and len(items) > most:
            lines.append(f"  and {len(items) - most:,} more")
    return "\n".join(lines)


def as_markdown(review: Review) -> str:
    verdict = ", ".join(review.troubles()) or "all is well"
    lines = [
        f"### {markdown_cell(review.run.board)}: {markdown_cell(verdict)}",
        "",
        markdown_cell(f"This is {review.run.label}. {_against(review)}."),
    ]
    room = _LONGEST_MARKDOWN
    for title, items in _sections(review, failures=True):
        lines += ["", f"**{markdown_cell(title)} ({len(items):,})**", ""]
        explained = any(details for _, details in items)
        lines += ["| Test | What and why |", "|---|---|"] if explained else ["| Test |", "|---|"]
        for shown, (name, details) in enumerate(items):
            why = f" {'<br>'.join(map(markdown_cell, details))} |" if explained else ""
            row = f"| {markdown_cell(name)} |{why}"
            if len(row) > room / 2:
                lines += ["", f"And {counted(len(items) - shown, 'more test')}."]
                break
            room -= len(row) + 1
            lines.append(row)
    return "\n".join(lines)


def advice(review: Review) -> list[str]:
    """What to do about the troubles that no failing test explains."""
    lines = []
    if review.strict and review.escaped():
        lines.append(
            "What passed before must still be compared. Restore the conditions that are named "
            "above, or accept the new ones with `et-hil baseline --prune`."
        )
    if review.strict and review.vanished:
        lines.append("If tests were renamed or removed, accept that: `et-hil baseline --prune`.")
    return lines


def raise_if_worse(entries: Sequence[Entry], baseline_file: str) -> None:
    """The gate's rule for one test. Without a file, it was compared with its last result."""
    __tracebackhide__ = True
    lines = []
    for result, comparison in entries:
        if comparison and comparison.outcome == "regressed":
            label = f"{result.model} (call {result.part}): " * (len(entries) > 1)
            first, *others = map(one_line, comparison.explanation())
            lines += [label + first, *(f"  {line}" for line in others)]
    if lines and baseline_file:
        raise ModelFailure(
            "Worse than the baseline: " + "\n".join(lines),
            hint=f"If this is intended, accept it with `et-hil baseline --out {baseline_file} "
            "--test NAME`.",
        ).because(kind="regression", culprit="unknown", stage="compare")
    if lines:
        raise ModelFailure(
            "Worse than its last result: " + "\n".join(lines),
            hint="If this is intended, do nothing: the next night compares with this one.",
        ).because(kind="regression", culprit="unknown", stage="compare")
    if any(how and how.reference and result.count_is_invalid for result, how in entries):
        raise BenchFault(
            f"This test cannot be gated: {INVALID_COUNT}.",
            hint="Check that nothing else, such as a debugger, stops or resets the counter.",
        )


def first_line(message: str) -> str:
    return message.partition("\n")[0][:_LONGEST_MESSAGE]


def _sections(review: Review, *, failures: bool) -> list[_Section]:
    return [section for section in _all_sections(review, failures) if section.items]


def _all_sections(review: Review, failures: bool) -> Iterator[_Section]:
    yield _Section(
        "Regressed", [(new.name, how.explanation()) for new, how in review.changes("regressed")]
    )
    for title, status in (("Failed", "failed"), ("Bench faults", "bench fault")) * failures:
        yield _Section(
            title,
            [
                (result.name, [first_line(result.message), *(how.explanation() if how else ())])
                for result, how in review.tests(status)
            ],
        )
    yield _Section(
        "Improved", [(new.name, how.explanation()) for new, how in review.changes("improved")]
    )
    yield _Section(
        "Moved, within the threshold", [(name, [move]) for name, move in review.small_moves()]
    )
    yield _Section("New", [(result.name, []) for result, _ in review.changes("new")])
    yield _Section("Vanished", [(name, []) for name in review.vanished])
    yield _Section(
        "Not compared, in whole or in part",
        [
            (reason, [names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"])
            for reason, names in review.unchecked().items()
        ],
    )
