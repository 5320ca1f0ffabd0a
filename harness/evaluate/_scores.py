"""Accuracy, or the user's own metric, of one stage's outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from harness.errors import ModelFailure
from harness.program import to_torch

if TYPE_CHECKING:
    from harness.program import Array, Quantization

Scorer: TypeAlias = Callable[[Any, Any], Any]
_OWN_METRIC = "For anything else, give metric=, a function of (outputs, labels)."


def real_outputs(
    outputs: Sequence[Array], grids: Sequence[Quantization | None]
) -> tuple[Array, ...]:
    """As the float model would give them, if the program returns quantized integers."""
    return tuple(
        (array.astype(np.float32) - grid.zero_point) * np.float32(grid.scale)
        if grid and array.dtype.kind in "iu"
        else array
        for array, grid in zip(outputs, grids, strict=True)
    )


class Accuracy:
    """The share of labels that the first output gets right."""

    def __init__(self) -> None:
        self._right = self._all = 0

    def add(self, outputs: Sequence[Array], labels: Any) -> None:
        if not isinstance(labels, np.ndarray) or not _are_whole(labels):
            raise ModelFailure("The labels are not class numbers.", hint=_OWN_METRIC)
        self._right += int((_predictions(outputs[0], labels) == labels.ravel()).sum())
        self._all += labels.size

    @property
    def value(self) -> float:
        return self._right / self._all


def _are_whole(labels: Array) -> bool:
    kind = labels.dtype.kind
    return bool(labels.size) and (kind in "iub" or (kind == "f" and not (labels % 1).any()))


def _predictions(output: Array, labels: Array) -> Array:
    if output.dtype.kind in "iub" and output.size == labels.size:
        return output.ravel()
    # PyTorch's losses have the classes second. A sequence model has them last.
    for axis in (1, -1) if output.ndim > 1 else (0,) * output.ndim:
        rest = np.delete(output.shape, axis)
        classes = output.shape[axis]
        if classes > 1 and [n for n in rest if n != 1] == [n for n in labels.shape if n != 1]:
            if (strays := labels[(labels < 0) | (labels >= classes)]).size:
                raise ModelFailure(
                    f"There is a label {strays[0]}, and the model has {classes} classes.",
                    hint=f"Number the classes from 0. {_OWN_METRIC}",
                )
            scores = output.astype(np.float64)
            best: Array = np.where(np.isnan(scores).any(axis), -1, scores.argmax(axis)).ravel()
            return best
    raise ModelFailure(
        f"Accuracy cannot be read from an output of shape {output.shape} and labels of shape "
        f"{labels.shape}.",
        hint=f"Return a score for each class, and label with class numbers. {_OWN_METRIC}",
    )


class OwnMetric:
    """Sees all outputs at once, since an F1 score or an area under a curve is no mean of parts."""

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
    """One batch of torch tensors, nested like each row."""
    first = rows[0]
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
