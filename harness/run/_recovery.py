"""Gets a job done in spite of bench faults: by ever stronger remedies, then on another board."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from harness._text import log
from harness.device import Device, Remedy, Unrecoverable
from harness.errors import BenchFault, ModelFailure
from harness.image import Image
from harness.run._scheduler import BenchState, Scheduler

_Result = TypeVar("_Result")
# One model may bring down a sound board, so a board that still boots gets this many chances.
_FAILED_JOBS_IN_A_ROW = 3


class NotToBeRetried(BenchFault):
    """A bench fault of this one job. The board stays in use."""


@dataclass(frozen=True)
class Job(Generic[_Result]):
    image_for: Callable[[BenchState], Image]
    work: Callable[[Device], _Result]


def carry_out(job: Job[_Result], scheduler: Scheduler) -> tuple[_Result, tuple[str, ...]]:
    """Returns the result, and the faults survived. A `ModelFailure` is never tried again."""
    survived: list[str] = []
    failed: dict[BenchState, BenchFault] = {}
    # Building may take a while, and needs no board.
    job.image_for(scheduler.held or scheduler.attached()[0])
    while True:
        with scheduler.lease(avoid=list(failed)) as state:
            image = job.image_for(state)
            try:
                return _try_remedies(job, image, state, scheduler, survived), tuple(survived)
            except NotToBeRetried:
                raise
            except BenchFault as error:
                failed[state] = error
                if state.retired:
                    scheduler.release()
        if all(each.retired or each in failed for each in scheduler.all):
            raise next(iter(failed.values()))


def _try_remedies(
    job: Job[_Result], image: Image, state: BenchState, scheduler: Scheduler, survived: list[str]
) -> _Result:
    device, name = state.device, state.bench.name
    can_power_cycle = device.adapter.can_power_cycle
    remedies = [each for each in Remedy if can_power_cycle or each is not Remedy.POWER_CYCLE]
    faults: list[BenchFault] = []
    for remedy in remedies:
        if faults:
            survived.append(f"{name}: {faults[-1].message.splitlines()[0]} Tried: {remedy.value}.")
            log.info("recover: %s", survived[-1])
        booted = False
        try:
            started = time.monotonic()
            if device.bring_up(image, remedy):
                scheduler.note_flash(state, time.monotonic() - started)
            booted = True
            result = job.work(device)
            device.confirm_ownership()
        except (ModelFailure, NotToBeRetried):
            device.confirm_ownership()
            raise
        except BenchFault as fault:
            device.abandon(reset=False)
            fault.because(stage=fault.cause.stage or ("run" if booted else "flash"))
            faults.append(fault)
            if isinstance(fault, Unrecoverable):
                booted = False
                break
        except BaseException:
            # Interrupted half way, the board may be busy for a long time yet.
            device.abandon(reset=True)
            raise
        else:
            state.failures_in_a_row = 0
            return result
    error = _summary(faults, remedies[1 : len(faults)])
    state.failures_in_a_row += 1
    survived.append(f"{name}: given up after {faults[-1].message.splitlines()[0]}")
    if not booted or state.failures_in_a_row >= _FAILED_JOBS_IN_A_ROW:
        state.retire(error)
        error.add("details", f"{name} is now out of use.")
        error.hint = " ".join(filter(None, [error.hint, state.bench.type.recovery]))
    raise error from faults[0]


def _summary(faults: list[BenchFault], tried: list[Remedy]) -> BenchFault:
    """The first error leads: the later ones are mostly its consequences."""
    first, last = faults[0], faults[-1]
    lines = [first.message]
    if tried:
        lines.append(f"These did not help: {', '.join(remedy.value for remedy in tried)}.")
    if last.message != first.message:
        lines.append(f"The last error: {last.message}")
    summary = BenchFault("\n".join(lines), hint=first.hint or last.hint, logs=first.logs)
    return summary.because(**vars(first.cause))
