"""The harness's own time for a case, and the speed of uploads. Needs an idle machine."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import pytest
import torch

from benchmarks._running import measure
from harness.device import Device, Kind, ReplyStatus
from harness.image import digest
from harness.models import catalogue
from harness.program import compile_model
from harness.run import open_board
from harness.verdict import check
from tests.support import faults
from tests.support.labs import write_lab

_BAUD = 115200
_FAST_BAUD = 1_000_000
_ROUND_TRIP_SECONDS = 0.002
_PAYLOAD = random.Random(0).randbytes(500_000)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def small_case(_: Path) -> None:
    """Two cases alternate, so that each has to upload its program."""
    cases = [catalogue.case(name) for name in ("linear-odd", "sigmoid-odd")]
    with open_board("native") as board:

        def seconds(number: int) -> float:
            model, inputs = cases[number % 2].build()
            return _seconds(lambda: check(board, compile_model(model, inputs), [inputs]))

        times = [seconds(number) for number in range(110)][10:]
    print(f"  median of 100: {1000 * statistics.median(times):.1f} ms")


def _upload_seconds(device: Device, through_probe: bool) -> float:
    def send_and_verify() -> None:
        device._upload("program", _PAYLOAD, through_probe)
        held = len(_PAYLOAD).to_bytes(4, "little") + digest(_PAYLOAD).to_bytes(8, "little")
        assert device.request(Kind.DIGEST, b"\0" + held).status == ReplyStatus.OK

    return _seconds(send_and_verify)


def uploads(folder: Path) -> None:
    """The line ends at `native`, because QEMU's UART is itself about as slow as the line."""
    with pytest.MonkeyPatch.context() as monkeypatch, open_board("native") as board:
        line = faults.Line(monkeypatch)
        line.to_device, line.to_host = faults.paced(_BAUD), faults.paced(_BAUD)
        serial = board._on_device(lambda device: _upload_seconds(device, False))
    share = len(_PAYLOAD) / serial / (_BAUD / 10)
    print(f"  500 kB over {_BAUD} baud: {serial:.1f} s, {share:.1%} of the line's rate")
    lab = write_lab(folder, bare={"type": "qemu-m33", "runtime": False})
    with open_board("bare", lab=lab) as board:
        board._on_device(lambda device: device.adapter.attach(device.image))
        probe = board._on_device(lambda device: _upload_seconds(device, True))
    print(f"  through the probe: {probe:.2f} s, {serial / probe:.0f} times faster")


def round_trips(_: Path) -> None:
    """Against the inference and the time that inputs, outputs and program need on the wire."""
    torch.manual_seed(0)
    dataset = [(sample,) for sample in torch.randn(1000, 1, 768)]
    pooling = compile_model(torch.nn.AvgPool1d(77, ceil_mode=True), dataset[0])
    cases = [catalogue.case(name).build() for name in ("linear-odd", "sigmoid-odd")]
    small = [(compile_model(model, inputs), [inputs]) for model, inputs in cases]
    requests: list[int] = []
    wire = faults.paced(_FAST_BAUD)

    def request(frame: bytes) -> bytes:
        requests.append(len(frame))
        time.sleep(_ROUND_TRIP_SECONDS + len(frame) * 10 / _FAST_BAUD)
        return frame

    with pytest.MonkeyPatch.context() as monkeypatch, open_board("native") as board:
        line = faults.Line(monkeypatch)
        board.run_sequence(*small[1])
        line.to_device, line.to_host = request, wire
        for title, jobs in (("small case", small * 50), ("sample", [(pooling, dataset)])):
            requests.clear()
            started = time.perf_counter()
            runs = [run for job in jobs for run in board.run_sequence(*job)]
            seconds = time.perf_counter() - started
            payload = sum(len(program.pte) for program, _ in jobs)
            payload += sum(x.nbytes for _, samples in jobs for sample in samples for x in sample)
            payload += sum(output.nbytes for run in runs for output in run.outputs)
            least = payload * 10 / _FAST_BAUD + sum(run.ticks[0] for run in runs) / 1e9
            print(
                f"  each {title}: {len(requests) / len(runs):.2f} requests, "
                f"{1000 * seconds / len(runs):.1f} ms, {seconds / least:.2f} times the least"
            )


if __name__ == "__main__":
    measure(__doc__, small_case, uploads, round_trips)
