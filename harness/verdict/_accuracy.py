"""The share of labels that an output gets right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.errors import ModelFailure

if TYPE_CHECKING:
    from harness.program import Array

_OWN_METRIC = "For anything else, give evaluate a metric=, a function of (outputs, labels)."
# PyTorch's losses have the classes second. A sequence model has them last.
_CLASS_AXES = (1, -1)


class Accuracy:
    """The first output's accuracy over all samples so far. Integers are classes, floats scores."""

    def __init__(self) -> None:
        self._right = self._all = 0

    def add(self, outputs: Sequence[Array], labels: Any) -> None:
        if not isinstance(labels, np.ndarray) or not are_class_numbers(labels):
            raise ModelFailure("The labels are not class numbers.", hint=_OWN_METRIC)
        self._right += int((_predictions(outputs[0], labels) == labels.ravel()).sum())
        self._all += labels.size

    @property
    def value(self) -> float:
        return self._right / self._all


def accuracy(outputs: Sequence[Array], labels: Array) -> float:
    """`outputs` has one for each sample, and `labels` those of all samples together."""
    score = Accuracy()
    for output, own in zip(outputs, _by_sample(labels, outputs), strict=True):
        score.add([output], own)
    return score.value


def are_class_numbers(labels: Array) -> bool:
    kind = labels.dtype.kind
    return bool(labels.size) and (kind in "iub" or (kind == "f" and not (labels % 1).any()))


def _by_sample(labels: Array, outputs: Sequence[Array]) -> Sequence[Array]:
    rows = [len(np.atleast_1d(output)) for output in outputs]
    if labels.ndim > 1 and len(labels) == len(outputs):
        return list(labels)
    if labels.ndim > 1 and len(labels) == sum(rows):
        return np.split(labels, np.cumsum(rows)[:-1])
    choices = [[output.size for output in outputs]] if outputs[0].dtype.kind in "iub" else []
    for axis in _CLASS_AXES:
        choices.append([math.prod(_without(output.shape, axis)) for output in outputs])
    for sizes in choices:
        if sum(sizes) == labels.size:
            return np.split(labels.ravel(), np.cumsum(sizes)[:-1])
    raise ModelFailure(
        f"There are {labels.size} labels for {sum(choices[0])} predictions.",
        hint="Give one class number for each row of each sample's first output.",
    )


def _without(shape: tuple[int, ...], axis: int) -> list[int]:
    """The dimensions that are left beside the classes, but for those of size 1."""
    rest = np.delete(shape, axis) if len(shape) > 1 else ()
    return [int(size) for size in rest if size != 1]


def _predictions(output: Array, labels: Array) -> Array:
    if output.dtype.kind in "iub" and output.size == labels.size:
        return output.ravel()
    wanted = [size for size in labels.shape if size != 1]
    for axis in _CLASS_AXES if output.ndim > 1 else (0,) * output.ndim:
        rest, classes = _without(output.shape, axis), output.shape[axis]
        if classes > 1 and wanted in (rest, [math.prod(rest)]):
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
