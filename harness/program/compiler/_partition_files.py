"""A program's partitions as files, for the cache and for failure folders."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from harness.errors import ModelFailure
from harness.flows import Backend, Partition

Partitions = Mapping[tuple[str, int], Partition]


def saved_partitions(partitions: Partitions) -> dict[str, bytes]:
    return {
        f"partition-{method}-{instruction}{suffix}": content
        for (method, instruction), partition in partitions.items()
        for suffix, content in partition.saved().items()
    }


def restored_partitions(files: Mapping[str, bytes], backend: Backend) -> Partitions:
    grouped: dict[tuple[str, int], dict[str, bytes]] = defaultdict(dict)
    for name, content in files.items():
        if parts := re.fullmatch(r"partition-(.+)-(\d+)(\.\w+)", name):
            grouped[parts[1], int(parts[2])][parts[3]] = content
    try:
        return {call: backend.restored_partition(own) for call, own in grouped.items()}
    except (ValueError, KeyError, TypeError) as error:
        raise ModelFailure(
            f"A partition that was saved with the program cannot be used: {error}.",
            hint="Upgrade the harness, or compile the model again.",
        ) from error
