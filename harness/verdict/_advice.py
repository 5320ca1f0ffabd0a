"""Says what `adapt=True` does for a model that fails or is slow, by trying it on the board."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from harness.errors import HarnessError, ModelFailure, noting_trouble
from harness.program import is_compiled, program_of
from harness.verdict._check import check
from harness.verdict._tolerance import Tolerance
from harness.verdict._weakness import WeakReferenceWarning

if TYPE_CHECKING:
    from harness.program import Program, Request
    from harness.run import Board, Run
    from harness.verdict._verdict import Verdict

_CURABLE = ("not accelerated", "missing kernel", "compiler error")
_MOST_LAYERS = 3


class SlowModelWarning(UserWarning):
    """A model passed in a flow that accelerates, and spent most of its time in portable kernels."""


@dataclass(frozen=True)
class Adviser:
    board: Board
    request: Request
    tolerance: Tolerance

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Around compiling and checking: a failure that `adapt` may cure learns whether it does."""
        try:
            yield
        except ModelFailure as failure:
            with noting_trouble("Trying adapt=True", trouble := list[str]()):
                if self._may_cure(failure):
                    failure.add("advice", self._tried())
            failure.add("trouble", *trouble)
            raise

    def on_slowness(self, verdict: Verdict) -> str:
        """For a model that passed: where its time goes, if that is mostly to portable kernels."""
        request, program = self.request, self.request.program
        is_timed = verdict.runs[-1].ticks_valid
        if is_compiled(request.model) or not program.fallback_operators or not is_timed:
            return ""
        run = self._profiled(program)
        if (share := run.accelerated_time) is None or share >= 0.5:
            return ""
        said = (
            f"{program.name} spends {1 - share:.0%} of its time in portable kernels, most of it in "
            f"{self._slowest_layers(run)}."
        )
        if self._can_adapt():
            said += f" {self._tried(run, verdict.metrics.get('float_snr_db'))}"
        return said

    def _can_adapt(self) -> bool:
        if is_compiled(self.request.model):
            return False
        with suppress(HarnessError):  # The request itself may be what failed.
            flow = self.request.source.flow
            return not flow.options.get("adapt") and bool(flow.with_options(adapt=True).adaptations)
        return False

    def _may_cure(self, failure: ModelFailure) -> bool:
        cause = failure.cause
        if not self._can_adapt():
            return False
        is_backends = cause.kind in _CURABLE or cause.culprit in ("rewrite", "lowering", "delegate")
        return bool(cause.known_bug) or (is_backends and not self.request.source.flow.has_own_parts)

    def _profiled(self, program: Program) -> Run:
        request = self.request
        method = program.method_names(request.method, len(request.samples))[0]
        board, sample = self.board.unobserved(), request.samples[0]
        return board.run(program, sample, method=method, warmup=1, profile=True)

    def _tried(self, before: Run | None = None, snr_before: float | None = None) -> str:
        request, source, start = self.request, self.request.source, "With adapt=True (--adapt) it"
        tolerance = self.tolerance
        if tolerance.min_accuracy is not None:
            tolerance = replace(tolerance, min_accuracy=None, elementwise=True)
        try:
            program = program_of(replace(source, flow=source.flow.with_options(adapt=True)))
            if not set(program.adaptations) - {"unused-constants"}:
                return f"{start} is the same: no adaptation applies to it."
            board = self.board.unobserved()
            with warnings.catch_warnings(action="ignore", category=WeakReferenceWarning):
                verdict = check(
                    board,
                    program,
                    request.samples,
                    tolerance=tolerance,
                    method=request.method,
                    stream=request,
                )
            verdict.raise_on_mismatch()
            run = self._profiled(program)
        except ModelFailure as failure:
            bug = (
                f" That is the known bug {failure.cause.known_bug}."
                if failure.cause.known_bug
                else ""
            )
            return f"{start} fails: {failure.message.splitlines()[0]}{bug}"
        said = f"{start} passes"
        if run.count is not None:
            said += f", in {run.count:,} {run.unit}"
            said += f" instead of {before.count:,}" if before and before.count else ""
        if (snr := verdict.metrics.get("float_snr_db")) is not None:
            said += f", with an SNR against float of {snr:.0f} dB"
            said += "" if snr_before is None else f" instead of {snr_before:.0f}"
        if (share := run.accelerated_time) is not None:
            said += f", and {share:.0%} of its time is accelerated"
        return f"{said}. That applies {', '.join(program.adaptations)}."

    def _slowest_layers(self, run: Run) -> str:
        """Names them as the user does: by path and class, or else by the kernel."""
        modules = dict(self.request.source.model.named_modules())
        ticks: Counter[str] = Counter()
        for op in (each for each in run.ops if each.engine == "portable"):
            layer = modules.get(op.module)
            kind = op.name if layer is None or any(layer.children()) else type(layer).__name__
            ticks[f"{kind} (layer {op.module})" if op.module else kind] += op.ticks
        return ", ".join(name for name, _ in ticks.most_common(_MOST_LAYERS))
