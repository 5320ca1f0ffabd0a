"""What messages call the references."""

from __future__ import annotations

from collections.abc import Iterable

from harness.flows import Partition

EAGER, QUANTIZED, LOWERED = "eager PyTorch", "the quantized graph", "the lowered edge program"


def with_partitions(partitions: Iterable[Partition]) -> str:
    return f"{LOWERED} with its partitions in {next(iter(partitions)).runner}"
