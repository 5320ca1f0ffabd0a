"""The user's own metric of one stage's outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from harness.errors import ModelFailure
from harness.program import FreeLabel, to_torch

if TYPE_CHECKING:
    from harness.program import Array

Scorer: TypeAlias = Callable[[Any, Any], Any]


class OwnMetric:
    """Collects all outputs for the user's metric, since an F1 score is not a mean over batches."""

    def __init__(self, metric: Scorer) -> None:
        self._metric = metric
        self._outputs: list[Any] = []
        self._labels: list[Any] = []

    def add(self, outputs: Sequence[Array], labels: Any) -> None:
        self._outputs.append(tuple(outputs) if len(outputs) > 1 else outputs[0])
        self._labels.append(labels)

    @property
    def value(self) -> float:
        result = self._metric(_joined(self._outputs), _joined(self._labels))
        try:
            return float(result)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ModelFailure(
                f"The metric returned a {type(result).__name__} that is not one number.",
                hint="Return one number for all samples together; higher is better.",
            ) from error


def _joined(rows: Sequence[Any]) -> Any:
    """Joins the rows into one batch of torch tensors, nested as each row is."""
    first = rows[0]
    if isinstance(first, FreeLabel):
        return [row.value for row in rows]
    if isinstance(first, dict):
        return {key: _joined([row[key] for row in rows]) for key in first}
    if isinstance(first, tuple | list):
        return tuple(map(_joined, zip(*rows, strict=True)))
    if first is None:
        return None
    if len({row.shape[1:] for row in rows}) > 1:
        return [to_torch(row) for row in rows]
    joined = np.concatenate(list(map(np.atleast_1d, rows)))
    return joined.tolist() if joined.dtype.kind in "US" else to_torch(joined)
