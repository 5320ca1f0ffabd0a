"""Takes a data set through every stage, a part at a time, and scores each stage."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from harness.errors import ModelFailure
from harness.evaluate._bounds import Bounds
from harness.evaluate._evaluation import Evaluation, Layer, OverTime
from harness.flows import Flow
from harness.program import (
    ClosedLoop,
    FreeLabel,
    Program,
    Request,
    StoredSamples,
    Stream,
    in_float,
    is_compiled,
    real_values,
    to_torch,
)
from harness.verdict import (
    Accuracy,
    Adviser,
    CheckedPart,
    Noise,
    Tolerance,
    Verdict,
    caveats,
    check_in_parts,
    keeping_compiler_failure,
    with_warnings,
)

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Board

_MOST_STUDIED = 64
_ANY_STEPS = 255
Scorer: TypeAlias = Callable[[Any, Any], Any]


def evaluate(
    board: Board,
    model: Any,
    data: Any,
    *,
    flow: Flow | str | None = None,
    metric: Scorer | None = None,
    bounds: Bounds | None = None,
    tolerance: Tolerance | None = None,
    failures: Path | None = None,
    test: str = "",
    seed: int | None = None,
    on_verdict: Callable[[Program, Verdict], None] | None = None,
    labels: str | PathLike[str] | None = None,
    **compiling: Any,
) -> Evaluation:
    """What the `evaluate` fixture does, on this board.

    `data` is (inputs, labels) batches, or a file or FILE.py:NAME for them, and `labels` a file
    for those that `data` lacks. `model` and the further keywords are a `Request`'s.

    Every sample is checked as `check` does it, and a `Mismatch` is raised rather than let a wrong
    kernel or pass count as the cost of quantization. `on_verdict` gets that check's verdict, with
    the evaluation's figures, before anything is raised for it or for `bounds`.
    """
    __tracebackhide__ = True
    if metric is not None and not callable(metric):
        raise ModelFailure(f"metric is {metric!r}.", hint="Give a function of (outputs, labels).")
    bounds, report = bounds or Bounds(), on_verdict or (lambda *_: None)
    if is_compiled(model) and not (isinstance(model, Program) and model.has_reference):
        raise ModelFailure(
            "A program from a file or a program manager has no float model to evaluate it against.",
            hint="Give the module, with Flow(lower=) if you lower it yourself.",
        )
    target = board.benches[0].type
    request = Request(model, flow=flow, board=target, weights=board.weights, **compiling)
    request = request.with_data(data, labels)
    samples: StoredSamples = request.inputs
    tolerance = tolerance or Tolerance()
    scored = metric is not None or samples.labels is not None

    def tallied(tolerance: Tolerance, failures: Path | None) -> tuple[_Tally, Verdict]:
        tally = _Tally(
            program, samples, request, metric, scored=scored, has_float=first.has_float_model
        )
        checking = partial(check_in_parts, board, program, samples, stream=request)
        for part in checking(tolerance=tolerance, failures=failures, name=test, seed=seed):
            if part.verdict.passed:
                tally.add(part)
        return tally, part.verdict

    with (adviser := Adviser(board, request, tolerance)).advising():
        with keeping_compiler_failure(request, failures, test, board):
            program = request.program
        first = program.chain(samples[:1])
        bounds.require_measurable(
            scored=scored, fraction=metric is None, has_float=first.has_float_model
        )
        tally, verdict = tallied(tolerance, failures)
        if failure := verdict.failure:
            report(program, verdict)
            if failure.cause.known_bug and verdict.error_unit == "lsb":
                with suppress(ModelFailure):
                    tally, verdict = tallied(replace(tolerance, lsb=_ANY_STEPS), None)
                    failure.add("advice", _in_spite_of_bug(tally, verdict))
            lead = "The evaluation stopped: this is a fault, and not what quantization costs."
            raise failure.add("context", lead)
    accuracy = {stage: score.value for stage, score in tally.scores.items()}
    recorded = {"board": "accuracy", "float": "float_accuracy"}
    recorded |= {"quantized": "quantized_accuracy"} if first.quantizes else {}
    figures = {name: accuracy[stage] for stage, name in recorded.items() if stage in accuracy}
    if request.feedback and not math.isnan(tally.snr_db("board")):
        figures["float_snr_db"] = tally.snr_db("board")  # Of the loop, and not of single steps.
    verdict = replace(verdict, metrics={**verdict.metrics, **figures})
    report(program, verdict)
    with_warnings(verdict, test or program.name)
    layers, note = _layers(program, samples, request, tally) if first.quantizes else ((), "")
    notes = [note] if note else []
    notes += filter(None, [adviser.on_slowness(verdict)])
    if layers and request.calibration is None and not is_compiled(model):
        notes.append("It was calibrated on the data that is scored, which flatters it a little.")
    found = Evaluation(
        program,
        board.name,
        len(samples),
        accuracy,
        tally.snr_db("board"),
        tally.snr_db("quantized"),
        verdict,
        layers,
        "accuracy" if metric is None else getattr(metric, "__name__", "metric").strip("<>"),
        (*notes, *caveats(verdict)),
        first.quantizes,
        tally.over_time.stretches() if tally.over_time else (),
    )
    bounds.enforce(found)
    return found


def _in_spite_of_bug(tally: _Tally, verdict: Verdict) -> str:
    """What the board scores when a known bug is let through, and the bound that lets it."""
    if not verdict.passed:
        return ""
    steps = math.ceil(max(verdict.largest_error, verdict.metrics.get("lowering_steps", 0)))
    scores = {stage: f"{score.value:.4g}" for stage, score in tally.scores.items()}
    found = f"the board's SNR against float is {tally.snr_db('board'):.0f} dB"
    if scores:
        found = f"the board scores {scores['board']} and the quantized graph {scores['quantized']}"
    return (
        f"No output moves by more than {steps} steps, and {found}. To accept that and get the "
        f"whole evaluation, give lsb={steps} (--lsb {steps})."
    )


class _Tally:
    """Running totals of the scores and the noise, so that no sample's outputs need be kept."""

    def __init__(
        self,
        program: Program,
        samples: StoredSamples,
        stream: Stream,
        metric: Scorer | None,
        *,
        scored: bool,
        has_float: bool,
    ) -> None:
        self._labels, self._has_float = samples.labels, has_float
        self._own_outputs = slice(len(program.written_inputs()), None)
        with_outputs = ["float", "quantized", "board"] if has_float else ["quantized", "board"]
        stages = with_outputs if scored else []
        self.scores = {stage: _OwnMetric(metric) if metric else Accuracy() for stage in stages}
        self._noise = {"quantized": Noise(), "board": Noise()}
        self.sample_noise = np.zeros(len(samples))
        self._program = program
        self._in_float = (
            in_float(stream, program, samples) if stream.feedback and has_float else None
        )
        has_state = bool(stream.feedback or program.method().state)
        self.over_time = OverTime(stream.utterances(len(samples))) if has_state else None

    def add(self, part: CheckedPart) -> None:
        assert part.chain
        span = slice(part.numbers.start, part.numbers.stop)
        floats = self._program.chain(self._in_float[span]) if self._in_float else part.chain
        outputs = {
            "float": floats.eager if self._has_float else [],
            "quantized": part.chain.quantized,
            "board": [run.outputs for run in part.verdict.runs],
        }
        labels = self._labels[span] if self._labels else [None] * len(part.numbers)
        for stage, score in self.scores.items():
            for each, label in zip(outputs[stage], labels, strict=True):
                score.add(
                    list(map(real_values, each, part.quantizations))[self._own_outputs], label
                )
        for stage, noise in self._noise.items() if self._has_float else ():
            self.sample_noise[span] = noise.add_all(
                outputs[stage], outputs["float"], part.quantizations
            )
        if self.over_time and self._has_float:
            self.over_time.add(part.numbers, outputs["board"], outputs["float"], part.quantizations)

    def snr_db(self, stage: str) -> float:
        snr = self._noise[stage].snr_db
        return math.nan if snr is None else snr


