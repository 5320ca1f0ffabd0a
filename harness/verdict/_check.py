"""Runs a program on a board and gives the verdict."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._text import step
from harness.errors import ModelFailure, Unsupported
from harness.lab import release_gap
from harness.program import (
    ClosedLoop,
    MethodNames,
    Program,
    StoredSamples,
    Stream,
    accelerated_share,
    as_samples,
    read_program,
)
from harness.run import slowest, unwatched_instructions
from harness.verdict import _interpreter
from harness.verdict._diagnosis import noting_failure
from harness.verdict._failure import Failure
from harness.verdict._given import as_labels, as_results
from harness.verdict._judge import Results
from harness.verdict._keeping import (
    evidence_of,
    how_to_repeat,
    keep,
    keeping_wrong_conversion,
    replay_command,
)
from harness.verdict._known_bugs import recognized
from harness.verdict._lowering import judge_lowering
from harness.verdict._making import how_it_was_made
from harness.verdict._model_faults import require_no_nan, require_steady
from harness.verdict._partitions import partition_figures, wide_allowance
from harness.verdict._parts import CheckedPart, Noise, merged, placed, placed_verdict, spans
from harness.verdict._rewrites import judge_rewrites
from harness.verdict._scrutiny import with_bounds_of_rounding
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict
from harness.verdict._weakness import WeakReferenceWarning, not_compared, weaknesses

if TYPE_CHECKING:
    from harness.run import Board, Run

_DEFAULT = Tolerance()
_REWRITES, _LOWERING = "the rewrites before lowering", "the lowered graph"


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
    program = _as_program(program)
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
        (),
        () if expected is None else as_results(expected, list(map(program.output_names, names))),
        reference_name or ("" if expected is None else "the given expected outputs"),
        expected is not None,
        tolerance,
        None if labels is None else as_labels(labels),
        repeat,
        warmup,
        profile,
        name or program.name,
        seed,
        allows_drift=expected is None,
    )
    in_parts = isinstance(samples, StoredSamples) and isinstance(method, str | None)
    if not loop and (trial.is_over_all or not in_parts):
        return _with_its_state(board, _on_samples(trial, samples, failures), failures)
    verdict = deque(_parts(board, trial, samples, failures, loop), maxlen=1)[0].verdict
    for weakness in verdict.warnings:
        warnings.warn(f"{trial.name}: {weakness}", WeakReferenceWarning, stacklevel=2)
    return verdict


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
    trial = Trial(program, None, (), (), "", False, tolerance or _DEFAULT, allows_drift=True)
    trial = replace(trial, name=name or program.name, seed=seed)
    loop = ClosedLoop(stream, program, None, samples) if stream and stream.is_set else None
    return _parts(board, trial, loop.samples if loop else samples, failures, loop)


def _parts(
    board: Board,
    trial: Trial,
    samples: Sequence[tuple[Any, ...]],
    failures: Path | None,
    loop: ClosedLoop | None,
) -> Iterator[CheckedPart]:
    total, noise, so_far = len(samples), Noise(), None
    with step("check", f"{total:,} samples on {board.name}", quiet=True) as advance:
        for numbers in spans(trial, loop.utterances if loop else [range(total)]):
            had = list(samples[numbers.start : numbers.stop])
            before = so_far.runs[-1].outputs if so_far else None
            feed = loop.feeding(had, numbers.start, before) if loop and loop.positions else None
            with (
                placed(numbers, total),
                warnings.catch_warnings(action="ignore", category=WeakReferenceWarning),
            ):
                # Where outputs are fed back, only the run shows what the samples are.
                runs = run_trial(board, replace(trial, samples=had), failures, feed) if feed else ()
                part = _on_samples(trial, had, failures)
                verdict = _with_its_state(board, part, failures, runs)
            verdict = replace(verdict, slowest=slowest(enumerate(verdict.runs, numbers.start)))
            if verdict.passed:
                verdict = merged(so_far, verdict) if so_far else verdict
                if part.chain and "float_snr_db" in verdict.metrics:
                    actual = [run.outputs for run in verdict.runs]
                    noise.add_all(actual, part.chain.eager, part.grids(0))
                    overall = {"float_snr_db": noise.snr_db or 0.0}
                    verdict = replace(verdict, metrics={**verdict.metrics, **overall})
            else:
                verdict = placed_verdict(verdict, part, numbers, total)
            yield CheckedPart(numbers, so_far := verdict, part.chain, part.grids(0))
            if not verdict.passed:
                return
            advance(numbers.stop / total)


def _with_its_state(
    board: Board, trial: Trial, failures: Path | None, runs: tuple[Run, ...] = ()
) -> Verdict:
    """The state that a call leaves shows only in the next, so a single call is made twice."""
    verdict = run_and_judge(board, trial, failures, runs)
    names = [method.name for method in trial.methods]
    if not verdict.passed or trial.expected_is_given or names.count(names[-1]) > 1:
        return verdict
    has_state = any(method.state for method in trial.methods)
    if not (trial.chain and (has_state or trial.chain.writes_buffers)):
        return verdict
    tolerance = trial.tolerance
    if tolerance.min_accuracy is not None:  # The labels say nothing of a second call.
        tolerance = replace(tolerance, min_accuracy=None, elementwise=True)
    twice = replace(trial, method=names * 2, labels=None, tolerance=tolerance)
    twice = _on_samples(replace(twice, repeat=1, profile=False), [*trial.samples] * 2, failures)
    with warnings.catch_warnings(action="ignore", category=WeakReferenceWarning):
        again = run_and_judge(board, twice, failures)
    return verdict if again.passed else again


def _on_samples(trial: Trial, samples: Sequence[tuple[Any, ...]], failures: Path | None) -> Trial:
    """With those samples, and their reference unless one was given."""
    program, method, samples = trial.program, trial.method, list(samples)
    chain = program.chain(samples, method) if program.has_reference else None
    if trial.expected_is_given:
        return replace(trial, samples=samples, chain=chain)
    wanted: Results
    if chain:
        with keeping_wrong_conversion(failures, trial.name):
            wanted, source = chain.reference
    else:
        wanted, source = _interpreter.interpret(program, samples, method), _interpreter.NAME
    name = trial.reference_name or source
    return replace(trial, samples=samples, expected=wanted, reference_name=name, chain=chain)


def check_bundled(
    board: Board,
    program: Program | Path | str,
    *,
    tolerance: Tolerance | None = None,
    failures: Path | None = None,
    name: str = "",
) -> tuple[Verdict, ...]:
    """Check a bundled program against its own expected outputs: one verdict for each method."""
    program = _as_program(program)
    if not program.bundled_cases:
        raise ModelFailure(
            f"{program.name} holds no test cases.",
            hint="Give a bundled program (.bpte), or use check() with inputs of your own.",
        )
    verdicts = []
    for method in dict.fromkeys(case.method for case in program.bundled_cases):
        cases = [case for case in program.bundled_cases if case.method == method]
        trial = Trial(
            program,
            method,
            [tuple(case.inputs) for case in cases],
            [case.outputs for case in cases],
            "the bundled expected outputs",
            expected_is_given=True,
            tolerance=tolerance or _DEFAULT,
            name=f"{name or program.name}-{method}",
        )
        verdicts.append(run_and_judge(board, trial, failures))
    return tuple(verdicts)


def _as_program(program: Any) -> Program:
    return program if isinstance(program, Program) else read_program(program)


def run_trial(
    board: Board, trial: Trial, failures: Path | None, feed: Any = None
) -> tuple[Run, ...]:
    board.clear_evidence()
    try:
        return board.run_sequence(
            trial.program,
            trial.samples,
            repeat=trial.repeat,
            warmup=trial.warmup,
            profile=trial.profile,
            method=trial.method,
            **({"feed": feed} if feed else {}),
        )
    except ModelFailure as error:
        notes: list[str] = []
        evidence = evidence_of(board, notes)
        with noting_failure("Looking among the known bugs", notes):
            at = error.sample, error.instruction
            error.cause, known = recognized(board, trial, error.cause, *at)
            error.message = "\n".join([error.message, *known])
        if isinstance(error, Unsupported):
            error.message = "\n".join([error.message, *notes])
            raise
        with noting_failure("Looking at how the program was made", notes):
            if not _is_put_down_to_releases(error, board):
                made = how_it_was_made(trial.program, board.cpu)
                error.message = "\n".join([error.message, *made])
        if folder := keep(board, trial, evidence, failures, notes):
            with noting_failure("Writing the failure folder", notes):
                folder.save_cause(error.cause)
                folder.save_text("explanation.txt", f"{error}\n")
            error.logs = error.logs or folder.path
        error.replay = replay_command(board, evidence, folder)
        error.message = "\n".join([error.message, *notes, *how_to_repeat(trial, error.replay)])
        raise


def _is_put_down_to_releases(error: ModelFailure, board: Board) -> bool:
    """Then its message says so, and no other suspect is worth naming."""
    versions = board.evidence().provenance.versions
    gap = release_gap(versions.get("executorch", ""), versions.get("runtime", ""))
    return bool(gap) and error.cause.kind in ("refused", "crash", "hang")


def run_and_judge(
    board: Board, trial: Trial, failures: Path | None, runs: tuple[Run, ...] = ()
) -> Verdict:
    try:
        verdict = _judged(board, trial, runs or run_trial(board, trial, failures), failures)
    except ModelFailure as error:
        require_steady(trial, error.cause)
        raise
    if verdict.cause:
        require_steady(trial, verdict.cause)
    return verdict


def _judged(board: Board, trial: Trial, runs: tuple[Run, ...], failures: Path | None) -> Verdict:
    actual = [run.outputs for run in runs]
    judgement, lowering = trial.judge(actual), judge_lowering(trial)
    figures = _float_figures(trial, actual)
    if (share := accelerated_share(trial.program)) is not None:
        figures["accelerated"] = share
    if stack_bytes := max(run.stack_bytes or 0 for run in runs):
        figures["stack_bytes"] = stack_bytes
    if lowering and (steps := lowering.judgement.largest_steps()) is not None:
        figures["lowering_steps"] = steps
    if (rewrites := judge_rewrites(trial)).wrong:
        require_no_nan(trial, rewrites.wrong.judgement)
        return Failure(board, trial, runs, failures).of_rewrite(rewrites.wrong, figures)
    if judgement.passed and (closer := with_bounds_of_rounding(board, trial, judgement)):
        trial, judgement = closer, closer.judge(actual)
    failure = None if judgement.passed else Failure(board, trial, runs, failures)
    if lowering and lowering.wrong_samples:
        require_no_nan(trial, lowering.judgement)
        failure = failure or Failure(board, trial, runs, failures)
        return failure.of_lowering(lowering.judgement, lowering.wrong_samples, figures)
    if failure and not failure.is_drift(judgement):
        require_no_nan(trial, judgement)
        return failure.of_board(judgement, figures)
    if (steps := judgement.largest_steps()) is not None:
        figures["drift_steps"] = steps if failure else 0.0
    weak = weaknesses(judgement.comparisons)
    if trial.program.partitions and not trial.expected_is_given:
        calls = failure.partition_calls if failure else []
        figures |= partition_figures(judgement, calls)
        weak += wide_allowance(judgement, calls)
    for weakness in weak:
        warnings.warn(f"{trial.name}: {weakness}", WeakReferenceWarning, stacklevel=3)
    verdict = Verdict(True, runs, *judgement.largest_error(), judgement.metrics | figures)
    unchecked: tuple[str, ...] = () if rewrites.is_checked else (_REWRITES,)
    if trial.chain and not trial.expected_is_given and trial.chain.lacks_lowered:
        unchecked += (_LOWERING,)
    unchecked += not_compared(judgement.comparisons)
    methods = {method.name: method for method in trial.methods}.values()
    unwatched = (each for method in methods for each in unwatched_instructions(method))
    unchecked += tuple(f"the memory that {each.name} writes" for each in unwatched)
    return replace(verdict, warnings=weak, drifted=failure is not None, unchecked=unchecked)


def _float_figures(trial: Trial, actual: Results) -> dict[str, float]:
    """What quantization cost. It is measured and recorded here, and judged by the gate."""
    chain = trial.chain
    if not (chain and chain.quantizes and chain.has_float_model):
        return {}
    noise = Noise()
    try:
        for sample, outputs in enumerate(zip(actual, chain.eager, strict=True)):
            noise.add(*outputs, trial.grids(sample))
    except ModelFailure:  # A sample that only the quantized program takes.
        return {}
    return {} if noise.snr_db is None else {"float_snr_db": noise.snr_db}
