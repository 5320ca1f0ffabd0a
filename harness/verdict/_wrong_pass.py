"""Finds the first wrong one among the stages from export to the last pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness.verdict._link import Diagnosis

if TYPE_CHECKING:
    from harness.program import OperatorOrigin, Stage


@dataclass(frozen=True)
class WrongPass:
    lines: Sequence[str] = field(default_factory=list)
    """Empty if none was found."""
    name: str = ""
    operator: str = ""
    origin: OperatorOrigin | None = None
    all_right: bool = False
    """Whether the graph after the last stage ran, and was right."""

    def note_in(self, diagnosis: Diagnosis) -> None:
        diagnosis.wrong_pass, diagnosis.operator = self.name, self.operator
        diagnosis.origin = self.origin
        diagnosis.lines += self.lines


def first_wrong(stages: Sequence[Stage], are_right: Sequence[bool | None]) -> WrongPass:
    """`are_right` is None for a stage whose graph PyTorch cannot run.

    A graph may be wrong between two passes that belong together. So the search starts after the
    last stage that is right.
    """
    start = max((n + 1 for n, is_right in enumerate(are_right) if is_right), default=0)
    if False not in are_right[start:]:
        return WrongPass(all_right=bool(are_right) and are_right[-1] is True)
    first = are_right.index(False, start)
    wrong = stages[first]
    if at := next(iter(wrong.stranded), None):
        name = next(stage.after for stage in stages if at in stage.waiting)
        lines = [f"First wrong pass: {name}.", f"First diverging operator: {at}."]
        lines.append("That pass gave it integers, and no later one lowered it.")
        return WrongPass(lines, name, str(at), at)
    name = wrong.after
    changers = [each.after for each in stages[: first + 1] if each.after and each.is_changed]
    if name and name not in changers:
        name = changers[-1] if changers else ""
    unjudged = list(dict.fromkeys(stage.after for stage in stages[start:first] if stage.after))
    lines = [f"First wrong pass: {name}." if name else _between_passes(stages[:first], unjudged)]
    if name == "torch.export":
        lines.append("The model computes something else when it is exported than when it is run.")
    if unjudged:
        lines.append(
            f"PyTorch cannot run the graph after {', '.join(unjudged)}, so the fault may be there."
        )
    assert wrong.followed
    if not (lost := wrong.followed.first_lost).text:
        return WrongPass(lines, name)
    lines.append(f"First diverging operator: {lost.text}.")
    return WrongPass(lines, name, lost.text, lost.origin)


def _between_passes(before: Sequence[Stage], unjudged: Sequence[str]) -> str:
    if unjudged:
        return f"The graph is first seen to be wrong after the pass {unjudged[-1]}."
    if earlier := [stage.after for stage in before if stage.after]:
        return (
            f"The graph is right after the pass {earlier[-1]}. It is then changed, and wrongly, by "
            "code that is no pass: look at what the pass manager's transform() does next."
        )
    return "The graph is wrong before any edge pass: to_edge or what precedes it changed it."
