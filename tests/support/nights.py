"""Made-up nights, for what takes more of them, or noisier ones, than a test could run."""

import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from harness.record import (
    Conditions,
    Entry,
    History,
    Origin,
    Result,
    RunRecord,
    report_page,
    review_of,
)
from harness.run import OpCount

EMULATOR = Conditions("qemu-m33", "instructions", 0, "pools in RAM")
SILICON = Conditions("rt700", "cycles", 325_000_000, "pools in RAM")
CONV = OpCount(0, "cortex_m::quantized_conv2d.out", 800_000, "cmsis-nn", "conv")
SOFTMAX = OpCount(1, "aten::_softmax.out", 200_000, "portable", "head")
HOSTILE = '=cmd|"a"\\ </script><img src=x onerror=document.title=1> \'); DROP TABLE runs;-- é @me'


def result(test="test_a.py::test_net", conv=800_000, softmax=200_000, **changes):
    usual = Result(
        test=test,
        model="Net",
        flow="cmsis-nn",
        program_hash="a" * 64,
        delegated=("aten::convolution",),
        fallback=("aten::_softmax",),
        conditions=EMULATOR,
        origin=Origin("bench-1", "", "b" * 64, 200_000, 90_000, {"executorch": "1.5.1"}),
        count=conv + softmax,
        repetitions=1,
        operators=(replace(CONV, ticks=conv), replace(SOFTMAX, ticks=softmax)),
        memory={"planned": 40_000, "method": 2_000},
        matched=True,
        error=0.0,
        error_unit="lsb",
    )
    return replace(usual, **changes)


def record(folder, *nights, board="qemu-m33", first_day=0, baseline=None, **changes):
    """Each night is a list of results. Returns the last run."""
    with History(folder, write=True) as history:
        for day, results in enumerate(nights, first_day + len(history.runs())):
            started = (datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(days=day)).isoformat()
            red = any(each.status in ("failed", "regressed", "bench fault") for each in results)
            run = RunRecord(uuid.uuid4().hex, started, board, commit=f"c{day:03d}".ljust(40, "e"))
            ending = {"finished": started, "exit_status": int(red)} | changes
            run = history.save_run(
                replace(run, baseline="baseline.toml" if baseline else "", **ending)
            )
            history.add(
                run,
                [Entry(r, baseline and baseline.compare(r, commit=run.commit)) for r in results],
            )
    return run


def write_report(path, history, run):
    found = review_of(history, run)
    path.write_bytes(report_page(history, found))
    return found
