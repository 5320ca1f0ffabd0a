"""What every link of a check can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness.errors import Cause
from harness.program import OperatorOrigin
from harness.verdict._judge import Judgement, Results
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.errors import Culprit, FailureKind, FailureStage
    from harness.program import Array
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


class Link(ABC):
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
        """Its later end against its earlier one. None if it has nothing to compare.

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
