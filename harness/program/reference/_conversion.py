"""The link between the graph that a delegate call replaced and the integer graph made of it."""

from __future__ import annotations

from collections.abc import Sequence

from torch.fx import GraphModule

from harness.errors import WrongConversion
from harness.flows import Partition
from harness.program.pte import Array


def require_right_conversion(
    subject: str,
    partition: Partition,
    replaced: GraphModule,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
) -> None:
    """`outputs` are PyTorch's, from `replaced`."""
    if (wrong := partition.first_wrong_layer(replaced, inputs)) is None:
        return
    lines = [
        f"{subject} is converted wrongly: in {partition.runner}, a partition does not compute "
        "what the graph that it replaced does.",
        f"The fault is in {partition.converter}, before any compiler or board.",
        wrong.description,
        *[f"First diverging operator: {wrong.operator}."] * bool(wrong.operator),
    ]
    raise WrongConversion(
        "\n".join(lines),
        hint="Mend the converter, or keep that operator out of the partition with keep_on_cpu=.",
        files=partition.report(inputs, {"pytorch": outputs}),
    ).because(**dict(zip(("operator", "layer", "source"), wrong.origin, strict=False)))
