"""The last link: the board against the last graph that PyTorch ran."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness.errors import BenchFault, HarnessError, ModelFailure, noting_trouble
from harness.run import unwatched_instructions
from harness.verdict._compare import Judgement, Results
from harness.verdict._describe import describe_judgement
from harness.verdict._diagnosis import diagnose
from harness.verdict._link import ChainLink, Diagnosis
from harness.verdict._noise import Noise
from harness.verdict._partitions import PartitionCall, partition_figures, wide_allowance
from harness.verdict._rounding import (
    is_drift,
    may_be_drift,
    rounding_partition_calls,
    steps_only_round,
    with_bounds_of_rounding,
)
from harness.verdict._trial import Trial
from harness.verdict._weakness import not_compared, weaknesses

if TYPE_CHECKING:
    from harness.run import Board, Run

# An error a hundred times the default tolerance of float32.
_GROSS_SNR_DB = 40


class Undecided(BenchFault):
    """The bench failed while it was telling rounding from a fault, so the model may be right."""


class BoardLink(ChainLink):
    side = "on the board"

    def __init__(self, board: Board, trial: Trial, runs: tuple[Run, ...] = ()) -> None:
        """Give `runs` if the board has run these samples already."""
        super().__init__(trial)
        self.runs, self._board = runs, board
        self.judgement = Judgement((), (), ["Nothing has run."], {})
        self.drifted = False
        """Whether the outputs are past the default tolerance, and all of that is rounding."""
        self._partition_calls: list[PartitionCall] = []
        self._suspect_sample: int | None = None
        self._wrong_call: tuple[int, PartitionCall] | None = None
        """With its sample, a call that keeps to its allowance and has a wrong layer."""

    @property
    def _actual(self) -> Results:
        return [run.outputs for run in self.runs]

    def run(self, feed: Callable[[int, Run], Any] | None = None) -> None:
        trial = self.trial
        self._board.clear_evidence()
        try:
            self.runs = self._board.run_sequence(
                trial.program,
                trial.samples,
                repeat=trial.repeat,
                warmup=trial.warmup,
                profile=trial.profile,
                method=trial.method,
                feed=feed,
            )
        except ModelFailure:
            self._take_evidence()
            raise

    def compare(self) -> Judgement:
        expected = self.trial.expected  # A model without a reference then takes no board time.
        if not self.runs:
            self.run()
        self._take_evidence()
        self.judgement = self.trial.judge(self._actual, expected)
        if self.judgement.passed and (
            closer := with_bounds_of_rounding(self._board, self.trial, self.judgement)
        ):
            self.trial, self.judgement = closer, closer.judge(self._actual)
        self._measure()
        return self.judgement

    def is_rounding(self, miss: Judgement) -> bool:
        """The board is stepped through, and each operator is judged on its own inputs."""
        if not may_be_drift(self.trial, miss):
            return False
        fault = None
        with noting_trouble("Telling rounding from a fault", self.trouble):
            try:
                self.drifted = self._only_rounds(miss)
            except BenchFault as error:
                fault = error
        if fault and not self._is_far_past_rounding(miss):
            raise self._undecided(fault, miss) from fault
        if fault:
            self.trouble.append(f"Stepping through it failed: {fault.message}")
        return self.drifted

    def locate(self, miss: Judgement, diagnosis: Diagnosis) -> None:
        if self._wrong_call is None:
            diagnose(self._board, self.trial, self._actual, miss, diagnosis, self._suspect_sample)
            return
        diagnosis.sample, call = self._wrong_call
        diagnosis.instruction = call.step.instruction.index
        call.blame(diagnosis)

    def headline(self) -> str:
        return f"on {self._board.name} does not match {self.trial.expected_name}"

    def for_replay(self) -> Trial:
        """A replay has no model and a blunter rule, which must not excuse what this one did not."""
        trial, miss = self.trial, self.judgement
        if not (trial.chain and may_be_drift(trial, miss)) or trial.program.partitions:
            return trial
        with noting_trouble("Trying the rule of a replay", self.trouble):
            if not steps_only_round(self._board, trial, self._actual, miss.misses[0].sample):
                return trial
        return replace(trial, allows_drift=False)

    def caveats(self) -> tuple[str, ...]:
        """The reasons why this link proves little though it held. It also completes `figures`."""
        trial, judgement = self.trial, self.judgement
        if (steps := judgement.largest_steps()) is not None:
            self.figures["drift_steps"] = steps if self.drifted else 0.0
        weak = weaknesses(judgement.comparisons)
        if trial.program.partitions and not trial.expected_is_given:
            self.figures |= partition_figures(judgement, self._partition_calls)
            weak += wide_allowance(judgement, self._partition_calls)
        return weak

    def _take_evidence(self) -> None:
        """This comes before anything else talks to the board."""
        with noting_trouble("Collecting the board's log", self.trouble):
            self.evidence = self._board.evidence()

    def _measure(self) -> None:
        trial, chain = self.trial, self.trial.chain
        self.unchecked += not_compared(self.judgement.comparisons)
        for method in {method.name: method for method in trial.methods}.values():
            unwatched = unwatched_instructions(method)
            self.unchecked += (f"the memory that {each.name} writes" for each in unwatched)
        if stack_bytes := max(run.stack_bytes or 0 for run in self.runs):
            self.figures["stack_bytes"] = stack_bytes
        if other_calls := self._count_of_other_calls():
            self.figures["other_calls"] = other_calls
        if chain and chain.quantizes and chain.has_float_model:
            # What quantization cost is recorded here, and judged by the gate.
            noise = Noise()
            with suppress(ModelFailure):  # A sample that only the quantized program takes.
                for sample, outputs in enumerate(zip(self._actual, chain.eager, strict=True)):
                    noise.add(*outputs, trial.quantizations(sample))
            if noise.snr_db is not None:
                self.figures["float_snr_db"] = noise.snr_db

    def _count_of_other_calls(self) -> int:
        """The sum over each method and input shape that the last sample does not have."""
        counts, kind = {}, None
        for method, sample, run in zip(
            self.trial.methods, self.trial.samples, self.runs, strict=True
        ):
            arrays = self.trial.program.prepare_inputs(sample, method.name)
            kind = method.name, tuple(getattr(array, "shape", None) for array in arrays)
            counts[kind] = run.count or 0
        return sum(count for each, count in counts.items() if each != kind)

    def _only_rounds(self, miss: Judgement) -> bool:
        board, trial = self._board, self.trial
        if not trial.program.partitions:
            return is_drift(board, trial, self._actual, miss)
        calls, self._suspect_sample = rounding_partition_calls(board, trial, self._actual, miss)
        self._partition_calls = [call for _, call in calls]
        # An allowance can hide a fault, so it never passes alone. Each program is loaded once.
        for sample, call in sorted(calls, key=lambda each: each[1].step.instruction.index):
            call.run_layers(board)
            if call.wrong_layers:
                self._wrong_call = sample, call
                return False
        return bool(calls)

    def _is_far_past_rounding(self, miss: Judgement) -> bool:
        """Needs no board: the error is gross, in floats whose rounding adds up to nothing here."""
        trial = self.trial
        calls = (each for method in trial.methods for each in method.instructions)
        if any(x.is_conversion for x in calls) or miss.metrics.get("snr_db", 0) > _GROSS_SNR_DB:
            return False
        with suppress(HarnessError):
            host = self._board.host_runtime()
            runs = host.run_sequence(trial.program, trial.samples, method=trial.method)
            return trial.judge([run.outputs for run in runs]).passed
        return False

    def _undecided(self, fault: BenchFault, miss: Judgement) -> Undecided:
        undecided = Undecided(fault.message, hint=fault.hint, logs=fault.logs)
        return undecided.because(**vars(fault.cause)).add(
            "details",
            f"{self.trial.program.name} is past the default tolerance, and the bench failed "
            "before rounding could be told from a fault.",
            *describe_judgement(miss, self.trial.tolerance, self.side),
        )
