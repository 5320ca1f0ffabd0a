"""Failure folders: everything needed to understand a failure, and to run it again."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness._cache import write_atomically
from harness.errors import BenchFault, ModelFailure
from harness.program import Program, ScalarSpec, numpy_dtype
from harness.verdict._judge import Results
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Evidence

_MANIFEST = "failure.json"
_KIND = "et-hil failure"
_VERSION = 1
_LONGEST_NAME = 100


def new_folder(parent: Path, name: str) -> Path:
    """A folder that did not exist before, whichever other processes ask for the same name."""
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[-_LONGEST_NAME:].strip(".-") or "failure"
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        folder = parent.absolute() / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def save_trial(folder: Path, trial: Trial, board: str, evidence: Evidence | None) -> None:
    program = trial.program
    program.save(folder / "program")
    inputs = [program.prepare_inputs(sample, trial.method) for sample in trial.samples]
    manifest = {
        "format": _KIND,
        "version": _VERSION,
        "name": trial.name,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "board": board,
        "flow": program.flow,
        "method": trial.method,
        "seed": trial.seed,
        "repeat": trial.repeat,
        "warmup": trial.warmup,
        "profile": trial.profile,
        "tolerance": asdict(trial.tolerance),
        "labels": None if trial.labels is None else trial.labels.tolist(),
        "reference": trial.reference_name,
        "inputs": save_arrays(folder, "input", inputs),
        "expected": save_arrays(folder, "expected", trial.expected),
        "versions": {**program.versions, **(evidence.provenance.versions if evidence else {})},
        "provenance": _provenance(evidence),
    }
    write_atomically(folder / _MANIFEST, (json.dumps(manifest, indent=1) + "\n").encode())


def save_evidence(folder: Path, evidence: Evidence) -> None:
    save_text(folder / "device.log", evidence.device_log)
    (folder / "serial-sent.bin").write_bytes(evidence.sent)
    (folder / "serial-received.bin").write_bytes(evidence.received)
    if evidence.image is not None:
        try:
            # A night's failures mostly share one image, of several megabytes.
            os.link(evidence.image, folder / "image.elf")
        except OSError:
            shutil.copy(evidence.image, folder / "image.elf")


def save_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def save_arrays(
    folder: Path, role: str, samples: Sequence[Sequence[Array | None]]
) -> list[list[str | None]]:
    """Returns their dtypes, since .npy has no name for bfloat16 or float8."""
    for sample, arrays in enumerate(samples):
        for index, array in enumerate(arrays):
            if array is not None:
                path = _array_path(folder, role, sample, index)
                path.parent.mkdir(exist_ok=True)
                builtin = array.dtype.isbuiltin != 2
                np.save(path, array if builtin else array.view(f"V{array.dtype.itemsize}"))
    return [[None if a is None else a.dtype.name for a in arrays] for arrays in samples]


def load_trial(folder: Path) -> Trial:
    manifest = _read_manifest(folder)
    try:
        program = Program.load(folder / "program")
        method = program.method(manifest["method"])
        specs = [method.values[index] for index in method.inputs]
        samples = [
            tuple(
                spec.value if isinstance(spec, ScalarSpec) else array
                for spec, array in zip(specs, arrays, strict=True)
            )
            for arrays in _load_arrays(folder, "input", manifest["inputs"])
        ]
        expected: Results = _load_arrays(folder, "expected", manifest["expected"])
        if not samples or len(samples) != len(expected):
            raise ValueError(f"it lists {len(samples)} samples and {len(expected)} references")
        return Trial(
            program,
            manifest["method"],
            samples,
            expected,
            manifest["reference"],
            expected_is_given=False,
            tolerance=Tolerance(**manifest["tolerance"]),
            labels=None if manifest["labels"] is None else np.array(manifest["labels"]),
            **{key: manifest[key] for key in ("repeat", "warmup", "profile", "name", "seed")},
        )
    except (OSError, EOFError, ValueError, KeyError, TypeError, ModelFailure) as error:
        raise _damaged(folder, error) from error


def _provenance(evidence: Evidence | None) -> dict[str, object]:
    facts = vars(evidence.provenance) if evidence else {}
    return {name: value for name, value in facts.items() if name != "versions"}


def _array_path(folder: Path, role: str, sample: int, index: int) -> Path:
    return folder / f"sample{sample}" / f"{role}{index}.npy"


def _load_arrays(
    folder: Path, role: str, dtypes: Sequence[Sequence[str | None]]
) -> list[list[Any]]:
    def load(sample: int, index: int, dtype: str) -> Array:
        array: Array = np.load(_array_path(folder, role, sample, index))
        return array.view(numpy_dtype(dtype)) if array.dtype.kind == "V" else array

    return [
        [None if dtype is None else load(sample, i, dtype) for i, dtype in enumerate(names)]
        for sample, names in enumerate(dtypes)
    ]


def _read_manifest(folder: Path) -> Mapping[str, Any]:
    path = folder / _MANIFEST
    if not path.is_file():
        raise BenchFault(
            f"{folder} is no failure folder: it has no {_MANIFEST}.",
            hint="Give the folder that the failing test named, under failures/ in the results.",
        )
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _damaged(folder, error) from error
    if not isinstance(manifest, dict) or manifest.get("format") != _KIND:
        raise _damaged(folder, ValueError(f"{_MANIFEST} was not written by et-hil"))
    if manifest.get("version") != _VERSION:
        raise BenchFault(
            f"{path} has version {manifest.get('version')!r}; this release reads {_VERSION}.",
            hint="Upgrade pytest-executorch-hil.",
        )
    return manifest


def _damaged(folder: Path, error: Exception) -> BenchFault:
    cause = f"{_MANIFEST} lacks {error}" if isinstance(error, KeyError) else str(error)
    return BenchFault(
        f"The failure folder {folder} is damaged: {cause}",
        hint="Copy the whole folder again, or rerun the test to get a new one.",
    )
