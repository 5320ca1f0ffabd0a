"""The model that a command line names."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._text import did_you_mean
from harness.errors import BenchFault, ModelFailure

if TYPE_CHECKING:
    from harness.lab import BoardType


def is_code(text: str) -> bool:
    return text.endswith(".py") or (":" in text and not Path(text).exists())


def default_flow(board: BoardType) -> str:
    """A board lists its flows from the plainest to the one that a product would ship."""
    from harness.flows import find_flow

    for flow in map(find_flow, reversed(board.flows[1:])):
        try:
            flow.backend.compiler(flow.options)
        except BenchFault as error:
            print(f"Not in the {flow} flow: {error.message}", file=sys.stderr)
        else:
            return flow.name
    return board.flows[0]


def find_model(text: str) -> tuple[Any, Any, str]:
    """A case of the zoo or the catalogue, the user's own, or a file: with its inputs and name."""
    from harness.bench import load_model

    if is_code(text):
        return *load_model(text), text.rpartition(":")[2]
    if Path(text).suffix.lower() in (".pt2", ".pte", ".bpte"):
        return Path(text), None, Path(text).stem
    from harness.models import catalogue, zoo

    cases = {case.name: case for case in (*zoo.cases(), *catalogue.cases())}
    if text not in cases:
        raise ModelFailure(
            f"Neither the catalogue nor the zoo has {text!r}.",
            hint=f"{did_you_mean(text, cases)} For a model of your own, write FILE.py:NAME.",
        )
    return *cases[text].build(), text
