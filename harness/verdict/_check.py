"""The ways to ask for a verdict. Each makes trials of its arguments, for `_links.py` to judge."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import ModelFailure
from harness.program import (
    ClosedLoop,
    MethodNames,
    Program,
    StoredSamples,
    Stream,
    as_samples,
    read_program,
)
from harness.verdict._given import as_labels, as_results
from harness.verdict._links import check_trial
from harness.verdict._parts import CheckedPart, checked_parts
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict
from harness.verdict._weakness import WeakReferenceWarning

if TYPE_CHECKING:
    from harness.run import Board

_DEFAULT = Tolerance()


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
    """As `check`, for a caller that reads the outputs. It ends with the first part that fails."""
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
