"""Which old result each new one is set against."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from harness.record import BENCHMARKS, Result
from harness.run import OpCount

# What stands before the function in the name of a subject that is FILE.py:NAME or MODULE:NAME.
_FILE = re.compile(rf"(?<=^{BENCHMARKS}::).*?:(?=\w+\[)")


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
