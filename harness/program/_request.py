"""The options that decide how a model is lowered."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    flow: str
    quantized_io: bool = False
    cpu: str = ""
    delegate: bool = True
    keep_on_cpu: tuple[str, ...] = ()
    npu_profiling: bool = False
