"""Why a quantizer or a partitioner refused an operator, in its own terms.

Their checks mostly answer True or False and no more. So a check that refused is run again, and the
line of its source at which it did is quoted.
"""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from harness._graphs import origin_number, origin_text

if TYPE_CHECKING:
    from torch.fx import Node

_LONGEST_QUOTE = 200


class Refusals:
    """Filled in while a model is quantized and lowered."""

    def __init__(self) -> None:
        self._reasons: dict[tuple[int, str], str] = {}
        self.otherwise = ""
        """The reason to give for an operator that has none of its own."""

    def add(self, nodes: Iterable[Node], reason: str, *, replace: bool = False) -> None:
        for key in ((origin_number(node), origin_text(node)) for node in nodes):
            if key[0] >= 0 and (replace or key not in self._reasons):
                self._reasons[key] = reason

    def of(self, origin: int, text: str) -> str:
        return self._reasons.get((origin, text), self.otherwise if origin >= 0 else "")


@contextmanager
def hearing_partitioners() -> Iterator[Refusals]:
    """Collects the refusals of partitioners that use ExecuTorch's reporters, as XNNPACK's does."""
    from executorch.exir.backend.utils import WhyNoPartition, WhyNoPartitionReporter

    refusals = Refusals()

    def heard(report: Callable[..., None]) -> Callable[..., None]:
        def reporting(reporter: Any, node: Node, reason: str) -> None:
            refusals.add([node], f"The partitioner says: {reason}")
            report(reporter, node, reason)

        return reporting

    reporter = WhyNoPartitionReporter
    with (
        patch.object(WhyNoPartition, "__call__", heard(WhyNoPartition.__call__)),
        patch.object(reporter, "report_reject", heard(reporter.report_reject)),
    ):
        yield refusals


@dataclass
class _TracedCall:
    frame: FrameType
    called_at: int
    line: int = 0
    refused: bool = False
    inner: list[_TracedCall] = field(default_factory=list)


def failed_condition(check: Callable[[], object]) -> str:
    """Runs `check`, and quotes the condition in its source that made it return False.

    The result is "" if it does not return False, or if its source cannot be read.
    """
    stack = [top := _TracedCall(sys._getframe(), 0)]

    def follow(frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and frame.f_back:
            stack[-1].inner.append(call := _TracedCall(frame, frame.f_back.f_lineno))
            stack.append(call)
        elif event == "return" and len(stack) > 1:
            call = stack.pop()
            call.line, call.refused = frame.f_lineno, result is False

    before = sys.getprofile()
    sys.setprofile(follow)
    try:
        check()
    finally:
        sys.setprofile(before)
    return _explain(top.inner[0]) if top.inner and top.inner[0].refused else ""


def _explain(call: _TracedCall) -> str:
    code = call.frame.f_code
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and node.lineno <= call.line <= (node.end_lineno or 0)
    ]
    if not around or not isinstance(returned := around[-1], ast.Return) or not returned.value:
        return ""
    where = f"{code.co_qualname} ({Path(code.co_filename).name}:{call.line})"
    if not isinstance(returned.value, ast.Constant):
        last = next((c for c in reversed(call.inner) if c.called_at >= returned.lineno), None)
        is_named = last and last.refused and not last.frame.f_code.co_name.startswith("<")
        inner = _explain(last) if last and is_named else ""
        return inner or f"{where} requires {_quoted(returned.value)}"
    if branch := next((node for node in reversed(around) if isinstance(node, ast.If)), None):
        in_else = any(node in branch.orelse for node in around)
        return f"{where} refuses {'unless' if in_else else 'if'} {_quoted(branch.test)}"
    return f"{where} finds none of the cases that it takes"


def _quoted(expression: ast.expr) -> str:
    text = ast.unparse(expression)
    return f"`{text[:_LONGEST_QUOTE]}...`" if len(text) > _LONGEST_QUOTE else f"`{text}`"
