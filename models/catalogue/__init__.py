"""Single operators: each one that the Neutron or the Cortex-M backend supports.

A case is named `operator-variant`. In its model, the submodule `op` is the operator itself.
"""

from __future__ import annotations

from functools import cache

from harness.models._case import Case, find
from harness.models.catalogue import _elementwise, _layers, _neutron_faults, _shapes

__all__ = ["Case", "case", "cases"]


@cache
def cases() -> tuple[Case, ...]:
    every = [*_layers.cases(), *_elementwise.cases(), *_shapes.cases(), *_neutron_faults.cases()]
    return tuple(sorted(every, key=lambda each: each.operator))


def case(name: str) -> Case:
    return find(name, cases(), "catalogue")
