"""The ways to ask for a verdict. Each turns its arguments into trials for `_links.py` to judge.

Many samples are checked in parts, so that memory does not grow with their number.
"""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness._metrics import worse_of
from harness._text import step
from harness.errors import ModelFailure
from harness.program import (
    ClosedLoop,
    MethodNames,
    Program,
    StoredSamples,
    Stream,
    as_samples,
    read_program,
    to_numpy,
    value_names,
)
from harness.run import slowest
from harness.verdict._accuracy import are_class_numbers
from harness.verdict._board_link import BoardLink
from harness.verdict._compare import Quantizations, Results
from harness.verdict._links import check_trial, explaining, first_broken, host_links
from harness.verdict._noise import Noise
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict
from harness.verdict._weakness import WeakReferenceWarning

if TYPE_CHECKING:
    from harness.program import Array, Chain
    from harness.run import Board, Run

_DEFAULT = Tolerance()
_MOST_SAMPLES_IN_A_PART = 256
_MOST_BYTES_IN_A_PART = 8 << 20


def check(
    board: Board,
    program: Any,
    samples: Any,
    *,
    tolerance: Tolerance | None = None,
    expected: Any = None,
    reference: Any = None,
    reference_name: str = "",
    labels: Any = None,
    method: MethodNames = None,
    repeat: int = 1,
    warmup: int | None = None,
    profile: bool = False,
    failures: Path | None = None,
    name: str = "",
    seed: int | None = None,
    stream: Stream | None = None,
) -> Verdict:
    """Run `samples` in order, and compare every output with the reference, or with `expected`.

    `program` is a Program or anything that `read_program` takes. `reference` is the model to judge
    it against, if it was lowered by hand. `method` may have a name for each sample. With
    `stream`, the board runs on its own state, and is judged on the inputs that it so had.

    A mismatch comes back as a verdict that has not passed. It gets a new folder under
    `failures`, as does a `ModelFailure` of the board, which is raised.
    """
    program = read_program(program)
    tolerance = tolerance or _DEFAULT
    samples = as_samples(samples, program if reference is None else reference)
    names = program.method_names(method, len(samples))
    loop = ClosedLoop(stream, program, method, samples) if stream and stream.is_set else None
    samples = loop.samples if loop else samples
    if reference is not None:
        if expected is not None:
            raise ModelFailure("Both reference and expected are set.", hint="Give one of them.")
        program = program.with_reference(reference, samples, method)
    for sample, each in zip(samples, names, strict=True):
        program.prepare_inputs(sample, each)  # A bad input is named here, not by PyTorch.
    if not all(program.method(each).outputs for each in names):
        raise ModelFailure(
            f"{program.name} has no output to check.", hint="Return a tensor from the model."
        )
    if tolerance.min_accuracy is not None and labels is None:
        if not isinstance(samples, StoredSamples) or samples.labels is None:
            raise ModelFailure("min_accuracy is set without labels.", hint="Give labels= too.")
        labels = list(samples.labels)
    trial = Trial(
        program,
        method,
        tolerance=tolerance,
        reference_name=reference_name,
        labels=None if labels is None else as_labels(labels),
        repeat=repeat,
        warmup=warmup,
        profile=profile,
        name=name or program.name,
        seed=seed,
    )
    if expected is not None:
        given = as_results(expected, list(map(program.output_names, names)))
        trial = trial.expecting(given, reference_name or "the given expected outputs")
    is_stored = isinstance(samples, StoredSamples) and isinstance(method, str | None)
    if loop or (is_stored and not trial.is_over_all):
        parts = checked_parts(board, trial, samples, failures, loop)
        return with_warnings(deque(parts, maxlen=1)[0].verdict, trial.name)
    return with_warnings(check_trial(board, trial.on(samples), failures), trial.name)


def check_in_parts(
    board: Board,
    program: Program,
    samples: Sequence[tuple[Any, ...]],
    *,
    tolerance: Tolerance | None = None,
    failures: Path | None = None,
    name: str = "",
    seed: int | None = None,
    stream: Stream | None = None,
) -> Iterator[CheckedPart]:
    """Checks as `check` does, and yields each part with its outputs, up to the first that fails."""
    trial = Trial(program, tolerance=tolerance or _DEFAULT, name=name or program.name, seed=seed)
    loop = ClosedLoop(stream, program, None, samples) if stream and stream.is_set else None
    return checked_parts(board, trial, loop.samples if loop else samples, failures, loop)


def check_bundled(
    board: Board,
    program: Program | Path | str,
    *,
    tolerance: Tolerance | None = None,
    failures: Path | None = None,
    name: str = "",
) -> tuple[Verdict, ...]:
    """Check a bundled program against its own expected outputs: one verdict for each method."""
    program = read_program(program)
    if not program.bundled_cases:
        raise ModelFailure(
            f"{program.name} holds no test cases.",
            hint="Give a bundled program (.bpte), or use check() with inputs of your own.",
        )
    verdicts = []
    for method in dict.fromkeys(case.method for case in program.bundled_cases):
        cases = [case for case in program.bundled_cases if case.method == method]
        trial = Trial(program, method, [tuple(case.inputs) for case in cases])
        trial = trial.expecting([case.outputs for case in cases], "the bundled expected outputs")
        trial = replace(
            trial, tolerance=tolerance or _DEFAULT, name=f"{name or program.name}-{method}"
        )
        verdicts.append(with_warnings(check_trial(board, trial, failures), trial.name))
    return tuple(verdicts)


