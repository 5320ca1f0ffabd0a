"""What adapt=True does: to the zoo's survey, and to generated graphs.

    python -m benchmarks.adaptations survey FLOW [NAME ...]
    python -m benchmarks.adaptations fuzz FLOW GRAPHS [SEED]

cmsis-nn runs on qemu-m33. neutron needs NXP's SDK or the stand-in of tests/support/neutron_double
on PYTHONPATH. It is judged by the links that need no board, so it has no count.
"""

from __future__ import annotations

import random
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import ModelFailure
from harness._options import declared
from harness.flows import find_flow
from harness.fuzz._generator import Target, generate
from harness.fuzz._test_file import ModelTest, keywords_for, model_test
from harness.program import Request, accelerated_share
from harness.run import Board, open_board
from harness.verdict import Noise, Tolerance, check
from harness.verdict._links import first_broken, host_links
from harness.verdict._trial import Trial


@dataclass(frozen=True)
class Outcome:
    failure: ModelFailure | None = None
    count: int | None = None
    share: float = 0
    """Of the time, or without a count of the multiply-accumulates."""
    snr_db: float = 0
    adaptations: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.failure:
            return f"fails: {self.failure.cause.known_bug or self.failure.cause.kind}"
        count = "" if self.count is None else f"{self.count / 1000:,.0f}k, "
        return f"{count}{self.share:.0%}, {self.snr_db:.0f} dB"


def checked(board: Board, model: Any, samples: Any, **keywords: Any) -> Outcome:
    bounds = {x.name: keywords.pop(x.name) for x in declared(Tolerance) if x.name in keywords}
    request, tolerance = Request(model, samples, **keywords), Tolerance(**bounds)
    try:
        program = request.program
        if board.name == "qemu-m33":
            verdict = check(board, program, request.samples, tolerance=tolerance, profile=True)
            verdict.raise_on_mismatch()
            run, snr = verdict.runs[0], verdict.metrics.get("float_snr_db", 0)
            return Outcome(None, run.count, run.accelerated_time or 0, snr, program.adaptations)
        trial = Trial(program, tolerance=tolerance, name=program.name).on(request.samples)
        if broken := first_broken(host_links(trial), board, None):
            broken.raise_on_mismatch()
    except ModelFailure as failure:
        return Outcome(failure)
    assert trial.chain
    (noise := Noise()).add_all(trial.chain.reference[0], trial.chain.eager, trial.quantizations(0))
    share = accelerated_share(program) or 0
    return Outcome(None, None, share, noise.snr_db or 0, program.adaptations)


def survey(board: Board, flow: str, *names: str) -> None:
    from harness.models import zoo

    for case in (each for each in zoo.survey() if not names or each.name in names):
        model, example = case.build()
        samples = {"samples": case.samples(2, seed=1), "calibration": [example, *case.samples(15)]}
        plain, adapted = (
            checked(board, model, **samples, flow=flow, adapt=adapt, accelerated=False)
            for adapt in (False, True)
        )
        print(f"| `{case.name}` | {plain} | {adapted} |", plain.count, adapted.count, flush=True)
        if adapted.failure:
            print(adapted.failure, file=sys.stderr)


def fuzz(board: Board, flow: str, graphs: str, seed: str = "0") -> None:
    """A graph that fails with adapt=True is checked again without."""
    chance, tally, applied = random.Random(int(seed)), Counter[str](), Counter[str]()
    keywords = keywords_for(find_flow(flow), "", {})
    for number in range(int(graphs)):
        test = model_test(*generate(chance, Target(quantizes=True, accelerates=True)), keywords)
        adapted = _outcome_of(board, test, adapt=True)
        applied.update(adapted.adaptations)
        if not adapted.failure:
            found = "passes"
        elif adapted.failure.cause.wrong_pass.startswith("the adaptation"):
            found = "an adaptation is wrong"
        elif _outcome_of(board, test, adapt=False).failure:
            found = "fails either way"
        else:
            found = "fails only with adapt"
        tally[found] += 1
        if found not in ("passes", "fails either way"):
            print(f"Graph {number}: {found}", test.text, adapted.failure, sep="\n", flush=True)
    print(dict(tally), f"Applied in graphs that pass: {dict(applied)}", sep="\n")


def _outcome_of(board: Board, test: ModelTest, *, adapt: bool) -> Outcome:
    outcomes = []

    def check_model(model: Any, samples: Any, **keywords: Any) -> None:
        outcomes.append(checked(board, model, samples, **keywords, adapt=adapt))

    with tempfile.TemporaryDirectory() as folder:
        for name, content in test.files("test_model").items():
            Path(folder, name).write_bytes(content)
        test.run(Path(folder, "test_model.py"), check_model)
    return outcomes[0]


if __name__ == "__main__":
    part, flow_name, *rest = sys.argv[1:]
    warnings.simplefilter("ignore")
    with open_board("qemu-m33" if flow_name == "cmsis-nn" else "native") as opened:
        {"survey": survey, "fuzz": fuzz}[part](opened, flow_name, *rest)  # type: ignore[operator]
