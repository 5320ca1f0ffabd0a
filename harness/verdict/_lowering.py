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
    judgement = trial.compare(chain.lowered, chain.quantized)
    if judgement.passed:
        return LoweringLink(judgement)
    followed = trial.compare(chain.lowered, chain.following_lowered())
    wrong = sorted({miss.sample for miss in followed.misses}) or [0] * (not followed.passed)
    return LoweringLink(judgement, wrong)


def find_wrong_pass(trial: Trial, sample: int) -> WrongPass:
    assert trial.chain
    samples = trial.leading_to(sample)
    stages = trial.chain.only(samples).stages()

    def is_right(stage: Stage) -> bool | None:
        if stage.outputs is None or stage.followed is None:
            return None
        ends_alike = trial.compare(stage.outputs, stage.followed.outputs, samples).passed
        return ends_alike and not stage.followed.has_wrong_tensor

    verdicts = list(map(is_right, stages))
    if (first := first_that_stays_wrong(verdicts)) is None:
        return WrongPass(all_right=bool(verdicts) and verdicts[-1] is True)
    start = max((n + 1 for n, right in enumerate(verdicts) if right), default=0)
    followed = stages[first].followed
    assert followed
    lost, name = followed.first_lost, stages[first].after
    unjudged = list(dict.fromkeys(stage.after for stage in stages[start:first] if stage.after))
    earlier = [stage.after for stage in stages[:first] if stage.after]
    changers = [each.after for each in stages[: first + 1] if each.after and each.is_changed]
    if at := next(iter(stages[first].stranded), None):
        name = next(stage.after for stage in stages if at in stage.waiting)
        lines = [f"First wrong pass: {name}.", f"First diverging operator: {at}."]
        lines.append("That pass gave it integers, and no later one lowered it.")
        return WrongPass(lines, name, str(at), origin=at)
    if name and name not in changers:
        name = changers[-1] if changers else ""
    if name:
        lines = [f"First wrong pass: {name}."]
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
    if lost.text:
        lines.append(f"First diverging operator: {lost.text}.")
    return WrongPass(lines, name, lost.text, origin=lost.origin if lost.text else None)


def first_that_stays_wrong(verdicts: Sequence[bool | None]) -> int | None:
    """A graph may be wrong between two passes that belong together, so this looks backwards."""
    start = max((n + 1 for n, right in enumerate(verdicts) if right), default=0)
    return verdicts.index(False, start) if False in verdicts[start:] else None
