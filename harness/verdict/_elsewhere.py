"""The verdict on outputs that no board of ours gave, so that nothing can be run again."""

from __future__ import annotations

from dataclasses import replace

from harness.errors import Cause
from harness.verdict._describe import describe_judgement
from harness.verdict._judge import Grids, Results, judge
from harness.verdict._tolerance import Tolerance
from harness.verdict._verdict import Verdict


def judge_given(
    actual: Results, expected: Results, grids: Grids, tolerance: Tolerance, *, first_sample: int = 0
) -> Verdict:
    judgement = judge(actual, expected, grids, tolerance)
    verdict = Verdict(judgement.passed, (), *judgement.largest_error(), judgement.metrics)
    if verdict.passed:
        return verdict
    misses = [replace(miss, sample=miss.sample + first_sample) for miss in judgement.misses]
    lines = describe_judgement(replace(judgement, misses=misses), tolerance)
    return replace(
        verdict,
        explanation="\n".join(["The captured outputs differ from those that were tested.", *lines]),
        culprit="board",
        cause=Cause("mismatch", "board", "compare"),
        diverging_sample=misses[0].sample if misses else 0,
    )
