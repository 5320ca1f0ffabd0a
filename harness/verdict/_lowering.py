"""The link between the quantized graph and the lowered one, and the pass that broke it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from harness.verdict._judge import Judgement
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import OperatorOrigin, Stage


@dataclass(frozen=True)
class LoweringLink:
    judgement: Judgement
    """The lowered graph against the quantized one."""
    wrong_samples: Sequence[int] = ()
    """Those in which rounding does not explain the difference."""


@dataclass(frozen=True)
class WrongPass:
    lines: Sequence[str] = field(default_factory=list)
    name: str = ""
    operator: str = ""
    all_right: bool = False
    """The graph after the last pass ran, and was right."""
    origin: OperatorOrigin | None = None


def judge_lowering(trial: Trial) -> LoweringLink | None:
    """None in a flow whose board is judged against the quantized graph itself."""
    chain = trial.chain
    if chain is None or trial.expected_is_given or chain.lowered is None:
        return None
    judgement = trial.compare(chain.lowered, chain.unlowered)
    if judgement.passed:
        return LoweringLink(judgement)
    followed = trial.compare(chain.lowered, chain.following_lowered())
    wrong = sorted({miss.sample for miss in followed.misses}) or [0] * (not followed.passed)
    return LoweringLink(judgement, wrong)


def find_wrong_pass(trial: Trial, sample: int) -> WrongPass:
    """A graph may be wrong between two passes that belong together, so this looks backwards."""
    assert trial.chain
    samples = trial.leading_to(sample)
    stages = trial.chain.only(samples).stages()

    def is_right(stage: Stage) -> bool | None:
        if stage.outputs is None or stage.followed is None:
            return None
        return trial.compare(stage.outputs, stage.followed.outputs, samples).passed

    verdicts = list(map(is_right, stages))
    start = max((n + 1 for n, right in enumerate(verdicts) if right), default=0)
    if False not in verdicts[start:]:
        return WrongPass(all_right=bool(stages) and start == len(stages))
    first = verdicts.index(False, start)
    wrong, followed = stages[first], stages[first].followed
    lost = zip(followed.lost, followed.origins, strict=True) if followed else ()
    operator, origin = next((each for each in lost if each[0]), ("", None))
    unjudged = list(dict.fromkeys(stage.after for stage in stages[start:first] if stage.after))
    earlier = [stage.after for stage in stages[:first] if stage.after]
    if wrong.after:
        lines = [f"First wrong pass: {wrong.after}."]
    elif unjudged:
        lines = [f"The graph is first seen to be wrong after the pass {unjudged[-1]}."]
    elif earlier:
        lines = [
            f"The graph is right after the pass {earlier[-1]}. It is then changed, and wrongly, by "
            "code that is no pass: look at what the pass manager's transform() does next."
        ]
    else:
        lines = ["The graph is wrong before any edge pass: to_edge or what precedes it changed it."]
    if unjudged:
        lines.append(
            f"PyTorch cannot run the graph after {', '.join(unjudged)}, so the fault may be there."
        )
    if operator:
        lines.append(f"First diverging operator: {operator}.")
    return WrongPass(lines, wrong.after, operator, origin=origin)
