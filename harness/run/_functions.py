"""Time by function and source line, from samples of the program counter."""

from __future__ import annotations

import struct
from collections import Counter, defaultdict
from dataclasses import replace

from harness.device import Fields, Kind, ReplyStatus
from harness.image import CodeLocation, locate
from harness.run._recovery import NotToBeRetried
from harness.run._requester import Requester
from harness.run._run import FunctionCount, OpCount
from harness.run._sanitizer import POISONS
from harness.run._values import read_pages

# With this many, a share is within 0.8 points of the truth two times in three.
_WANTED_SAMPLES = 4000
# What the runner has room for.
_MOST_SAMPLES = 6144
# Several times what taking a sample costs.
_SHORTEST_PERIOD = 500
_MOST_REPETITIONS = 10_000
_SAMPLE = struct.Struct("<II")


def with_functions(
    requester: Requester, ops: tuple[OpCount, ...], wanted: bool | int
) -> tuple[OpCount, ...]:
    """Executes the current call again, often enough, and shares out each operator's count."""
    count = _WANTED_SAMPLES if wanted is True else min(wanted, _WANTED_SAMPLES)
    samples = _take_samples(requester, max(1, sum(op.ticks for op in ops)), count)
    device = requester.device
    places = locate(device.bench, device.image.elf, {address for address, _ in samples})
    hits: dict[int, Counter[CodeLocation]] = defaultdict(Counter)
    for address, instruction in samples:
        hits[instruction][_own_code(places[address])] += 1

    def shared_out(op: OpCount) -> tuple[FunctionCount, ...]:
        total = hits[op.index].total()
        return tuple(
            FunctionCount(place.function, place.source, count, round(op.ticks * count / total))
            for place, count in hits[op.index].most_common()
        )

    return tuple(replace(op, functions=shared_out(op)) for op in ops)


def _take_samples(requester: Requester, ticks: int, count: int) -> list[tuple[int, int]]:
    period = max(ticks // count, _SHORTEST_PERIOD)
    repetitions = min(max(round(count * period / ticks), 1), _MOST_REPETITIONS)
    while period < 1 << 32:
        body = struct.pack("<IBI", repetitions, POISONS[0], period)
        (reply,) = requester.ask((Kind.SAMPLE, body))
        if reply.status == ReplyStatus.UNABLE:
            raise NotToBeRetried(
                f"The {requester.device.bench.type.name} board cannot sample its program counter.",
                hint="Use a Cortex-M board, such as qemu-m33.",
            )
        (size,) = Fields(reply.body).take("I")
        if size < _MOST_SAMPLES * _SAMPLE.size:
            return list(_SAMPLE.iter_unpack(read_pages(requester.device, Kind.SAMPLES, size)))
        period *= 2  # The last instructions found no room.
    raise NotToBeRetried(f"{requester.program.name} runs too long to be sampled.")


def _own_code(inlined: list[CodeLocation]) -> CodeLocation:
    """The innermost function that is not a header's, such as std::max or a tensor's accessor."""
    return next((each for each in inlined if "/include/" not in each.file), inlined[-1])
