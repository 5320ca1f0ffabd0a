"""The time of each layer of an NPU's partitions, measured with a delegate call for each."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness.bench._measurement import LayerCount, Measurement
from harness.errors import ModelFailure
from harness.program import delegate_inputs
from harness.record import tensors_text
from harness.verdict import check

if TYPE_CHECKING:
    from collections.abc import Iterator

    from harness.program import Program
    from harness.run import Board, Step


def with_layers(
    measurement: Measurement, board: Board, program: Program, sample: tuple[Any, ...]
) -> Measurement:
    """The whole program was right, so layers that are wrong alone only lose their counts."""
    if not program.partitions:
        return measurement
    try:
        steps = board.trace(program, [sample])
        layers = tuple(layer for step in steps for layer in _layers(board, program, step))
    except ModelFailure as error:
        reason = f"{measurement.reason} Its layers alone have no counts: {error.message}"
        return replace(measurement, reason=reason.strip())
    return replace(measurement, layers=layers)


def _layers(board: Board, program: Program, step: Step) -> Iterator[LayerCount]:
    call, method = step.instruction, program.method()
    if (partition := program.partitions.get((method.name, call.index))) is None:
        return
    inputs = partition.laid_out(delegate_inputs(program, method, call, step.inputs))
    alone = program.layer_by_layer(call)
    verdict = check(board, alone, [tuple(inputs)], profile=True)
    verdict.raise_on_mismatch()
    run = verdict.runs[-1]
    for op in run.ops:
        yield LayerCount(
            call.index,
            alone.partitions[alone.method().name, op.index].operators,
            op.module,
            op.source,
            f"{tensors_text(op.inputs)} -> {tensors_text(op.outputs)}",
            op.ticks if run.ticks_valid else None,
        )
