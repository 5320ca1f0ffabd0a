"""Notes whether a user's pass ever changes a graph: one that matches nothing tests nothing."""

from __future__ import annotations

from typing import Any

import torch
from executorch.exir import pass_base
from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassBase

from harness._graphs import outline
from harness._text import remarks


def watched(made: Any, label: str, program: Any) -> Any:
    """A pass of a whole ExportedProgram is called otherwise, and is left as it is."""
    is_whole = isinstance(made, getattr(pass_base, "ExportedProgramPassBase", ()))
    return made if is_whole else _Watched(made, label, program)


class _Watched(PassBase):
    def __init__(self, made: Any, label: str, program: Any) -> None:
        self.__wrapped__, self._label, self._program = made, label, program

    def call(self, graph_module: GraphModule) -> Any:
        before = outline(graph_module), [each.clone() for each in self._constants(graph_module)]
        result = self.__wrapped__(graph_module)
        changed = getattr(result, "graph_module", graph_module)
        after = outline(changed), self._constants(changed)
        is_same = before[0] == after[0] and len(before[1]) == len(after[1])
        remarks.passes_run.add(self._label)
        if not (is_same and all(map(torch.equal, before[1], after[1]))):
            remarks.passes_that_changed.add(self._label)
        return result

    def _constants(self, module: GraphModule) -> list[torch.Tensor]:
        held = module.state_dict()
        if self._program is not None:
            held |= {**self._program.state_dict, **self._program.constants}
        return [each.detach() for each in held.values() if isinstance(each, torch.Tensor)]
