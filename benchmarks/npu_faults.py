"""Whether a fault of the NPU fails the test and names its layer, in each network of the zoo.

    python -m benchmarks.npu_faults [NETWORK ...]

It runs on `nsys` with the stand-ins, and needs EXECUTORCH_NSYS_PREFIX.
"""

from __future__ import annotations

import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from harness._text import format_table
from harness.models import zoo
from harness.program import Program, compile_model, delegate_inputs
from harness.run import Board, open_board
from harness.verdict import Verdict, check
from tests.support.nsys.installs import stand_in_lab
from tests.support.rt700.installs import STAND_IN_COMPILER
from tests.support.rt700.npu import ARITHMETIC_FAULTS, Network, weighted_layers

SAMPLES = 8
ROUNDINGS = ("truncating", "xnnpack")


def spoiled_layers(board: Board, program: Program, samples: Any) -> dict[str, dict[str, str]]:
    """For each fault, the layers that it moves by over a step: their modules by their tensors.

    Each layer is spoiled alone in LiteRT, on the inputs that an exact NPU gives it.
    """
    method, found = program.method(), {fault: dict[str, str]() for fault in ARITHMETIC_FAULTS}
    (step,) = (x for x in board.trace(program, samples[:1]) if x.instruction.engine == "npu")
    call, partition = step.instruction, program.partitions[method.name, step.instruction.index]
    alone, traces = program.layer_by_layer(call), []
    for sample in samples:
        step = board.trace(program, [sample])[call.index]
        inputs = partition.laid_out(delegate_inputs(program, method, call, step.inputs))
        traces.append(board.trace(alone, [tuple(inputs)]))
    for steps in zip(*traces, strict=True):
        layer = steps[0].instruction
        tflite = alone.partitions[method.name, layer.index].saved()[".tflite"]
        for tensor in weighted_layers(tflite).values():
            for fault in ARITHMETIC_FAULTS:
                if max(change(Network(tflite, fault), each) for each in steps) > 1:
                    found[fault][tensor] = layer.module
    return found


def change(network: Network, step: Any) -> int:
    (given,), (right,) = step.inputs.values(), step.outputs.values()
    spoiled = np.frombuffer(network.run([given.tobytes()])[0], np.int8)
    return int(np.abs(spoiled.astype(int) - right.ravel()).max())


def row(board: Board, config: Path, name: str) -> list[str]:
    case = zoo.case(name)
    samples = case.samples(SAMPLES)
    program = compile_model(case.build()[0], samples, flow="neutron", name=name)

    def verdict_with(behaviour: str) -> Verdict:
        config.write_text(behaviour)
        return check(board, program, samples)

    def naming(behaviour: str, layer: str) -> str:
        verdict = verdict_with(behaviour)
        named = verdict.cause and verdict.cause.layer
        outcome = "MISSED" if verdict.passed else "named" if named == layer else f"BLAMES {named}"
        return f"{outcome} ({verdict.largest_error:g})"

    seconds, verdicts = [], []
    for behaviour in ("exact", *ROUNDINGS):
        started = time.perf_counter()
        verdicts.append(verdict_with(behaviour))
        seconds.append(time.perf_counter() - started)
    cells = [f"{'passed' if x.passed else 'FAILED'} ({x.largest_error:g})" for x in verdicts[1:]]
    config.write_text("exact")
    for fault, layers in spoiled_layers(board, program, samples).items():
        if not layers:
            cells.append("changes nothing")
            continue
        tensor, middle = list(layers.items())[len(layers) // 2]
        first = next(iter(layers.values()))
        cells.append(f"{naming(fault, first)}, {naming(f'{fault}:{tensor}', middle)}")
    return [name, *cells, f"{seconds[0]:.1f}, {seconds[1]:.1f}"]


def main() -> None:
    sys.path.insert(0, str(STAND_IN_COMPILER))
    warnings.simplefilter("ignore")
    names = sys.argv[1:] or [case.name for case in zoo.cases() if "neutron" in case.accelerated]
    with tempfile.TemporaryDirectory() as folder:
        lab = stand_in_lab(Path(folder))
        with open_board("nsys", lab=lab) as board:
            rows = [row(board, lab.with_name("nsys.ini"), name) for name in names]
    print("Each fault strikes every layer, and then only one in the middle.")
    print("In brackets is the largest error of the model's outputs, in steps.")
    print(
        format_table(
            ["network", *ROUNDINGS, *ARITHMETIC_FAULTS, "seconds: exact, truncating"], rows
        )
    )


if __name__ == "__main__":
    main()
