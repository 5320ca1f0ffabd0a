"""A failed model's exported graph, kept so that it can be shrunk without its source."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._graphs import quiet
from harness.errors import BenchFault
from harness.program._program import Program

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from harness.program.compiler import Source

_GRAPH, _SAMPLES, _FACTS = "model.pt2", "samples.pt", "model.json"
_FOLDER = "model"
_VERSION = 1


@dataclass(frozen=True)
class KeptModel:
    module: GraphModule
    samples: Sequence[Sequence[Any]]
    """The values of its placeholders."""
    flow: str
    flow_options: Mapping[str, Any]
    bounds: Mapping[str, float]
    """The keywords of `check_model` that set its tolerance."""


def keep_model(
    folder: Path,
    of: Program | Source,
    samples: Sequence[tuple[Any, ...]],
    bounds: Mapping[str, float],
) -> bool:
    """Whether there was a model to keep."""
    if isinstance(of, Program) and not (of._graphs and of._graphs.can_lower):
        return False
    import torch

    from harness.program.compiler import flat, like_example, static_export

    source = of._graphs.source if isinstance(of, Program) else of  # type: ignore[union-attr]
    bound = [like_example(source, "forward", each, n) for n, each in enumerate(samples)]
    facts = {"version": _VERSION, "flow": source.flow.name, "bounds": bounds}
    text = json.dumps({**facts, "flow_options": dict(source.flow.chosen_options)}, default=str)
    with quiet():
        exported = static_export(source, bound[0])
        (folder / _FOLDER).mkdir()
        torch.export.save(exported, folder / _FOLDER / _GRAPH)
    torch.save(list(map(flat, bound)), folder / _FOLDER / _SAMPLES)
    (folder / _FOLDER / _FACTS).write_text(text)
    return True


def load_kept_model(folder: Path) -> KeptModel:
    import torch

    if not (folder / _FOLDER / _FACTS).is_file():
        raise BenchFault(
            f"{folder} holds no model: it is no failure folder, or its program came from a file, "
            "or an earlier release wrote it.",
            hint="Run the test again with the model itself, and give the folder that it names.",
        )
    try:
        facts = json.loads((folder / _FOLDER / _FACTS).read_bytes())
        if facts.pop("version") > _VERSION:
            raise ValueError("a later release wrote it")
        with quiet():
            module = torch.export.load(folder / _FOLDER / _GRAPH).module(check_guards=False)
        return KeptModel(module, torch.load(folder / _FOLDER / _SAMPLES), **facts)
    except Exception as error:
        raise BenchFault(
            f"The model in {folder} cannot be read: {error}",
            hint="Copy the whole folder again, or rerun the test to get a new one.",
        ) from error
