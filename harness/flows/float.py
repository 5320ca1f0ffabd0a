"""The `float` flow: portable kernels, judged against eager PyTorch."""

from __future__ import annotations

from collections.abc import Sequence

from harness.flows._backend import Backend
from harness.flows._flow import Flow, register_flow


class Portable(Backend):
    name = "float"

    def made(self, operators: Sequence[str], delegates: Sequence[str]) -> bool:
        return True


register_flow(Flow("float", base=Portable()))
