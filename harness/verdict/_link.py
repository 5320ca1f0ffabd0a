"""What every link of a check can do, and the search for the first wrong pass that they share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness.errors import Cause
from harness.program import OperatorOrigin
from harness.verdict._compare import Judgement, Results
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.errors import Culprit, FailureKind, FailureStage
    from harness.program import Array, Stage
    from harness.run import Evidence, Run

_STAGES: dict[Culprit, FailureStage] = {
    "lowering": "lower",
    "rewrite": "quantize",
    "board": "run",
    "executorch": "run",
    "delegate": "run",
}


@dataclass
class Diagnosis:
    """Who broke a link, and where. A link fills it in as it finds out."""

    culprit: Culprit = "unknown"
    finding: str = ""
    """One sentence on who is wrong."""
    lines: list[str] = field(default_factory=list)
    wrong_pass: str = ""
    operator: str = ""
    """The first that diverges, in words."""
    origin: OperatorOrigin | None = None
    sample: int = 0
    instruction: int | None = None
    values_read: Sequence[Array] = ()
    """The inputs that this instruction had on the board."""
    host: Results | None = None
    """The outputs of ExecuTorch's host runtime."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The files for a bug report about a delegate."""

    def blame(self, culprit: Culprit, finding: str) -> None:
        self.culprit, self.finding = culprit, finding

    def cause(self, kind: FailureKind) -> Cause:
        at = self.origin or OperatorOrigin()
        is_export = self.culprit == "rewrite" and self.wrong_pass == "torch.export"
        stage = "export" if is_export else _STAGES.get(self.culprit, "compare")
        return Cause(kind, self.culprit, stage, self.wrong_pass, at.operator, at.module, at.source)


class ChainLink(ABC):
    """Two neighbours on the way from the model to the board, which must compute the same.

    To add one, subclass this and list it in `_links.py`.
    """

    side = "in that graph"
    """Where a message says that the wrong value is."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.figures: dict[str, float] = {}
        """What it measured, for the history."""
        self.unchecked: list[str] = []
        """What it should have compared and could not."""
        self.trouble: list[str] = []
        """What went wrong in the harness while it looked for the cause of a miss."""
        self.runs: tuple[Run, ...] = ()
        self.evidence: Evidence | None = None
        """The board's log. Like `runs`, it is empty unless this link used a board."""

    @abstractmethod
    def compare(self) -> Judgement | None:
        """Compares the link's later end with its earlier one.

        None if there is nothing to compare.

        It raises a `ModelFailure` if the later end gives no outputs at all.
        """

    def is_rounding(self, miss: Judgement) -> bool:
        """Whether an experiment shows that rounding alone made this difference."""
        return False

    def locate(self, miss: Judgement, diagnosis: Diagnosis) -> None:
        """Finds the first wrong step, and notes it in `diagnosis`."""
        return

    def headline(self) -> str:
        """What a miss means, as the rest of a sentence that starts with the model's name."""
        return "is wrong"

    def shown(self, miss: Judgement) -> Judgement:
        """The part of a miss that a message should describe."""
        return miss

    def for_replay(self) -> Trial:
        """What the failure folder holds: a trial that fails as this link did."""
        return self.trial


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
