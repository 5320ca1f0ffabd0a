"""PyTorch's own samples of its operators, on a board.

pytest -p harness.upstream --pyargs harness.upstream.opinfo
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from harness.errors import ModelFailure, Unsupported
from harness.program import Program
from harness.upstream._opinfo_samples import (
    OpSample,
    SamplesModel,
    cases,
    layer_of,
    samples_of,
    why_left_out,
)
from harness.upstream._plugin import FEW_SAMPLES, SAMPLE_OUTCOMES

# Lowering costs about as much for each program as for ten samples in it.
_SHARING_A_PROGRAM = 20

# Many samples have one element, or none.
pytestmark = pytest.mark.filterwarnings("ignore::harness.verdict.WeakReferenceWarning")

_Outcome = tuple[OpSample, ModelFailure | None]


@pytest.fixture(autouse=True)
def _hil_upstream() -> None:
    """Replaces the plugin's fixture of this name, which is for ExecuTorch's tests."""


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("flow", (metafunc.config.option.hil_flow or "float").split(","))
    metafunc.parametrize(("entry", "dtype"), list(cases()))


def test_opinfo(
    request: pytest.FixtureRequest,
    compile_model: Callable[..., Program],
    check_model: Callable[..., Any],
    flow: str,
    entry: str,
    dtype: str,
) -> None:
    checker = _Checker(entry, compile_model, check_model)
    reasons = [(each, why_left_out(entry, each)) for each in _chosen(entry, dtype, request.config)]
    tally = Counter(f"left out ({why})" for _, why in reasons if why)
    samples = [each for each, why in reasons if not why]
    failures: defaultdict[str, list[ModelFailure]] = defaultdict(list)
    for start in range(0, len(samples), _SHARING_A_PROGRAM):
        for _, failure in checker.outcomes(samples[start : start + _SHARING_A_PROGRAM]):
            tally[_status(failure)] += 1
            failures[_status(failure)] += [failure] if failure else []
    request.node.user_properties.append((SAMPLE_OUTCOMES, dict(tally)))
    if new := failures["failed"]:
        for other in new[1:]:
            request.node.add_report_section("call", "failure of another sample", f"{other}\n")
        raise new[0]
    if known := failures["failed for a known bug"]:
        pytest.xfail(", ".join(sorted({each.cause.known_bug for each in known})))
    if not tally["passed"]:
        for first in failures["unsupported"][:1]:
            try:
                raise first
            except ModelFailure:  # As the context of the skip, it has the test recorded so.
                pytest.skip(f"unsupported: {first.message}")
        pytest.skip(", ".join(tally) or "OpInfo has no sample")


def _status(failure: ModelFailure | None) -> str:
    if failure is None:
        return "passed"
    if failure.cause.known_bug:
        return "failed for a known bug"
    # Such as a batch norm in training mode.
    is_not_for_boards = isinstance(failure, Unsupported) or failure.cause.culprit == "model"
    return "unsupported" if is_not_for_boards else "failed"


def _chosen(entry: str, dtype: str, config: pytest.Config) -> list[OpSample]:
    """Picks the samples to run. A larger number includes all that a smaller one picks."""
    samples = samples_of(entry, dtype)
    random.Random(f"{entry} {config.option.hil_seed}").shuffle(samples)
    most = config.getoption("hil_opinfo_samples", FEW_SAMPLES)
    return sorted(samples[:most], key=lambda each: each.number)


@dataclass(frozen=True)
class _Checker:
    entry: str
    compile_model: Callable[..., Program]
    check_model: Callable[..., Any]

    def outcomes(self, samples: Sequence[OpSample]) -> list[_Outcome]:
        """Checks the samples in one program, and splits them up if that fails."""
        return list(self._outcomes(samples)) if samples else []

    def _outcomes(self, samples: Sequence[OpSample]) -> Iterator[_Outcome]:
        inputs, program = tuple(each.tensors for each in samples), None
        name = f"{self.entry} {','.join(str(each.number) for each in samples)}"
        try:
            program = self.compile_model(
                SamplesModel(samples), inputs, name=name, accelerated=False
            )
            self.check_model(program, inputs, name=name)
        except ModelFailure as error:
            failure = error
        else:
            yield from ((each, None) for each in samples)
            return
        if len(samples) == 1:
            failure.add("details", f"The sample: {samples[0].text}")
            yield samples[0], failure
            return
        if program and (lacking := _lacking_the_kernel(samples, program, failure)):
            apart: list[_Outcome] = [(each, failure) for each in lacking]
        else:
            named = [each for each in samples if layer_of(each) == failure.cause.layer]
            apart = self._alone(named)
            if not any(found for _, found in apart):
                apart += self._alone([each for each in samples if each not in named])
        if not any(found for _, found in apart) and failure.cause.kind != "does not fit":
            failure.add("details", "Each of these samples passes in a program of its own.")
            apart[0] = apart[0][0], failure
        yield from apart
        yield from self.outcomes([each for each in samples if each not in dict(apart)])

    def _alone(self, samples: Sequence[OpSample]) -> list[_Outcome]:
        return [outcome for each in samples for outcome in self._outcomes([each])]


def _lacking_the_kernel(
    samples: Sequence[OpSample], program: Program, failure: ModelFailure
) -> list[OpSample]:
    if failure.cause.kind != "missing kernel":
        return []
    calls = (each for each in program.method().instructions if each.name == failure.cause.operator)
    layers = {each.module for each in calls}
    return [each for each in samples if layer_of(each) in layers]
