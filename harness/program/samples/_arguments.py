"""Tells the arguments of a model from the labels that come with them in a batch."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from harness._graphs import quiet
from harness.errors import ModelFailure
from harness.program.pte import is_tensor, to_numpy
from harness.program.samples._example import Example
from harness.program.samples._sample import Sample

LABEL_KEYS = ("label", "labels", "target", "targets", "y")


def parameters_of(model: Any) -> Mapping[str, bool]:
    """Those of the model's forward, each with whether a positional argument must fill it."""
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
