"""Ways to make a real runner, and its real serial line, go wrong."""

import random
import time
from enum import IntEnum, auto
from functools import cache

import numpy as np
import torch

from harness.device import _port
from harness.program import compile_model
from tests.support.labs import firmware, write_lab
from tests.support.small_models import Calling

QUICK = {"reply": 0.3, "run": 3, "boot": 5, "port": 2, "probe": 10}


class Order(IntEnum):
    """What firmware/misbehaving_tanh.cpp can be told to do."""

    CALL_NULL = 1001
    ABORT = auto()
    OVERFLOW_STACK = auto()
    HANG = auto()
    COUNT_CALLS = auto()
    PRINT = auto()
    MICROCODE_MISMATCH = auto()
    REFUSE = auto()
    FLOOD_LOG = auto()
    TAKE_TEMP_MEMORY = auto()
    SPIN = auto()
    WAIT = auto()
    WRITE_TO_NULL = auto()
    READ_NULL = auto()


def misbehaving(board, **more):
    """The lab file's keys for a board whose tanh takes orders."""
    sources = firmware("misbehaving_tanh.cpp")
    return {"type": board, "extra_sources": sources, "timeouts": QUICK, **more}


def misbehaving_lab(folder, board, **more):
    return write_lab(folder, bench=misbehaving(board, **more))


@cache
def tanh_program(size=16):
    return compile_model(Calling(torch.tanh), (torch.zeros(size),), name="tanh")


def ordering(order, amount=0, size=16):
    return (torch.tensor([order, amount] + [0] * (size - 2), dtype=torch.float32),)


def assert_sound(board, seed=0, size=16):
    """One honest inference, whose answer is checked."""
    values = np.random.default_rng(seed).standard_normal(size).astype(np.float32)
    run = board.run(tanh_program(size), (values,))
    np.testing.assert_allclose(run.outputs[0], np.tanh(values), rtol=1e-5, atol=1e-6)
    return run


def counted_loop(iterations):
    """What `device.spin` gives on qemu-m33: three instructions fetch the argument and jump."""
    return 2 * iterations + 3, True


def device_of(board):
    return board._scheduler.held.device


class Line:
    """Stands between the host and every serial port it opens, and passes bytes through filters."""

    def __init__(self, monkeypatch):
        self.to_device = self.to_host = _unchanged
        self.before_opening = lambda: None
        self.port = None
        real_open = _port._open

        def open_with_filters(name):
            self.before_opening()
            self.port = real_open(name)
            return _FilteredPort(self.port, self)

        monkeypatch.setattr(_port, "_open", open_with_filters)

    def clear(self):
        self.to_device = self.to_host = _unchanged


class _FilteredPort:
    def __init__(self, port, line):
        vars(self).update(_port=port, _line=line)

    def __getattr__(self, name):
        return getattr(self._port, name)

    def __setattr__(self, name, value):
        setattr(self._port, name, value)

    def write(self, data):
        return self._port.write(self._line.to_device(data))

    def read(self, size):
        data = self._port.read(size)
        return data and self._line.to_host(data)


def _unchanged(data):
    return data


def drop(data, at):
    return data[:at] + data[at + 1 :]


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


def repeat(data, at):
    return data[: at + 1] + data[at:]


def interject(data, at):
    return data[:at] + b"E 00:00:01 a library logs this\n" + data[at:]


def duplicate(data, _):
    return data + data


def swallow(*_):
    return b""


DAMAGE = (drop, flip, repeat, interject, duplicate, swallow)


def once(damage, when=lambda data: len(data) > 8):
    """A filter that damages the middle of the first piece that `when` accepts."""
    waiting = [True]

    def filtered(data):
        if waiting and when(data):
            waiting.clear()
            return damage(data, len(data) // 2)
        return data

    filtered.waiting = waiting
    return filtered


def noisy(chance, seed):
    """A filter that damages each piece with that chance."""
    dice = random.Random(seed)

    def filtered(data):
        if dice.random() >= chance:
            return data
        return dice.choice(DAMAGE)(data, dice.randrange(len(data)))

    return filtered


def paced(baud):
    """A filter that takes as long as the bytes would on a wire, with a start and a stop bit."""

    def filtered(data):
        time.sleep(len(data) * 10 / baud)
        return data

    return filtered
