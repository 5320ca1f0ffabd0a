"""A failed model's exported graph, kept so that it can be shrunk without its source."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness._graphs import load_pt2, load_tensors, quiet, save_flat, saved_tensors
from harness.errors import BenchFault, Cause
from harness.program._program import Program
from harness.program.pte import is_tensor, to_numpy

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from harness.program.compiler import Source

_GRAPH, _SAMPLES, _CALIBRATION, _FACTS = "model.pt2", "samples.pt", "calibration.pt", "model.json"
_FOLDER = "model"
# Version 1 has no calibration and no cause, and its graph has the shapes of its first sample.
_VERSION = 2
_MOST_CALIBRATING_BYTES = 64 << 20
_PLAIN = bool | int | float | str | None

_Samples = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class KeptModel:
    """All of it comes from a folder that anyone may have written."""

    module: GraphModule
    samples: _Samples
    """The values of its placeholders."""
    calibration: _Samples
    """The calibration data. It is empty if the samples calibrated the model, or nothing did."""
    flow: str
    flow_options: Mapping[str, Any]
    bounds: Mapping[str, Any]
    """The keywords of `check_model` that set its tolerance."""
    cause: Cause | None
    """If its compiler failed. Otherwise the folder's failure.json has it."""


def keep_model(
    folder: Path,
    of: Program | Source,
    samples: Iterable[tuple[Any, ...]],
    *,
    method: str = "forward",
    bounds: Mapping[str, Any] | None = None,
    cause: Cause | None = None,
) -> None:
    """Keeps one method of the model, unless the program came without one."""
    if isinstance(of, Program) and not (of._graphs and of._graphs.can_lower):
        return
    import torch

    from harness.program.compiler import flat, like_example

    source = of._graphs.source if isinstance(of, Program) else of  # type: ignore[union-attr]
    values = [flat(like_example(source, method, each, n)) for n, each in enumerate(samples)]
    calibration = _first_that_fit(map(flat, source.calibration.get(method, ())))
    # With gradients on, a `with torch.no_grad()` in the model would become a graph of its own.
    with quiet(), torch.no_grad():
        exported = source.export(method, source.fresh(method), source.examples[method])
        (folder := folder / _FOLDER).mkdir()
        save_flat(exported, folder / _GRAPH)
    (folder / _SAMPLES).write_bytes(saved_tensors(values))
    if calibration and _contents(calibration) != _contents(values):
        (folder / _CALIBRATION).write_bytes(saved_tensors(calibration))
    # An option that is no plain data can only come from the flow, which is found by its name.
    options = {name: x for name, x in source.flow.chosen_options.items() if _is_plain(x)}
    facts = {"version": _VERSION, "flow": source.flow.name, "flow_options": options}
    facts |= {"bounds": bounds or {}, "cause": cause.known() if cause else None}
    (folder / _FACTS).write_text(json.dumps(facts))


def has_kept_model(folder: Path) -> bool:
    return (folder / _FOLDER / _FACTS).is_file()


def load_kept_model(folder: Path) -> KeptModel:
    if not has_kept_model(folder):
        raise BenchFault(
            f"{folder} holds no model: it is no failure folder, or its test gave expected= or a "
            "finished program, or PyTorch could not save the model.",
            hint="Run the test again with the model itself, and give the folder that it names.",
        )
    files = folder / _FOLDER
    try:
        facts = json.loads((files / _FACTS).read_bytes())
        if facts["version"] > _VERSION:
            raise ValueError("a later release wrote it")
        with quiet():
            module = load_pt2(files / _GRAPH, with_example=False).module(check_guards=False)
        count = len(module.graph.find_nodes(op="placeholder"))
        calibration = files / _CALIBRATION
        return KeptModel(
            module,
            _load_samples(files / _SAMPLES, count),
            _load_samples(calibration, count) if calibration.exists() else [],
            str(facts["flow"]),
            dict(facts["flow_options"]),
            dict(facts["bounds"]),
            Cause(**facts["cause"]) if facts.get("cause") else None,
        )
    except Exception as error:  # PyTorch's reader has many ways to fail.
        raise BenchFault(
            f"The model in {folder} cannot be read: {error}",
            hint="Copy the whole folder again, or rerun the test to get a new one.",
        ) from error


def _load_samples(file: Path, inputs: int) -> _Samples:
    samples = [list(each) for each in load_tensors(file.read_bytes())]
    if {len(each) for each in samples} != {inputs}:
        raise ValueError(f"{file.name} does not have samples of {inputs} inputs")
    return samples


def _first_that_fit(samples: Iterable[Sequence[Any]]) -> _Samples:
    kept, size = [], 0
    for sample in samples:
        size += sum(value.nbytes for value in sample if is_tensor(value))
        if size > _MOST_CALIBRATING_BYTES:
            break
        kept.append(sample)
    return kept


def _contents(samples: _Samples) -> list[object]:
    return [to_numpy(x).tobytes() if is_tensor(x) else x for sample in samples for x in sample]


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)
