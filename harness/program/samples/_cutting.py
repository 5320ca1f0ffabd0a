"""Cuts batches into samples. The first dimension may count samples, or time, or anything else."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Any

import numpy as np

from harness._graphs import quiet, repeatably
from harness.errors import ModelFailure
from harness.program.pte import Array, is_tensor, to_numpy, to_torch
from harness.program.samples._example import (
    Example,
    Shape,
    common_rows,
    listed,
    shapes_of,
    with_rows,
)
from harness.program.samples._sample import Sample, leaves, mapped

BATCH_HINT = (
    "Give batches of (inputs, labels) or of inputs alone, as a DataLoader does. The first "
    "dimension of every tensor counts the samples."
)
HOW_TO_GIVE_AN_EXAMPLE = (
    "An example is --shape in a command, or the second value of a function that returns "
    "(model, example). In Python, compile_model(model, example) gives a program that has one."
)
_ROWS_TRIED = 4
# As a share of the largest output. Kernels round otherwise in a batch, and half floats most.
_ROUNDING = 0.03


class Cutter:
    """For the batches of one data set.

    `is_stacked` says that a DataLoader stacked them, so that their rows are samples. Samples that
    `only_calibrate` may be of other sizes than the example.
    """

    def __init__(
        self, model: Any, example: Example | None, *, is_stacked: bool, only_calibrate: bool
    ) -> None:
        self._model, self._example, self._only_calibrate = model, example, only_calibrate
        self._was_tried = is_stacked
        self._stand_alone: bool | None = True if is_stacked else None
        self.rows_to_join = 1
        """So many of the pieces make one sample, where the example is a batch itself."""

    def pieces(self, inputs: Sample, number: int) -> list[Any]:
        """The index of each piece in the tensors of batch `number`."""
        shapes = shapes_of(inputs)
        rows = common_rows(shapes)
        if self._example is None:
            return self._without_example(inputs, number)
        example, each_row = self._example, [slice(n, n + 1) for n in range(rows or 0)]
        is_loose = example.is_dynamic or self._only_calibrate
        for fits in (example.has, example.has_ranks) if is_loose else (example.has,):
            own = example.rows or 1
            could_split = rows is not None and own > 1 and fits(with_rows(shapes, own))
            if could_split and not example.is_dynamic and self._may_split(inputs):
                self.rows_to_join = own
                return each_row
            if example.has(shapes):
                return [...]
            if rows is not None and fits([shape[1:] for shape in shapes]):
                return [(n, ...) for n in range(rows)]
            if could_split and example.is_dynamic:
                return each_row if rows != own and self._may_split(inputs) else [...]
            if could_split:
                raise self._ambiguous(shapes, number)
            if rows is not None and fits(with_rows(shapes, 1)):
                return each_row
            if fits(shapes):
                return [...]
        raise ModelFailure(
            f"Batch {number} holds {listed(shapes) or 'no tensor'}, and the model's example has "
            f"{listed(example.shapes) or 'none'}.",
            hint="Give data in the example's shape, with any number of rows where that has one. "
            f"Or change the example. {HOW_TO_GIVE_AN_EXAMPLE}",
        )

    def _without_example(self, inputs: Sample, number: int) -> list[Any]:
        """An input with a single row makes it one sample: another may be state, [layers, 1, n]."""
        shapes = shapes_of(inputs)
        if any(shape[:1] == (1,) for shape in shapes):
            return [...]
        if (rows := common_rows(shapes)) is None:
            found = [
                str(tuple(value.shape)) if is_tensor(value) else type(value).__name__
                for value in leaves(inputs)
            ]
            raise ModelFailure(
                f"Batch {number} holds {', '.join(found) or 'nothing'}.", hint=BATCH_HINT
            )
        if self._rows_stand_alone(inputs) is False:
            raise ModelFailure(
                f"Batch {number} holds {listed(shapes)}, and the model gives other results for "
                "its rows one at a time. So that may be one sample, such as a sequence, and no "
                "example says which shape the model takes.",
                hint=f"Give the model an example. {HOW_TO_GIVE_AN_EXAMPLE}",
            )
        return [slice(n, n + 1) for n in range(rows)]

    def _may_split(self, inputs: Sample) -> bool:
        stand_alone = self._rows_stand_alone(inputs)
        return self._only_calibrate if stand_alone is None else stand_alone

    def _rows_stand_alone(self, inputs: Sample) -> bool | None:
        """The first batch of several rows answers for all. Single rows are samples as they are."""
        if not self._was_tried and (common_rows(shapes_of(inputs)) or 0) > 1:
            self._was_tried, self._stand_alone = True, _rows_stand_alone(self._model, inputs)
        return self._stand_alone

    def _ambiguous(self, shapes: list[Shape], number: int) -> ModelFailure:
        assert self._example
        why = "Nothing shows that the first dimension counts samples"
        if self._stand_alone is False:
            why = "The model gives other results for those rows one at a time"
        return ModelFailure(
            f"Batch {number} holds {listed(shapes)}, and the model's example has "
            f"{listed(self._example.shapes)}. {why}, so the data is not cut to fit.",
            hint="Give batches in the example's shape, or stack such samples along a new first "
            f"dimension. Or change the example. {HOW_TO_GIVE_AN_EXAMPLE}",
        )


def _rows_stand_alone(model: Any, inputs: Sample) -> bool | None:
    """Whether the model gives each row alone what it gives it in a batch. None if it cannot say."""
    rows = len(next(filter(is_tensor, leaves(inputs))))
    tried = np.linspace(0, rows - 1, min(rows, _ROWS_TRIED), dtype=int).tolist()
    try:
        together = _outputs(model, inputs, tried)
        alone = zip(*(_outputs(model, inputs, [row]) for row in tried), strict=True)
        return all(_is_made_of(whole, parts) for whole, parts in zip(together, alone, strict=True))
    except Exception:  # The user's own code may raise anything, and a .pte has no model.
        return None


def _outputs(model: Any, inputs: Sample, rows: list[int]) -> list[Array]:
    import torch

    if graphs := getattr(model, "_graphs", None):
        model = graphs.source.model
    with quiet(), repeatably(), torch.no_grad():
        is_exported = hasattr(model, "range_constraints")
        module = copy.deepcopy(model.module(check_guards=False) if is_exported else model)
        with suppress(NotImplementedError):  # An exported module has its mode in its graph.
            module.eval()
        given = mapped(inputs, lambda x: to_torch(x[rows]) if is_tensor(x) else x)
        results = leaves(module(*given, **given.kwargs))
    return [to_numpy(each).astype(np.complex128) for each in results if is_tensor(each)]


def _is_made_of(whole: Array, parts: tuple[Array, ...]) -> bool:
    """Along any dimension. An output may also be the same for every row, as anchors are."""
    allowed = _ROUNDING * np.abs(whole[np.isfinite(whole)]).max(initial=0)

    def is_whole(other: Array) -> bool:
        return other.size == whole.size and np.allclose(
            other.ravel(), whole.ravel(), rtol=0, atol=allowed, equal_nan=True
        )

    joined = [np.concatenate([part.ravel() for part in parts])]
    if len({part.shape for part in parts}) == 1:
        joined += [np.stack(parts, axis) for axis in range(1, parts[0].ndim + 1)]
    return any(map(is_whole, joined)) or all(map(is_whole, parts))
