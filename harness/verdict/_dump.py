"""Each intermediate of a failure, from the board and from PyTorch, under its layer's name."""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness._graphs import short_name
from harness._system import OutFolder
from harness._text import counted, format_table
from harness.errors import BenchFault, HarnessError, ModelFailure
from harness.verdict._compare import TensorComparison
from harness.verdict._describe import amount
from harness.verdict._folder import load_trial
from harness.verdict._replay import as_it_failed, replay
from harness.verdict._verdict import Verdict
from harness.verdict._walk import Walk, find_divergence

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Board, Step

_INDEX = "tensors.json"
_KIND = "et-hil tensors"
_VERSION = 1
_FILES = ("board.npy", "reference.npy", "reference-alone.npy")
_LONGEST_NAME = 80


@dataclass(frozen=True)
class _Result:
    folder: str
    step: Step
    index: int
    chained: TensorComparison | None
    alone: TensorComparison | None

    @property
    def array(self) -> Array:
        return self.step.outputs[self.index]


def dump_tensors(
    board: Board,
    folder: Path | str,
    out: Path | str,
    say: Callable[[str], None],
    *,
    sample: int | None = None,
    failures: Path | None = None,
    weights: str | None = None,
) -> Verdict:
    """Repeats the check and writes one sample's tensors, by default those of the one that fails.

    `say` gets a table of them. The failure is then raised, so it returns only if the check passes.
    """
    folder, out = Path(folder).expanduser(), Path(out).expanduser()
    trial = load_trial(folder)
    if sample is not None and not 0 <= sample < len(trial.samples):
        raise BenchFault(
            f"There is no sample {sample}: {folder} has {counted(len(trial.samples), 'sample')}.",
            hint="They are numbered from 0.",
        )
    _require_room(out)

    def dump(number: int, before: int | None = None) -> None:
        with as_it_failed(board, folder, weights):
            walk = Walk(trial, number, trial.trace(board, trial.leading_to(number), before))
        results, wrong = list(_results(walk)), find_divergence(walk).step
        facts = {"board": board.name, "method": walk.method.name, "sample": number}
        moved = _write(out, _files(results, facts, walk, wrong))
        say(_table(results, wrong))
        if moved:
            say(f"\n{counted(len(moved), 'file')} that may be yours got the suffix .orig.")
        ending = "" if before is None else f", up to instruction {before}, where the run stops"
        say(f"\nWrote {counted(len(results), 'tensor')} of sample {number} to {out}{ending}.")

    try:
        verdict = replay(board, folder, failures=failures, weights=weights)
        verdict.raise_on_mismatch()
    except ModelFailure as failure:
        number = failure.sample if sample is None else sample
        try:
            try:
                dump(number)
            except ModelFailure as stop:
                if stop.instruction is None:
                    raise
                dump(number, stop.instruction)
        except Exception as error:  # The failure itself is what the user must see.
            reason = error.message if isinstance(error, HarnessError) else repr(error)
            failure.add("trouble", f"No tensors were written: {reason.splitlines()[0]}")
        raise failure from None
    dump(sample or 0)
    return verdict


def _results(walk: Walk) -> Iterator[_Result]:
    chained, alone = ({id(c.actual): c for _, c in each} for each in (walk.chained, walk.alone))
    digits = max(3, len(str(len(walk.steps))))
    for position, step in enumerate(walk.steps):
        call = step.instruction
        layer = call.module or short_name(call.name)
        name = re.sub(r"[^\w.-]+", "+", layer)[:_LONGEST_NAME].rstrip(".")
        for number, (index, array) in enumerate(step.outputs.items()):
            which = f"-output{number}" if len(step.outputs) > 1 else ""
            folder = f"{position:0{digits}}-{name}{which}"
            yield _Result(folder, step, index, chained.get(id(array)), alone.get(id(array)))


def _files(
    results: list[_Result], facts: dict[str, Any], walk: Walk, wrong: Step | None
) -> dict[str, bytes]:
    listed = []
    for result in results:
        call = result.step.instruction
        quantization = getattr(walk.method.values[result.index], "quantization", None)
        listed.append(
            {
                "folder": result.folder,
                "layer": call.module,
                "source": call.source,
                "operator": call.name,
                "instruction": call.index,
                "dtype": result.array.dtype.name,
                "quantization": asdict(quantization) if quantization else None,
                "error": _error(result.chained),
                "error_alone": _error(result.alone),
                "first_wrong": result.step is wrong,
            }
        )
    # The index goes first, so that a dump that is cut short can still be replaced.
    index = {"format": _KIND, "version": _VERSION, **facts, "tensors": listed}
    files = {_INDEX: f"{json.dumps(index, indent=1)}\n".encode()}
    for result in results:
        references = [each.expected if each else None for each in (result.chained, result.alone)]
        for name, array in zip(_FILES, [result.array, *references], strict=True):
            if array is not None:
                # .npy cannot name bfloat16 or float8, and float32 holds each of their values.
                is_known = hasattr(np, array.dtype.name)
                np.save(content := io.BytesIO(), array if is_known else array.astype("f"))
                files[f"{result.folder}/{name}"] = content.getvalue()
    return files


def _error(comparison: TensorComparison | None) -> dict[str, object] | None:
    if comparison is None:
        return None
    largest = comparison.largest
    return {"largest": largest if math.isfinite(largest) else "inf", "unit": comparison.unit}


def _table(results: list[_Result], wrong: Step | None) -> str:
    def text(comparison: TensorComparison | None) -> str:
        if comparison is None:
            return "no reference"
        return amount(comparison.largest, comparison) if comparison.largest < math.inf else "inf"

    rows = [
        (
            each.folder,
            each.step.instruction.name,
            f"{each.array.dtype}[{','.join(map(str, each.array.shape))}]",
            text(each.chained),
            text(each.alone),
            "first wrong" if each.step is wrong else "",
        )
        for each in results
    ]
    header = ["folder", "operator", "tensor", "off so far", "off on its own inputs", ""]
    return format_table(header, rows, right=(3, 4))


def _require_room(out: Path) -> None:
    is_dump = False
    with suppress(OSError, ValueError, KeyError, TypeError):
        is_dump = json.loads((out / _INDEX).read_bytes())["format"] == _KIND
    if not is_dump and any(not each.name.startswith(".") for each in out.glob("*")):
        raise BenchFault(
            f"{out} is neither empty nor an earlier dump.", hint="Give --dump-tensors a new folder."
        )
    OutFolder(out).write({})


def _write(out: Path, files: dict[str, bytes]) -> list[Path]:
    """An earlier dump goes, or it would pass for part of this one. Gives what was set aside."""
    folder = OutFolder(out, set_aside=True)
    return folder.write(files, remove=[name for name in folder.own() if name.endswith(_FILES)])
