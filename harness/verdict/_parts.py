"""Checks many samples in parts, so that memory does not grow with their number."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._metrics import worse_of
from harness._text import step
from harness.errors import ModelFailure
from harness.run import slowest
from harness.verdict._board_link import BoardLink
from harness.verdict._judge import Grids
from harness.verdict._links import check_trial, explaining, first_broken, host_links
from harness.verdict._noise import Noise
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict

if TYPE_CHECKING:
    from harness.program import Chain, ClosedLoop
    from harness.run import Board, Run

_MOST_SAMPLES_IN_A_PART = 256
_MOST_BYTES_IN_A_PART = 8 << 20


@dataclass(frozen=True)
class CheckedPart:
    numbers: range
    """Of its samples, among all."""
    verdict: Verdict
    """Of this part and all before it, with the runs of this part alone."""
    chain: Chain | None
    grids: Grids


def _spans(trial: Trial, utterances: Sequence[range]) -> Sequence[range]:
    """The samples of each part. A part starts from the program's initial buffers."""
    program, everything = trial.program, range(utterances[-1].stop)
    method = program.method(program.method_names(trial.method, 1)[0])
    if method.state and trial.is_over_all and len(utterances) > 1:
        raise ModelFailure(
            "expected=, labels and top_k cannot be judged across resets of a model's buffers.",
            hint="Check each utterance by itself, or use evaluate.",
        )
    if method.state:
        return utterances
    each = sum(getattr(method.values[i], "nbytes", 0) for i in (*method.inputs, *method.outputs))
    size = max(1, min(_MOST_SAMPLES_IN_A_PART, _MOST_BYTES_IN_A_PART // max(1, each)))
    size = len(everything) if trial.is_over_all else size
    return [everything[start : start + size] for start in everything[::size]]


def checked_parts(
    board: Board,
    trial: Trial,
    samples: Sequence[tuple[Any, ...]],
    failures: Path | None,
    loop: ClosedLoop | None,
) -> Iterator[CheckedPart]:
    """It ends with the first part that fails."""
    total, noise, so_far = len(samples), Noise(), None
    with step("check", f"{total:,} samples on {board.name}", quiet=True) as advance:
        for numbers in _spans(trial, loop.utterances if loop else [range(total)]):
            had = list(samples[numbers.start : numbers.stop])
            before = so_far.runs[-1].outputs if so_far else None
            feed = loop.feeding(had, numbers.start, before) if loop and loop.positions else None
            try:
                part, verdict = _check_part(board, trial, had, failures, feed)
            except ModelFailure as failure:
                if total > 1 and failure.cause.stage == "run":
                    failure.add("place", f"On sample {numbers[failure.sample]} of {total}:")
                raise
            verdict = replace(verdict, slowest=slowest(enumerate(verdict.runs, numbers.start)))
            if verdict.failure and len(numbers) < total:
                verdict.failure.add("place", *_place(verdict, part, numbers, total))
            if verdict.passed:
                verdict = merged(so_far, verdict) if so_far else verdict
                verdict = _with_overall_snr(verdict, part, noise)
            yield CheckedPart(numbers, so_far := verdict, part.chain, part.grids(0))
            if not verdict.passed:
                return
            advance(numbers.stop / total)


def _check_part(
    board: Board,
    trial: Trial,
    had: list[tuple[Any, ...]],
    failures: Path | None,
    feed: Callable[[int, Run], Any] | None,
) -> tuple[Trial, Verdict]:
    """With feedback, only the run shows what the samples are, and `feed` notes them in `had`."""
    runs: tuple[Run, ...] = ()
    if feed:
        first = trial.on(had[:1])
        if verdict := first_broken(host_links(first), board, failures):
            return first, verdict
        with explaining(link := BoardLink(board, replace(trial, samples=had)), board, failures):
            link.run(feed)
        runs = link.runs
    part = trial.on(had)
    return part, check_trial(board, part, failures, runs)


def _with_overall_snr(verdict: Verdict, part: Trial, noise: Noise) -> Verdict:
    if not (part.chain and "float_snr_db" in verdict.metrics):
        return verdict
    noise.add_all([run.outputs for run in verdict.runs], part.chain.eager, part.grids(0))
    return replace(verdict, metrics={**verdict.metrics, "float_snr_db": noise.snr_db or 0.0})


def _place(verdict: Verdict, part: Trial, numbers: range, total: int) -> Iterator[str]:
    """Says where among all the samples a mismatch is."""
    if verdict.diverging_instruction is not None:
        yield f"Sample {numbers[verdict.diverging_sample]} of {total} is the first that is off."
    elif misses := part.judge([run.outputs for run in verdict.runs]).misses:
        yield f"Sample {numbers[misses[0].sample]} of {total} is the first that is off."
    yield f"In samples {numbers[0]} to {numbers[-1]} of {total}, here numbered from 0:"


def merged(earlier: Verdict, later: Verdict) -> Verdict:
    """With the later runs, of which the last answers for the memory and the line of all."""
    metrics = {**earlier.metrics, **later.metrics}
    for name in earlier.metrics.keys() & later.metrics.keys():
        metrics[name] = worse_of(name, earlier.metrics[name], later.metrics[name])
    last = later.runs[-1]
    last = replace(
        last,
        memory={p: max(r.memory.get(p, 0) for r in (*earlier.runs, last)) for p in last.memory},
        resends=earlier.runs[-1].resends + last.resends,
        recoveries=earlier.runs[-1].recoveries + last.recoveries,
    )
    timed = [part.slowest for part in (earlier, later) if part.slowest]
    return replace(
        later,
        runs=(*later.runs[:-1], last),
        largest_error=max(earlier.largest_error, later.largest_error),
        metrics=metrics,
        warnings=tuple(each for each in later.warnings if each in earlier.warnings),
        unchecked=tuple(dict.fromkeys((*earlier.unchecked, *later.unchecked))),
        drifted=earlier.drifted or later.drifted,
        slowest=slowest(timed) if timed else None,
    )
