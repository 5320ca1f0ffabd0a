"""The example that a program is exported with, which decides how data is cut into samples."""

from __future__ import annotations

import copy
import inspect
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from harness._graphs import quiet, repeatably
from harness.errors import ModelFailure
from harness.program.pte import Array, PteFile, TensorSpec, is_tensor, to_numpy, to_torch
from harness.program.samples._sample import Sample, keywords_of, leaves, mapped

Shape: TypeAlias = tuple[int, ...]
LABEL_KEYS = ("label", "labels", "target", "targets", "y")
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


def shapes_of(value: Any) -> list[Shape]:
    return [tuple(each.shape) for each in leaves(value) if is_tensor(each)]


def common_rows(shapes: Iterable[Shape]) -> int | None:
    """The size of the first dimension, if all have the same."""
    sizes = {shape[0] if shape else None for shape in shapes}
    return sizes.pop() if len(sizes) == 1 else None


def with_rows(shapes: Iterable[Shape], rows: int) -> list[Shape]:
    return [(rows, *shape[1:]) for shape in shapes]


def listed(shapes: Iterable[Shape], between: str = ", ") -> str:
    return between.join("x".join(map(str, shape)) or "a scalar" for shape in shapes)


@dataclass(frozen=True)
class Example:
    shapes: tuple[Shape, ...]
    """The shape of each of the example's tensors."""
    dtypes: tuple[str, ...]
    arguments: int = 0
    """How many it passes to the model. 0 if that is not known."""
    is_dynamic: bool = False
    has_feedback: bool = False
    """Whether a sample may leave out some of it."""

    @staticmethod
    def of_sample(sample: tuple[Any, ...], *, is_dynamic: bool = False) -> Example:
        tensors = [each for each in leaves(sample) if is_tensor(each)]
        arguments = len(sample) + len(keywords_of(sample))
        return Example(tuple(shapes_of(sample)), tuple(map(_dtype, tensors)), arguments, is_dynamic)

    @staticmethod
    def of_program(program: PteFile, method: str | None = None) -> Example | None:
        """A program's example, or None if it has several methods and none is
        the one that is meant.
        """
        if not (method or len(program.methods) == 1 or "forward" in _method_names(program)):
            return None
        chosen = program.method(method)
        specs = [s for i in chosen.inputs if isinstance(s := chosen.values[i], TensorSpec)]
        return Example(
            tuple(spec.shape for spec in specs),
            tuple("float32" if spec.quantization else spec.dtype for spec in specs),
            is_dynamic=any(spec.dynamic for spec in specs),
        )

    @property
    def rows(self) -> int | None:
        return common_rows(self.shapes)

    def has(self, shapes: Iterable[Shape]) -> bool:
        """Whether the example has these shapes, in any order, since names bind them later."""
        return Counter(shapes) <= Counter(self.shapes)

    def has_ranks(self, shapes: Iterable[Shape]) -> bool:
        return Counter(map(len, shapes)) <= Counter(map(len, self.shapes))

    def could_be_inputs(self, batch: Any) -> bool:
        """Whether each tensor is like one of the example's, however many samples it holds."""
        free = list(zip(self.shapes, self.dtypes, strict=True))
        for each in leaves(batch):
            if not is_tensor(each):
                return False
            alike = (
                (shape, dtype)
                for shape, dtype in free
                if ("float" in dtype) == ("float" in _dtype(each))
                and tuple(each.shape[1:]) in (shape, shape[1:])
            )
            if (found := next(alike, None)) is None:
                return False
            free.remove(found)
        return True


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _method_names(program: PteFile) -> list[str]:
    return [each.name for each in program.methods]


def parameters_of(model: Any) -> Mapping[str, bool]:
    """The parameters of the model's forward, each with whether a positional
    argument must fill it.
    """
    if hasattr(model, "range_constraints"):
        with quiet():
            model = model.module(check_guards=False)
    if callable(forward := getattr(model, "forward", None)):
        return {
            each.name: each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
            for each in inspect.signature(forward).parameters.values()
        }
    signature = model._signature(None) if hasattr(model, "_signature") else None
    if signature is None:
        return {}
    named = [*signature.parameters, *map(str, range(len(signature.arguments)))]
    positional = dict.fromkeys(named[: len(signature.arguments)], True)
    return dict.fromkeys(signature.keywords, False) | positional


class Arguments:
    def __init__(self, model: Any, example: Example | None) -> None:
        self._model, self._example, self._parameters = model, example, parameters_of(model)
        self._needed = max(1, sum(self._parameters.values()), example.arguments if example else 0)

    def inputs_and_labels(self, batch: Any, *, labelled: bool) -> tuple[Sample, Any]:
        """`labelled` says that earlier batches had labels."""
        parameters, labels, nested = self._parameters, None, False
        if isinstance(batch, Mapping):
            key = next((key for key in LABEL_KEYS if key in batch and key not in parameters), None)
            labels, batch = batch.get(key), {k: value for k, value in batch.items() if k != key}
            if len(batch) == 1 and key:
                batch = next(iter(batch.values()))
        elif isinstance(batch, tuple | list) and not isinstance(batch, Sample):
            nested = len(batch) == 2 and isinstance(batch[0], tuple | list | Mapping)
            if nested or (len(batch) > 1 and (labelled or self._ends_with_labels(batch))):
                *batch, labels = batch
            if len(batch) == 1:
                batch = batch[0]
        if isinstance(batch, Sample):
            return batch, labels
        if isinstance(batch, Mapping) and batch.keys() <= parameters.keys():
            return Sample(**batch), labels
        if isinstance(batch, tuple | list) and not (nested and len(parameters) == 1 < len(batch)):
            return Sample(*batch), labels
        return Sample(batch), labels

    def _ends_with_labels(self, batch: Sequence[Any]) -> bool:
        example = self._example
        if len(batch) <= self._needed:
            # A batch may leave out what is fed back, and have its labels in that place.
            return bool(example and example.has_feedback and not example.could_be_inputs(batch))
        if example is None and (name := self._optional_tensor(len(batch) - 1)):
            last = batch[-1]
            if is_tensor(last) and (last.ndim > 1 or to_numpy(last).dtype.kind not in "iu"):
                raise ModelFailure(
                    f"The last item of a batch may be its labels, or the model's input {name}.",
                    hint=f'Give batches of ((x,), labels), or dicts such as {{"x": x, "{name}": '
                    f"{name}}}, or give the model an example.",
                )
        return True

    def _optional_tensor(self, position: int) -> str:
        """The name of that parameter of forward, if its default is None."""
        forward = getattr(self._model, "forward", None)
        parameters = list(inspect.signature(forward).parameters.values()) if forward else []
        found = parameters[position : position + 1]
        return next(
            (x.name for x in found if x.default is None and x.kind == x.POSITIONAL_OR_KEYWORD), ""
        )


class Cutter:
    """Cuts the batches of one data set into samples that fit the model's example.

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
