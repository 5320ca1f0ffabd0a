"""Seeded random inputs of chosen shapes."""

from __future__ import annotations

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from harness.errors import ModelFailure
from harness.program.pte import (
    Array,
    PteFile,
    ScalarSpec,
    TensorSpec,
    numpy_dtype,
    to_numpy,
    to_torch,
)
from harness.program.samples._batches import as_samples
from harness.program.samples._sample import Sample

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
"""One shape for each tensor input, or one for them all."""

_MOST_ELEMENTS = 2**26
_CHANNELS_LAST = (0, 2, 3, 1)


def shapes_in(text: str) -> Shapes:
    """Parses shapes as a command line writes them."""
    shapes = [shape.strip().lower() for shape in text.split(",")]
    if not all(re.fullmatch(r"\d+(x\d+)*", shape) for shape in shapes):
        raise ArgumentTypeError(f"{text!r} is not like 1x8x16x16, or 1x8,8x4")
    if len(shapes) > 1 and all(shape.isdecimal() for shape in shapes):
        raise ArgumentTypeError(f"write {'x'.join(shapes)} for one input; a comma separates inputs")
    return tuple(tuple(map(int, shape.split("x"))) for shape in shapes)


def parse_shapes(shapes: Sequence[Any]) -> list[Shapes]:
    def is_shape(entry: Any) -> bool:
        return isinstance(entry, tuple | list) and all(type(n) is int and n >= 0 for n in entry)

    parsed = []
    for entry in shapes if isinstance(shapes, tuple | list) and shapes else [None]:
        several = [entry] if is_shape(entry) else entry
        if not isinstance(several, tuple | list) or not all(map(is_shape, several)):
            raise ModelFailure(
                f"shapes={shapes!r} is not a list of shapes.",
                hint="Write [(1, 8), (1, 16)], or [((1, 8), (8, 4))] for a model of two inputs.",
            )
        if any(math.prod(shape) > _MOST_ELEMENTS for shape in several):
            raise ModelFailure(
                f"The shape {entry} has over {_MOST_ELEMENTS:,} elements.",
                hint="Choose one that fits a microcontroller.",
            )
        parsed.append(tuple(tuple(shape) for shape in several))
    return parsed


def inputs_for_model(shapes: Shapes, example: Any) -> tuple[Any, ...]:
    """Random inputs that take the example's dtype, layout and range, so that they stay valid."""
    rng = np.random.default_rng(0)
    if example is None:
        return tuple(to_torch(np.asarray(rng.standard_normal(s), np.float32)) for s in shapes)
    given = as_samples(example)[-1]
    keywords = given.kwargs if isinstance(given, Sample) else {}
    sample = [*given, *keywords.values()]
    tensors = [index for index, value in enumerate(sample) if hasattr(value, "shape")]
    for index, shape in zip(tensors, _one_each(shapes, len(tensors)), strict=True):
        old, values = sample[index], to_numpy(sample[index])
        low, high = (values.min(), values.max()) if values.size else (0, 1)
        order = old.dim_order() if hasattr(old, "dim_order") else None
        keeps_layout = order == _CHANNELS_LAST and len(shape) == len(_CHANNELS_LAST)
        array = _random(rng, shape, values.dtype, low, high)
        sample[index] = to_torch(array, order if keeps_layout else None)
    return Sample(*sample[: len(given)], **dict(zip(keywords, sample[len(given) :], strict=True)))


def inputs_for_program(
    program: PteFile, shapes: Shapes | None, method: str | None = None
) -> tuple[Any, ...]:
    own, rng = program.method(method), np.random.default_rng(0)
    specs = [own.values[index] for index in own.inputs]
    tensors = [spec for spec in specs if isinstance(spec, TensorSpec)]
    chosen = iter(_one_each(shapes, len(tensors)) if shapes else [s.shape for s in tensors])

    def value(spec: object) -> Any:
        if not isinstance(spec, TensorSpec):
            return spec.value if isinstance(spec, ScalarSpec) else None
        dtype = numpy_dtype(spec.dtype)
        # Plain integers may be indexes, and 0 and 1 are the ones most likely to be valid.
        low, high = (0, 1) if dtype.kind in "iub" else (-1, 1)
        if spec.quantization and dtype.kind in "iu":
            low, high = spec.quantization.minimum, spec.quantization.maximum
        return _random(rng, next(chosen), dtype, low, high)

    return tuple(map(value, specs))


def _one_each(shapes: Shapes, count: int) -> Shapes:
    if len(shapes) not in (1, count):
        raise ModelFailure(
            f"There are {len(shapes)} shapes for {count} tensor inputs.",
            hint="Give one shape for each, or one for them all.",
        )
    return shapes * count if len(shapes) == 1 else shapes


def _random(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any], low: Any, high: Any
) -> Array:
    if dtype.kind in "iub":
        return np.asarray(rng.integers(int(low), int(high), shape, endpoint=True)).astype(dtype)
    low, high = float(np.real(low)), float(np.real(high))
    if not math.isfinite(high - low) or low == high:
        low, high = -1, 1
    return np.asarray(rng.uniform(low, high, shape)).astype(dtype)
