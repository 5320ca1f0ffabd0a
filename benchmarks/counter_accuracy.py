"""How exact the counts of qemu-m33 are. Needs EXECUTORCH_M33_PREFIX."""

from __future__ import annotations

from pathlib import Path

from benchmarks._running import measure
from harness._text import format_table
from harness.models import zoo
from harness.program import compile_model
from harness.run import open_board


def loops(_: Path) -> None:
    with open_board("qemu-m33") as board:
        for turns in (1, 1_000_000, 2_500_000_000):
            ticks, valid = board._on_device(lambda device, turns=turns: device.spin(turns))
            print(f"  {turns:,} turns: {ticks:,} = 2 x turns + {ticks - 2 * turns}, valid: {valid}")


def repeats(_: Path) -> None:
    model, inputs = zoo.case("cifarnet").build()
    program = compile_model(model, inputs, flow="cmsis-nn")
    counts = []
    for _session in range(4):
        with open_board("qemu-m33") as board:
            counts += [board.run(program, inputs, warmup=1).ticks[0] for _ in range(25)]
    print(f"  {len(counts)} runs of CifarNet over four starts of the emulator: {set(counts)}")


def sums(_: Path) -> None:
    rows = []
    with open_board("qemu-m33") as board:
        for case in zoo.cases():
            model, inputs = case.build()
            for flow in board.flows:
                run = board.run(compile_model(model, inputs, flow=flow), inputs, profile=True)
                operators = sum(op.ticks for op in run.ops)
                off_by = operators / run.ticks[0] - 1
                rows.append((case.name, flow, f"{run.ticks[0]:,}", f"{off_by:+.4%}"))
    headers = ["model", "flow", "instructions", "sum of operators, off by"]
    print(format_table(headers, rows, right=(2, 3), rule=True))


if __name__ == "__main__":
    measure(__doc__, loops, repeats, sums)