def with_warnings(verdict: Verdict, name: str) -> Verdict:
    """Issues a warning for each reason why a pass proves little."""
    for weakness in verdict.warnings:
        warnings.warn(f"{name}: {weakness}", WeakReferenceWarning, stacklevel=3)
    return verdict


@dataclass(frozen=True)
class CheckedPart:
    numbers: range
    """The numbers of this part's samples, among all samples."""
    verdict: Verdict
    """The verdict on this part and all before it. It holds the runs of this part alone."""
    chain: Chain | None
    quantizations: Quantizations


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
    """Checks the samples part by part, up to the first part that fails."""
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
            if verdict.runs:
                verdict = replace(verdict, slowest=slowest(enumerate(verdict.runs, numbers.start)))
            if verdict.failure and len(numbers) < total:
                verdict.failure.add("place", *_place(verdict, part, numbers, total))
            if verdict.passed:
                verdict = merged(so_far, verdict) if so_far else verdict
                verdict = _with_overall_snr(verdict, part, noise)
            yield CheckedPart(numbers, so_far := verdict, part.chain, part.quantizations(0))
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
    """Checks one part.

    With feedback only the run shows the samples, so `feed` notes them in `had`.
    """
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
    noise.add_all([run.outputs for run in verdict.runs], part.chain.eager, part.quantizations(0))
    return replace(verdict, metrics={**verdict.metrics, "float_snr_db": noise.snr_db or 0.0})


def _place(verdict: Verdict, part: Trial, numbers: range, total: int) -> Iterator[str]:
    """Says where among all the samples a mismatch is."""
    if verdict.diverging_instruction is not None:
        yield f"Sample {numbers[verdict.diverging_sample]} of {total} is the first that is off."
    elif misses := part.judge([run.outputs for run in verdict.runs]).misses:
        yield f"Sample {numbers[misses[0].sample]} of {total} is the first that is off."
    yield f"In samples {numbers[0]} to {numbers[-1]} of {total}, here numbered from 0:"


def merged(earlier: Verdict, later: Verdict) -> Verdict:
    """One verdict for two parts. It keeps the later runs, and the last holds the peaks of all."""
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


def as_results(expected: Any, names: Sequence[Sequence[str]]) -> Results:
    """A list has an entry for each sample; anything else is what the model returns for one.

    `names` are those of each sample's outputs.
    """
    samples = len(names)
    listed = isinstance(expected, list) and (samples > 1 or len(expected) == 1)
    entries = expected if listed else [expected]
    if len(entries) != samples:
        raise ModelFailure(
            f"expected= has the outputs of {len(entries)} samples, and there are {samples}.",
            hint="Give a list with one entry for each sample: a tensor, or a tuple of tensors.",
        )
    return [_by_name(entry, own) for entry, own in zip(entries, names, strict=True)]


def _by_name(entry: Any, names: Sequence[str]) -> tuple[Array, ...]:
    """The arrays of `entry`, in the order of the outputs' `names` if it has keys too."""
    arrays, keys = tuple(_arrays(entry, "expected")), value_names(entry)
    if len(keys) != len(arrays) or set(keys).isdisjoint(names):
        return arrays
    given = {
        key or f"output{n}": array for n, (key, array) in enumerate(zip(keys, arrays, strict=True))
    }
    if given.keys() != set(names):
        raise ModelFailure(
            f"expected= has {', '.join(given)}, and the model returns {', '.join(names)}.",
            hint="Give every output, under the model's own keys.",
        )
    return tuple(given[name] for name in names)


def as_labels(labels: Any) -> Array:
    whole = _stacked(labels)
    if not are_class_numbers(whole):
        raise ModelFailure(
            f"labels= holds {whole.size} values of dtype {whole.dtype}.",
            hint="Give one whole class number for each prediction.",
        )
    return whole


def _stacked(labels: Any) -> Array:
    """Joins labels into one array. It keeps their shape, which tells where the classes are."""
    if not isinstance(labels, Mapping | list | tuple | range):
        return next(_arrays(labels, "labels"))
    parts = list(map(_stacked, labels.values() if isinstance(labels, Mapping) else labels))
    if len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate([part.ravel() for part in parts]) if parts else np.zeros(0)


def _arrays(value: Any, keyword: str) -> Iterator[Array]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | range):
        for item in value:
            yield from _arrays(item, keyword)
        return
    array = np.empty(0, np.uint8) if value is None else to_numpy(value)
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        raise ModelFailure(
            f"{keyword}= holds a {type(value).__name__} that is not made of numbers.",
            hint="Give tensors, NumPy arrays or numbers.",
        )
    yield array
