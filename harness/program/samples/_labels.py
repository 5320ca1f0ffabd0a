"""Labels that are not tensors with a row for each sample, such as lists of boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import ModelFailure
from harness.program.pte import is_tensor


@dataclass(frozen=True)
class FreeLabel:
    """One sample's label, exactly as it was given. Only a user's metric can read it."""

    value: Any


def free_labels(batches: Sequence[tuple[int, Any]]) -> list[FreeLabel]:
    """`batches` has the number of samples in each, and its labels."""
    if all(isinstance(given, list | tuple) and len(given) == rows for rows, given in batches):
        return [FreeLabel(each) for _, given in batches for each in given]
    for number, (rows, given) in enumerate(batches):
        if rows > 1 and (entries := _length(given)) != rows:
            found = (
                f"labels in a {type(given).__name__}" if entries is None else f"{entries} labels"
            )
            raise ModelFailure(
                f"Batch {number} holds {rows} samples, and {found}.",
                hint="Give a tensor with a row for each sample, or a list with anything for each.",
            )
    return [
        FreeLabel(given[n] if rows > 1 else given) for rows, given in batches for n in range(rows)
    ]


def _length(labels: Any) -> int | None:
    return (
        len(labels)
        if isinstance(labels, list | tuple) or (is_tensor(labels) and labels.ndim)
        else None
    )
