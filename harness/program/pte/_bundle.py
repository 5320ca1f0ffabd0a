"""Reads ExecuTorch's bundled programs: a .pte with test inputs and expected outputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.program.pte._flatbuffer import Buffer, Damaged, Table
from harness.program.pte._plans import tensor_spec
from harness.program.pte._structure import Array
from harness.program.pte._tensors import from_bytes

IDENTIFIER = b"BP08"

_TENSOR = 1
_SCALARS = {2: ("q", int), 3: ("?", bool), 4: ("d", float)}


@dataclass(frozen=True)
class BundledCase:
    method: str
    inputs: tuple[Any, ...]
    """Arrays and Python numbers."""
    outputs: tuple[Array, ...]
    """Empty if the bundle's author gave none."""


def unbundle(data: bytes) -> tuple[bytes, tuple[BundledCase, ...]]:
    root = Buffer(data).root()
    cases = tuple(
        BundledCase(
            suite.text(0),
            tuple(_value(entry, data) for entry in case.tables(0)),
            tuple(np.asarray(_value(entry, data)) for entry in case.tables(1)),
        )
        for suite in root.tables(1)
        for case in suite.tables(1)
    )
    return data[root.span(2)], cases


def _value(entry: Table, data: bytes) -> Any:
    kind, value = entry.union(0)
    if kind in _SCALARS:
        code, python_type = _SCALARS[kind]
        return python_type(value.scalar(0, code))
    if kind != _TENSOR:
        raise Damaged(f"a bundled value is of the unknown kind {kind}")
    spec = tensor_spec(value.scalar(0, "b"), value.numbers(1, "i"), value.numbers(3, "B"))
    stored = memoryview(data)[value.span(2)]
    if len(stored) != spec.nbytes:
        raise Damaged(f"a bundled tensor {spec} has {len(stored):,} bytes")
    return from_bytes(stored, spec)
