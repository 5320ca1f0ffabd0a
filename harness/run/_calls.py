"""From the samples that a user gives to the calls that a board makes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from harness.errors import ModelFailure
from harness.program import Method, Program, as_samples, read_program
from harness.run._values import pack_inputs

Methods: TypeAlias = str | Sequence[str | None] | None


@dataclass(frozen=True)
class PackedCall:
    method: Method
    inputs: bytes
    shapes: tuple[tuple[int, ...] | None, ...]
    """Of its inputs. None for a scalar."""


def prepare_calls(
    source: Program | str | os.PathLike[str], samples: Any, method: Methods
) -> tuple[Program, list[PackedCall]]:
    if not isinstance(source, Program | str | os.PathLike | bytes):
        raise ModelFailure(
            f"A board runs a Program or a .pte file, not a {type(source).__name__}.",
            hint="Compile the model with compile_model first.",
        )
    program = source if isinstance(source, Program) else read_program(source)
    listed = as_samples(samples)
    names = [method] * len(listed) if method is None or isinstance(method, str) else list(method)
    if len(names) != len(listed):
        raise ModelFailure(
            f"There are {len(listed)} samples, and method names {len(names)}.",
            hint="Give one name, or a name for each sample.",
        )
    calls = []
    for name, sample in zip(names, listed, strict=True):
        chosen = program.method(name)
        arrays = program.prepare_inputs(sample, name)
        shapes = tuple(None if array is None else array.shape for array in arrays)
        calls.append(PackedCall(chosen, pack_inputs(chosen, arrays), shapes))
    return program, calls
