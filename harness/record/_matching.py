"""Which of a test's results belongs to which of its earlier ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from harness.record._result import Result


class Identity(NamedTuple):
    name: str
    label: str
    flow: str
    program: str


def with_names(results: Sequence[Result]) -> list[Result]:
    """One test's results, numbered. Among several, one with a label is named after that."""
    labels = Counter(result.label for result in results)
    taken: Counter[str] = Counter()
    named = []
    for part, result in enumerate(results, 1):
        suffix = result.label if len(results) > 1 else ""
        if suffix and (labels[suffix] > 1 or suffix.isdecimal()):
            suffix += f" in {result.flow}"
            taken[suffix] += 1
            suffix += f" ({taken[suffix]})" if taken[suffix] > 1 else ""
        named.append(replace(result, part=part, suffix=suffix))
    return named


def split_name(name: str, label: str = "") -> tuple[str, int]:
    """The test in a result's name, and the result's place in it if the name tells."""
    if label:
        return name.rpartition(f" #{label}")[0] or name, 1
    test, separator, part = name.rpartition(" #")
    return (test, int(part)) if separator and part.isdecimal() else (name, 1)


def match(earlier: Sequence[Identity], later: Sequence[Identity]) -> dict[str, str]:
    """For the names in `later` that have one, the counterpart's name. Both are of one test."""
    old, new = list(earlier), list(later)
    pairs: dict[str, str] = {}

    def pair_where(alike: Callable[[Identity, Identity], bool]) -> None:
        for one in new[:]:
            if other := next((each for each in old if alike(each, one)), None):
                pairs[one.name] = other.name
                old.remove(other)
                new.remove(one)

    had_labels, has_labels = (any(each.label for each in side) for side in (old, new))
    if len(old) == len(new) == 1:
        pair_where(lambda a, b: True)
    elif had_labels and has_labels:
        pair_where(lambda a, b: a.label == b.label != "" and a.flow == b.flow)
        pair_where(lambda a, b: a.label == b.label)
    elif had_labels or has_labels:
        # Names were given or taken away since. Order counts only if no result came or went.
        pair_where(lambda a, b: a.program == b.program)
        if len(old) == len(new):
            pair_where(lambda a, b: True)
    else:
        pair_where(lambda a, b: a.name == b.name)
    return pairs
