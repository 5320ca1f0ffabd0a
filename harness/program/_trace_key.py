"""A key for a model's export, made without exporting it.

`torch.export` takes seconds to import. For fixed shapes, all it does is record the calls that the
model makes to PyTorch, so one eager run that makes the same calls, on the same constants and from
the same code, stands for the same exported program.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from harness import _graphs
from harness.program._cache_key import content_digest
from harness.program._source import Source, cloned, flat

_PLAIN = (bool, int, float, complex, str, type(None), type(...), np.generic)
_PYTORCHS_PLAIN = (torch.dtype, torch.device, torch.layout, torch.memory_format)
# What a fake tensor can answer too. Any other number may come from the data, which export hides.
_ABOUT_FORM = (
    *(".__get__", ".__len__", ".size", ".dim", ".ndimension", ".numel", ".stride"),
    *(".is_contiguous", ".is_floating_point", ".is_complex", ".element_size"),
)


@dataclass(frozen=True)
class Trace:
    digest: str
    lines: frozenset[str]
    """Each `file:line` that a call came from."""


class _NoStandIn(BaseException):
    """The run says too little about the export. No `except Exception` in a model may stop it."""


def trace_of(source: Source) -> Trace | None:
    """None for a model whose export an eager run does not determine."""
    if source.dynamic_shapes is not None or source.dimensions:
        return None
    tracer = _Tracer()
    try:
        for method in source.examples:
            tracer.run(source, method)
    except (_NoStandIn, Exception):  # Export has the better message for a model that fails.
        return None
    return Trace(tracer.digest.hexdigest(), frozenset(tracer.lines))


class _Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.digest, self.lines = hashlib.sha256(), set[str]()
        self._numbers = WeakIdKeyDictionary()
        self._tensors_seen = 0
        self._paths: dict[int, str] = {}
        self._codes: set[CodeType] = set()

    def run(self, source: Source, method: str) -> None:
        module, sample = source.fresh(method), cloned(source.examples[method])
        self._paths = {id(each): path for path, each in module.named_modules()}
        held = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        addresses = [tensor.data_ptr() for _, tensor in held]
        self._note(method, repr(source.signatures[method]), held, list(module.state_dict()))
        self._note([addresses.index(address) for address in addresses])
        self._note([self._text(value, is_result=True) for value in flat(sample)])
        with _graphs.quiet(), torch.random.fork_rng(devices=[]), _graphs.as_if_exporting(), self:
            returned = module(*sample, **sample.kwargs)
        values, structure = _graphs.flatten(returned)
        self._note(values, str(structure), getattr(returned, "_fields", ()))
        self._note(list(module.named_buffers(remove_duplicate=False)))

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = torch.overrides.resolve_name(func)
        # A condition runs one of its branches, and a custom operator has Python of its own.
        if not name or not name.startswith(("torch.", "aten.")):
            raise _NoStandIn
        self._note(name, args, kwargs or {}, self._callers(sys._getframe(1)))
        result = func(*args, **kwargs or {})
        for value in _graphs.flatten(result)[0]:
            if not isinstance(value, torch.Tensor | None) and not name.endswith(_ABOUT_FORM):
                raise _NoStandIn
            self._note(self._text(value, is_result=True))
        return result

    def _callers(self, frame: FrameType | None) -> list[str]:
        callers = []
        while frame and frame.f_code is not _Tracer.run.__code__:
            code = frame.f_code
            if "/torch/_higher_order_ops/" in code.co_filename:
                raise _NoStandIn
            self.lines.add(line := f"{code.co_filename}:{frame.f_lineno}")
            callers += [line, self._paths.get(id(frame.f_locals.get("self")), "")]
            if code not in self._codes:
                self._codes.add(code)
                constants = [each for each in code.co_consts if isinstance(each, _PLAIN)]
                callers.append(repr((code.co_code, code.co_names, constants)))
            frame = frame.f_back
        return callers

    def _note(self, *values: Any) -> None:
        self.digest.update(self._text(values).encode(errors="backslashreplace"))

    def _text(self, value: Any, *, is_result: bool = False) -> str:
        if isinstance(value, torch.Tensor):
            if value not in self._numbers:
                self._numbers[value] = self._tensors_seen = self._tensors_seen + 1
                form = f"{type(value).__name__} {value.dtype}{tuple(value.shape)}{value.stride()}"
                return form if is_result else f"{form} {content_digest(value)}"
            return f"%{self._numbers[value]}"
        if isinstance(value, np.ndarray):
            return content_digest(value)
        if isinstance(value, slice):
            return "slice" + self._text((value.start, value.stop, value.step))
        if isinstance(value, Mapping):
            return "dict" + self._text(list(value.items()))
        if isinstance(value, tuple | list):
            return f"{type(value).__name__}({', '.join(map(self._text, value))})"
        if isinstance(value, _PLAIN + _PYTORCHS_PLAIN):
            return repr(value)
        raise _NoStandIn
