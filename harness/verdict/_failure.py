"""Outputs that missed their reference: either rounding, or a verdict that explains itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import BenchFault, HarnessError
from harness.flows import Scene
from harness.verdict import _drift
from harness.verdict._describe import describe_judgement, error_profile
from harness.verdict._diagnosis import (
    Diagnosis,
    diagnose,
    diagnose_lowering,
    diagnose_rewrite,
    noting_failure,
)
from harness.verdict._folder import FailureFolder
from harness.verdict._judge import Judgement
from harness.verdict._keeping import evidence_of, how_to_repeat, keep, replay_command, save_report
from harness.verdict._known_bugs import recognized
from harness.verdict._making import how_it_was_made
from harness.verdict._partitions import PartitionCall
from harness.verdict._rewrites import WrongRewrite
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial
from harness.verdict._verdict import Verdict

if TYPE_CHECKING:
    from harness.run import Board, Run

# An error a hundred times the default tolerance of float32.
_GROSS_SNR_DB = 40


class Failure:
    def __init__(
        self, board: Board, trial: Trial, runs: tuple[Run, ...], failures: Path | None
    ) -> None:
        self._board, self._trial, self._runs, self._failures = board, trial, runs, failures
        self._checked = trial
        """As it was asked for. `_trial` becomes what a replay should do."""
        self._actual = [run.outputs for run in runs]
        self._notes: list[str] = []
        self._evidence = evidence_of(board, self._notes)
        self.partition_calls: list[PartitionCall] = []
        """Those whose allowance made this a drift."""

    def is_drift(self, judgement: Judgement) -> bool:
        """Raises if the bench fails meanwhile: the model may then be right."""
        if not _drift.may_be_drift(self._trial, judgement):
            return False
        fault = None
        with noting_failure("Telling rounding from a fault", self._notes):
            try:
                return self._only_rounds(judgement)
            except BenchFault as error:
                fault = error
        if fault and not self._is_far_past_rounding(judgement):
            raise self._undecided(fault, judgement)
        self._notes += [f"Stepping through it failed: {fault.message}"] if fault else []
        return False

    def _is_far_past_rounding(self, judgement: Judgement) -> bool:
        """Needs no board: the error is gross, in floats whose rounding adds up to nothing here."""
        trial = self._trial
        converts = any(
            each.is_conversion for method in trial.methods for each in method.instructions
        )
        if converts or judgement.metrics.get("snr_db", 0) > _GROSS_SNR_DB:
            return False
        with suppress(HarnessError):
            host = self._board.host_runtime()
            runs = host.run_sequence(trial.program, trial.samples, method=trial.method)
            return trial.judge([run.outputs for run in runs]).passed
        return False

    def _only_rounds(self, judgement: Judgement) -> bool:
        board, trial = self._board, self._trial
        if trial.program.partitions:
            calls = _drift.rounding_partition_calls(board, trial, self._actual, judgement)
            self.partition_calls = calls
            return bool(calls)
        if _drift.is_drift(board, trial, self._actual, judgement):
            return True
        # A replay has no model and a blunter rule, which must not excuse what this one did not.
        first = judgement.misses[0].sample
        if trial.chain:
            with noting_failure("Trying the rule of a replay", self._notes):
                self._trial = replace(trial, allows_drift=False)
                if not _drift.steps_only_round(board, trial, self._actual, first):
                    self._trial = trial
        return False

    def _undecided(self, fault: BenchFault, judgement: Judgement) -> BenchFault:
        board, trial = self._board, self._trial
        lines = [
            fault.message,
            f"{trial.program.name} is past the default tolerance, and the bench failed before "
            "rounding could be told from a fault.",
            *describe_judgement(judgement, trial.tolerance, "on the board"),
        ]
        folder = self._kept(judgement)
        if folder:
            with noting_failure("Writing the failure folder", self._notes):
                folder.save_cause(fault.cause)
        fault.replay = replay_command(board, self._evidence, folder)
        fault.message = "\n".join([*lines, *self._notes, *how_to_repeat(trial, fault.replay)])
        return fault

    def _kept(self, judgement: Judgement) -> FailureFolder | None:
        notes, wrong = (
            self._notes,
            [m.sample for m in judgement.misses if m.sample < len(self._runs)],
        )
        if folder := keep(self._board, self._trial, self._evidence, self._failures, notes, wrong):
            with noting_failure("Saving the board's outputs", notes):
                folder.save_arrays("output", self._actual)
        return folder

    def of_board(self, judgement: Judgement, figures: Mapping[str, float]) -> Verdict:
        board, trial = self._board, self._trial
        return self._explained(
            f"on {board.name} does not match {trial.reference_name}",
            "on the board",
            judgement,
            figures,
            lambda: diagnose(board, trial, self._actual, judgement),
        )

    def of_lowering(
        self, judgement: Judgement, samples: Sequence[int], figures: Mapping[str, float]
    ) -> Verdict:
        trial, chain = self._trial, self._trial.chain
        assert chain
        # The folder gets the last link that held, so that a replay fails as this did.
        self._trial = replace(
            trial,
            expected=chain.quantized,
            reference_name=chain.quantized_name,
            tolerance=Tolerance(
                trial.tolerance.atol, trial.tolerance.rtol, max(1, trial.tolerance.lsb)
            ),
            labels=None,
            allows_drift=False,
        )
        wrong = replace(judgement, misses=[m for m in judgement.misses if m.sample in samples])
        return self._explained(
            f"is lowered wrongly: the lowered edge program does not match {chain.quantized_name}",
            "in the lowered graph",
            wrong if wrong.misses else judgement,
            figures,
            lambda: diagnose_lowering(trial, samples[0]),
        )

    def of_rewrite(self, wrong: WrongRewrite, figures: Mapping[str, float]) -> Verdict:
        trial, misses = self._trial, wrong.judgement.misses
        self._trial = replace(
            trial,
            expected=wrong.wanted[: len(trial.samples)],
            reference_name=wrong.wanted_name,
            allows_drift=False,
        )
        return self._explained(
            f"is rewritten wrongly: {wrong.graph} does not match {wrong.wanted_name}",
            "in that graph",
            wrong.judgement,
            figures,
            lambda: diagnose_rewrite(wrong.trial, misses[0].sample if misses else 0),
        )

    def _explained(
        self,
        predicate: str,
        side: str,
        judgement: Judgement,
        figures: Mapping[str, float],
        find_diagnosis: Callable[[], Diagnosis],
    ) -> Verdict:
        board, trial, checked, notes = self._board, self._trial, self._checked, self._notes
        verdict = Verdict(
            False, self._runs, *judgement.largest_error(), {**judgement.metrics, **figures}
        )
        lines = [f"{trial.program.name} ({trial.program.flow}) {predicate}."]
        folder = self._kept(judgement)
        with noting_failure("Describing the mismatch", notes):
            lines += describe_judgement(judgement, trial.tolerance, side)
            if worst := judgement.worst():
                verdict = replace(verdict, error_profile=error_profile(worst.comparison))
        diagnosis = Diagnosis()
        with noting_failure("The diagnosis", notes):
            diagnosis = find_diagnosis()
        lines += filter(None, [diagnosis.finding, *diagnosis.lines])
        only_bounds = judgement.comparisons and not judgement.misses
        cause = diagnosis.cause("bound missed" if only_bounds else "mismatch")
        with noting_failure("Looking among the known bugs", notes):
            at = diagnosis.sample, diagnosis.instruction
            seen = Scene(values_read=diagnosis.values_read)
            if (worst := judgement.worst()) and (grid := worst.comparison.quantization):
                seen = replace(seen, steps_off=worst.comparison.largest, step=grid.scale)
            cause, known = recognized(board, checked, cause, *at, seen)
            lines += known
        with noting_failure("Looking at how the program was made", notes):
            lines += how_it_was_made(trial.program, board.cpu)
        lines += notes
        if folder:
            late: list[str] = []
            with noting_failure("Writing the failure folder", late):
                folder.save_cause(cause)
                folder.save_text("explanation.txt", "\n".join([*lines, ""]))
                folder.save_arrays("host", diagnosis.host or ())
                late += save_report(folder.path / "partition", diagnosis.report)
            lines += late
        command = replay_command(board, self._evidence, folder)
        return replace(
            verdict,
            explanation="\n".join([*lines, *how_to_repeat(trial, command)]),
            diverging_operator=diagnosis.operator,
            diverging_sample=diagnosis.sample,
            diverging_instruction=diagnosis.instruction,
            wrong_pass=diagnosis.wrong_pass,
            folder=folder.path if folder else None,
            culprit=diagnosis.culprit,
            cause=cause,
            model=trial.program.name,
            flow=trial.program.flow,
            replay=command,
        )
