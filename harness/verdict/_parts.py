"""Sums up a check that is made in parts, so that memory does not grow with the samples."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from harness._metrics import worse_of
from harness.errors import ModelFailure
from harness.run import slowest
from harness.verdict._compare import TensorComparison, is_integral, widened
from harness.verdict._judge import Grids, Results
from harness.verdict._metrics import real_values
from harness.verdict._tolerance import LOWEST_SNR_DB
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict

if TYPE_CHECKING:
    from harness.program import Array, Chain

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


def spans(trial: Trial, utterances: Sequence[range]) -> Sequence[range]:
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


@contextmanager
def placed(numbers: range, total: int) -> Iterator[None]:
    """Has a failure of the board in this part say which of all the samples it was on."""
    try:
        yield
    except ModelFailure as error:
        if total > 1 and error.cause.stage == "run":
            error.message = f"On sample {numbers[error.sample]} of {total}: {error.message}"
        raise


def placed_verdict(verdict: Verdict, part: Trial, numbers: range, total: int) -> Verdict:
    """Likewise for a mismatch."""
    if len(numbers) == total:
        return verdict
    lines = [f"In samples {numbers[0]} to {numbers[-1]} of {total}, here numbered from 0:"]
    misses = part.judge([run.outputs for run in verdict.runs]).misses
    if verdict.diverging_instruction is not None or misses:
        known = verdict.diverging_instruction is not None
        first = numbers[verdict.diverging_sample if known else misses[0].sample]
        lines.insert(0, f"Sample {first} of {total} is the first that is off.")
    return replace(verdict, explanation="\n".join([*lines, verdict.explanation]))


def decibels(signal: float, noise: float) -> float:
    """The ratio of two powers, within the bounds that can be stored and drawn."""
    if noise == 0:
        return -LOWEST_SNR_DB
    if signal == 0 or not math.isfinite(signal + noise):
        return LOWEST_SNR_DB
    return 10 * (math.log10(signal) - math.log10(noise))


class Noise:
    """Of each output that the float model gives in floats, over all samples so far."""

    def __init__(self) -> None:
        self._powers: dict[int, Array] = {}

    def add(self, actual: Sequence[Array], floats: Sequence[Array], grids: Grids) -> float:
        """Takes one sample's outputs, and gives the power of their noise."""
        added = 0.0
        for output, (got, wanted, grid) in enumerate(zip(actual, floats, grids, strict=False)):
            if got.shape == wanted.shape and wanted.size and not is_integral(wanted):
                real, signal = real_values(got, TensorComparison(got, got, grid)), widened(wanted)
                finite = np.isfinite(signal)
                pair = (signal[finite], real[finite] - signal[finite])
                powers = np.array([np.vdot(each, each).real for each in pair])
                self._powers[output] = self._powers.get(output, 0) + powers
                added += float(powers[1])
        return added

    def add_all(self, actual: Results, floats: Results, grids: Grids) -> list[float]:
        return [self.add(*sample, grids) for sample in zip(actual, floats, strict=True)]

    @property
    def snr_db(self) -> float | None:
        """Of the worst output."""
        return min((decibels(*map(float, each)) for each in self._powers.values()), default=None)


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