def _layers(
    program: Program, samples: StoredSamples, stream: Stream, tally: _Tally
) -> tuple[tuple[Layer, ...], str]:
    from harness.evaluate._layers import affordable_samples, study_layers

    count = min(_MOST_STUDIED, affordable_samples(program.method()))
    numbers = _carrying(np.nan_to_num(tally.sample_noise), count)
    which = "samples, which favour those with most noise"
    starts: Container[int] = range(count)
    loop = ClosedLoop(stream, program, None, samples)
    if tally.over_time:
        numbers, which = list(range(len(samples))[:count]), "samples, the first of the sequence"
        starts = {each.start for each in loop.utterances}
    chosen = [samples[number] for number in numbers]
    calibrated = program.chain(chosen).calibrated()
    if calibrated is None:
        return (), "There is no table of layers, since the model was not calibrated here."
    ahead = len(program.written_inputs())
    feedback = {given: returned - ahead for given, returned in loop.positions.items()}
    note = f"The layers were studied on {len(chosen)} {which}."
    return study_layers(calibrated, feedback, starts), note if len(chosen) < len(samples) else ""


def _carrying(noise: Array, count: int) -> list[int]:
    """Picks one sample from each equal share of the total noise, to include a rare large error."""
    if len(noise) <= count:
        return list(range(len(noise)))
    shares = np.cumsum(noise if 0 < noise.sum() < math.inf else np.ones(len(noise)))
    middles = (np.arange(count) + 0.5) / count * shares[-1]
    return sorted(set(np.searchsorted(shares, middles).tolist()))


class _OwnMetric:
    """Collects all outputs for the user's metric, since an F1 score is not a mean over batches."""

    def __init__(self, metric: Scorer) -> None:
        self._metric = metric
        self._outputs: list[Any] = []
        self._labels: list[Any] = []

    def add(self, outputs: Sequence[Array], labels: Any) -> None:
        self._outputs.append(tuple(outputs) if len(outputs) > 1 else outputs[0])
        self._labels.append(labels)

    @property
    def value(self) -> float:
        result = self._metric(_joined(self._outputs), _joined(self._labels))
        try:
            return float(result)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ModelFailure(
                f"The metric returned a {type(result).__name__} that is not one number.",
                hint="Return one number for all samples together; higher is better.",
            ) from error


def _joined(rows: Sequence[Any]) -> Any:
    """Joins the rows into one batch of torch tensors, nested as each row is."""
    first = rows[0]
    if isinstance(first, FreeLabel):
        return [row.value for row in rows]
    if isinstance(first, dict):
        return {key: _joined([row[key] for row in rows]) for key in first}
    if isinstance(first, tuple | list):
        return tuple(map(_joined, zip(*rows, strict=True)))
    if first is None:
        return None
    if len({row.shape[1:] for row in rows}) > 1:
        return [to_torch(row) for row in rows]
    joined = np.concatenate(list(map(np.atleast_1d, rows)))
    return joined.tolist() if joined.dtype.kind in "US" else to_torch(joined)
