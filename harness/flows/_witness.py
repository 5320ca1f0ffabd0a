"""The smallest model that shows a known bug, and what such models are written with."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Witness:
    """A model that fails while its bug lives, and a twin that differs only in the trigger."""

    flow: str
    case: Callable[[Any], tuple[Any, ...]]
    """Given `trigger` or `twin`, it returns a module or a function, followed by its inputs."""
    trigger: Any
    twin: Any
    found_by: Literal["compiler", "host", "board"] = "board"
    """What it takes to show the bug: compiling alone, the links that need no board, or a board."""
    operator: str = ".*"
    """A pattern for the operators that it speaks for, if each has the bug in its own code."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The flow's options for the witness and its twin."""
    runtime: Literal["any", "host", "cortex-m"] = "any"
    """Where the kernel with the bug runs. The host has optimized kernels for some operators."""
    is_compiled_for_twin: bool = False
    """Whether both are exported and calibrated with the twin's inputs."""
    is_dynamic: bool = False
    """Whether the first dimension of each input may be smaller than it was exported with."""
    fixed_in: str = ""
    """The first release without the bug: the runtime's if a board finds it, else the exporter's.

    From that release on, the same failure is a regression.
    """
    tests: Sequence[str] = ()
    """The tests of the project's suites that this bug fails, with `*` as a wildcard."""

    def applies_on(self, cpu: str) -> bool:
        return self.runtime in ("any", "host" if cpu == "host" else "cortex-m")


def catalogue(flows: str, cases: str) -> list[str]:
    """Returns the names of the tests of these cases of the operator catalogue, in these flows."""
    return [f"test_operator[{flow}-{case}]" for flow in flows.split() for case in cases.split()]


def survey(flows: str, networks: str) -> list[str]:
    """Returns the names of the tests of these networks of the survey, without `adapt`."""
    return [f"test_survey[{x}-{name}-plain]" for x in flows.split() for name in networks.split()]


class _OnFirstUse:
    """Stands for a module, so that listing the known bugs does not import torch."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


torch: Any = _OnFirstUse("torch")
nn: Any = _OnFirstUse("torch.nn")
functional: Any = _OnFirstUse("torch.nn.functional")

CHANNELS_LAST, CONTIGUOUS = "channels_last", "contiguous_format"


def image(layout: str, *shape: int) -> Any:
    """Returns random numbers in one of the two layouts above."""
    return torch.randn(shape).to(memory_format=getattr(torch, layout))


def as_module(function: Callable[..., Any], *parts: Any) -> Any:
    """Returns a module that calls `function` with its inputs, and then with `parts`.

    Each part is a layer or a parameter.
    """

    class Model(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.parts = nn.ParameterList(parts)

        def forward(self, *inputs: Any) -> Any:
            return function(*inputs, *self.parts)

    return Model()
