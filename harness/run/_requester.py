"""Requests on behalf of a program, whose fault it is if the runner then crashes or hangs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from harness.device import (
    IDLE,
    Crashed,
    Device,
    Fields,
    Reply,
    ReplyStatus,
    Request,
    StillBusy,
    Trouble,
)
from harness.errors import BenchFault
from harness.program import Method, Program
from harness.run import _failures
from harness.run._recovery import NotToBeRetried


class Requester:
    def __init__(
        self, device: Device, program: Program, method: Method, needs: Mapping[str, int]
    ) -> None:
        """`needs` is what is known to be needed of each pool, for the advice when one is full."""
        self._needs = needs
        self.device = device
        self.program = program
        self.method = method

    def ask(self, *requests: Request, expected_seconds: float = 0) -> list[Reply]:
        """The replies, up to the first that says that a pool does not hold what was named."""
        seconds = self.device.bench.timeouts.run + expected_seconds
        with self.blaming_the_model():
            replies = self.device.request_all(requests, work_seconds=seconds)
        if replies[-1].status == ReplyStatus.FAILED:
            trouble = Trouble.read(Fields(replies[-1].body))
            self._require_room(trouble)
            raise _failures.refusal(self.device, self.program, self.method, trouble)
        return replies

    def _require_room(self, trouble: Trouble) -> None:
        if trouble.pool:
            needs = {**self._needs, trouble.pool: trouble.needed}
            failure = _failures.pool_too_small(self.device.bench, self.program, trouble.pool, needs)
            where = _failures.where(self.program, self.method, trouble)
            failure.add("details", f"It ran out {where}.")
            raise _failures.placed(failure, "does not fit", self.method, trouble) from None

    @contextmanager
    def blaming_the_model(self) -> Iterator[None]:
        device = self.device
        try:
            yield
        except Crashed as crash:
            device.abandon(reset=True)
            self._require_room(crash.fault.trouble)
            raise _failures.stoppage(device, self.program, self.method, crash.fault) from None
        except StillBusy as busy:
            try:
                fault = device.halt()
            except BenchFault as error:
                # It may be the model that hangs, and a retry could then pass by luck.
                raise NotToBeRetried(
                    f"The inference timed out, and the board could not be halted: {error.message}",
                    hint=error.hint,
                ) from error
            if fault.trouble.instruction == IDLE:
                raise BenchFault("The board had finished, but its answer never came.") from busy
            raise _failures.stoppage(device, self.program, self.method, fault) from None
