"""Many inferences under every kind of fault: `python -m tests.support.soak BOARD COUNT`."""

import os
import random
import signal
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from harness import BenchFault, ModelFailure
from harness.device._probe import Probe
from harness.run import open_board
from harness.verdict import check
from tests.support import faults
from tests.support.faults import Order

SIZE = 128
_MODEL_FAULTS = {
    Order.CALL_NULL: "a hard fault",
    Order.ABORT: "an abort",
    Order.OVERFLOW_STACK: "a stack overflow",
    Order.HANG: "timed out",
    Order.REFUSE: "InvalidArgument",
}


class Saboteur:
    """Each method sets up one bench fault for the next inference."""

    def __init__(self, board, line, monkeypatch):
        self._board, self._line, self._monkeypatch = board, line, monkeypatch
        self.faults = [self.reset, self.reset_mid_run, self.lose_port, self.cut_power]
        if self._device.adapter.has_probe:
            self.faults += [self.erase, self.old_firmware, self.hang_probe, self.fail_flash]

    @property
    def _device(self):
        return faults.device_of(self._board)

    def reset(self):
        self._device.adapter.reset(self._device.image)

    def reset_mid_run(self):
        noise, sent = self._line.to_device, []

        def reset_at_third_request(data):
            sent.append(data)
            if len(sent) == 3:
                self._line.to_device = noise
                self.reset()
            return data

        self._line.to_device = reset_at_third_request

    def lose_port(self):
        absences = [FileNotFoundError(2, "No such file or directory")] * 3

        def come_late():
            if absences:
                raise absences.pop()

        self._line.before_opening = come_late
        self._line.port.close()

    def cut_power(self):
        adapter = self._device.adapter
        (adapter._qemu._process if adapter.has_probe else adapter._process).kill()

    def _flash(self, content):
        self._device.adapter.attach(self._device.image, to_flash=True)
        self._device.adapter.probe.call("flash", self._device.image.address, content)

    def erase(self):
        self._flash(b"\xff" * 4096)

    def old_firmware(self):
        self._flash(
            self._device.image.content.replace(b"library says hello", b"library says HELLO")
        )
        self.reset()

    def hang_probe(self):
        self._device.adapter.attach(self._device.image)
        os.kill(self._device.adapter.probe._worker.pid, signal.SIGSTOP)

    def fail_flash(self):
        self.erase()
        real = Probe.call

        def fail_once(probe, operation, *arguments, **options):
            if operation != "flash":
                return real(probe, operation, *arguments, **options)
            self._monkeypatch.setattr(Probe, "call", real)
            raise BenchFault("pyOCD could not flash: TransferError")

        self._monkeypatch.setattr(Probe, "call", fail_once)


@contextmanager
def _sabotaged(name, folder):
    timeouts = {"reply": 0.15, "run": 1, "boot": 3, "port": 2, "probe": 3}
    lab = faults.misbehaving_lab(folder, name, timeouts=timeouts)
    with pytest.MonkeyPatch.context() as monkeypatch:
        line = faults.Line(monkeypatch)
        with open_board("bench", lab=lab) as board:
            faults.assert_sound(board, size=SIZE)
            yield board, line, Saboteur(board, line, monkeypatch)


def soak(name, count, folder, *, every=40, seed=0):
    """Asserts each verdict, and returns a tally. One inference in `every` meets a large fault."""
    dice, numbers, tally = random.Random(seed), np.random.default_rng(seed), Counter()
    program, waiting = faults.tanh_program(SIZE), []
    with _sabotaged(name, folder) as (board, line, saboteur):
        line.to_device, line.to_host = faults.noisy(0.01, seed), faults.noisy(0.005, seed + 1)
        for number in range(count):
            if number % every == 0:
                waiting = waiting or dice.sample(
                    kinds := [*saboteur.faults, *_MODEL_FAULTS], len(kinds)
                )
                fault = waiting.pop()
                tally[getattr(fault, "__name__", None) or fault.name.lower()] += 1
                if isinstance(fault, Order):
                    with pytest.raises(ModelFailure, match=_MODEL_FAULTS[fault]):
                        board.run(program, faults.ordering(fault, size=SIZE))
                    tally["results"] += 1
                    continue
                fault()
            values = numbers.standard_normal(SIZE).astype(np.float32)
            expected, sound = np.tanh(values), dice.random() > 0.01
            expected[dice.randrange(SIZE)] += 0 if sound else 0.01
            verdict = check(board, program, [(values,)], expected=[(expected,)])
            assert verdict.passed == sound, f"a wrong verdict at inference {number}"
            tally["results"] += 1
            tally["wrong references caught"] += not sound
            tally["resends"] += verdict.runs[0].resends
            tally["recoveries"] += len(verdict.runs[0].recoveries)
    return tally


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for what, how_many in sorted(soak(sys.argv[1], int(sys.argv[2]), Path(scratch)).items()):
            print(f"{how_many:7,} {what}")
