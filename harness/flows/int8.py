"""The `int8` flow: PT2E quantization, left on portable kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from harness._graphs import is_conversion
from harness.flows._flow import Flow, register_flow
from harness.flows.float import Portable

_CONVERSIONS = ("torchao.quantization.pt2e", "executorch.kernels.quantized")


class Int8(Portable):
    name = "int8"
    quantizes = True
    modules: tuple[str, ...] = (*Portable.modules, *_CONVERSIONS)
    operator_modules = MappingProxyType({"quantized_decomposed": _CONVERSIONS})

    def made(self, operators: Sequence[str], delegates: Sequence[str]) -> bool:
        return any(map(is_conversion, operators))

    def quantizer(self, options: Mapping[str, Any]) -> Any:
        from harness.flows._int8_quantizer import Int8Quantizer

        return Int8Quantizer()


register_flow(Flow("int8", base=Int8()))
