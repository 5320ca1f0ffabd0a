"""The sequence of shapes that finds resize bugs."""

from __future__ import annotations

from typing import Any

import numpy as np

from harness.errors import ModelFailure
from harness.program._program import Program
from harness.program.pte import Array, to_numpy
from harness.program.samples import as_samples


def resize_chain(program: Program, inputs: Any, method: str | None = None) -> list[tuple[Any, ...]]:
    """Four samples: mid-range, the lower bounds, the upper bounds, and mid-range again.

    Their elements are drawn from the sample `inputs`, so indexes and signs stay valid. Each
    differs from the one before, so that a value left over from it shows.
    """
    resizes = program._method_notes(method).resizes
    if not resizes:
        raise ModelFailure(
            f"{program.name} has no dynamic dimension whose range is known.",
            hint="Compile it with compile_model(..., dynamic_shapes=...).",
        )
    example = program._bound(as_samples(inputs)[0], method)
    program.prepare_inputs(tuple(example), method)
    middle, lowest, highest = resizes
    generator = np.random.default_rng(0)

    def drawn(value: Any, shape: list[int]) -> Array:
        pool = to_numpy(value).reshape(-1)
        return np.asarray(generator.choice(pool if pool.size else np.ones(1, pool.dtype), shape))

    return [
        tuple(
            value if shape is None else drawn(value, shape)
            for value, shape in zip(example, shapes, strict=True)
        )
        for shapes in (middle, lowest, highest, middle)
    ]
