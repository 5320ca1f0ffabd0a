"""A check: one loop over the links from the model to the board."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import ModelFailure
from harness.flows import KnownBug, Witness, find_flow
from harness.program import Proof, accelerated_share
from harness.verdict._board_link import BoardLink, Undecided
from harness.verdict._failure import complete_raised, mismatch_of
from harness.verdict._host_links import ConversionLink, LoweringLink, QuantizationLink, RewriteLink
from harness.verdict._known_bugs import prover_on
from harness.verdict._link import ChainLink
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict

if TYPE_CHECKING:
    from harness.run import Board, Run


def host_links(trial: Trial) -> list[ChainLink]:
    """The links that need no board, in order.

    There are none without the model or with `expected=`.
    """
    if (chain := trial.chain) is None or trial.expected_is_given:
        return []
    quantizing = [RewriteLink(trial, chain), QuantizationLink(trial, chain)]
    lowering = [LoweringLink(trial, chain), ConversionLink(trial, chain)]
    return [*quantizing, *lowering] if chain.quantizes else [*lowering]


def check_trial(
    board: Board, trial: Trial, failures: Path | None, runs: tuple[Run, ...] = ()
) -> Verdict:
    """The verdict behind every fixture and command. Give `runs` if the board has run already."""
    last = BoardLink(board, trial, runs)
    links = [*host_links(trial), last]
    if failed := first_broken(links, board, failures) or _in_a_second_call(board, trial, failures):
        return failed
    warnings, judgement = last.caveats(), last.judgement
    return Verdict(
        last.runs,
        *judgement.largest_error(),
        metrics=judgement.metrics | _figures(links),
        warnings=warnings,
        drifted=last.drifted,
        unchecked=tuple(dict.fromkeys(each for link in links for each in link.unchecked)),
    )


def first_broken(links: Sequence[ChainLink], board: Board, failures: Path | None) -> Verdict | None:
    """The verdict of the first link that does not hold, or None if all do."""
    for link in links:
        with explaining(link, board, failures):
            judgement = link.compare()
            if judgement is None or judgement.passed or link.is_rounding(judgement):
                continue
        miss = link.shown(judgement)
        failure = mismatch_of(link, miss, board, failures, _check_witness)
        metrics = miss.metrics | _figures(links)
        return Verdict(link.runs, *miss.largest_error(), metrics=metrics, failure=failure)
    return None


@contextmanager
def explaining(link: ChainLink, board: Board, failures: Path | None) -> Iterator[None]:
    """A failure that the link raises is explained and kept, like a mismatch."""
    try:
        yield
    except (ModelFailure, Undecided) as failure:
        complete_raised(failure, link, board, failures, _check_witness)
        raise


def prove_bug(board: Board, bug: KnownBug, witness: Witness) -> Proof:
    """Whether this witness shows that the bug lives, with this board and the loaded compiler."""
    return prover_on(board, find_flow(witness.flow).backend, _check_witness).prove(bug, witness)


def _check_witness(board: Board, trial: Trial, witness: Witness) -> None:
    links = host_links(trial) if witness.found_by != "compiler" else []
    if witness.found_by == "board":
        links.append(BoardLink(board, trial))
    if verdict := first_broken(links, board, None):
        verdict.raise_on_mismatch()


def _in_a_second_call(board: Board, trial: Trial, failures: Path | None) -> Verdict | None:
    """The state that a call leaves shows only in the next, so a single call is made twice."""
    names = [method.name for method in trial.methods]
    if not trial.chain or trial.expected_is_given or names.count(names[-1]) > 1:
        return None
    if not (any(method.state for method in trial.methods) or trial.chain.writes_buffers):
        return None
    tolerance = trial.tolerance
    if tolerance.min_accuracy is not None:  # The labels say nothing of a second call.
        tolerance = replace(tolerance, min_accuracy=None, elementwise=True)
    twice = trial.only([*range(len(names))] * 2)
    twice = replace(twice, labels=None, tolerance=tolerance, repeat=1, profile=False)
    return first_broken([*host_links(twice), BoardLink(board, twice)], board, failures)


def _figures(links: Sequence[ChainLink]) -> dict[str, float]:
    figures = {name: value for link in links for name, value in link.figures.items()}
    share = accelerated_share(links[0].trial.program)
    if share is None:
        return figures
    if links[-1].runs and (of_time := links[-1].runs[-1].accelerated_time) is not None:
        figures["accelerated_time"] = of_time
    return {**figures, "accelerated": share}
