"""Failure folders: everything needed to understand a failure, and to run it again."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from harness._options import given
from harness._system import write_atomically
from harness.errors import BenchFault, Cause, HarnessError, ModelFailure
from harness.program import Program, Request, ScalarSpec, has_kept_model, keep_model, numpy_dtype
from harness.verdict._compare import Results
from harness.verdict._tolerance import Tolerance
from harness.verdict._trial import Trial

if TYPE_CHECKING:
    from harness.program import Array
    from harness.run import Board, Evidence

_MANIFEST = "failure.json"
_KIND = "et-hil failure"
# Version 1 never has the samples in archives, and versions 1 and 2 have no model or cause.
# A folder of any version may lack the board's options, which its provenance then tells in part.
_VERSION = 3
_MOST_PLAIN_SAMPLES = 16
_LONGEST_NAME = 100
# Some folders of version 1 have this for a reference, and it is what was wrong.
_OWN_OUTPUTS = "the outputs of the run that failed"


@dataclass(frozen=True)
class BoardOptions:
    sanitize: bool = False
    embed: bool = False
    weights: str = "sram"
    cached_pools: bool = False

    @staticmethod
    def of(board: Board) -> BoardOptions:
        return BoardOptions(board.sanitize, board.embed, board.weights, board.cached_pools)

    @staticmethod
    def placed(placement: str) -> BoardOptions:
        """The board's options that give the placement of a run's `Provenance`."""
        weights = "flash" if placement.startswith("weights in flash, pools") else "sram"
        return BoardOptions(weights=weights, cached_pools=placement.endswith(", pools cached"))

    @contextmanager
    def added_to(self, board: Board) -> Iterator[tuple[str, ...]]:
        """Meanwhile the board has these too. Gives those for which it lacks the hardware."""
        own, kind = BoardOptions.of(board), board.benches[0].type
        weights, cached_pools, lacking = own.weights, own.cached_pools, []
        if self.weights == "flash" and kind.flash:
            weights = "flash"
        elif self.weights == "flash":
            lacking.append("weights in flash")
        if self.cached_pools and kind.data_cache:
            cached_pools = True
        elif self.cached_pools:
            lacking.append("cached pools")
        board.sanitize, board.embed = own.sanitize or self.sanitize, own.embed or self.embed
        try:
            with board.placing(weights=weights, cached_pools=cached_pools):
                yield tuple(lacking)
        finally:
            board.sanitize, board.embed = own.sanitize, own.embed


@dataclass(frozen=True)
class KeptFailure:
    """What a folder says of its failure, apart from the program and the arrays."""

    cause: Cause | None
    """None if its test judged by itself."""
    options: BoardOptions
    timing: Mapping[str, Any]
    """`repeat`, `warmup` and `profile`, where the program did not simply run once."""


def new_folder(parent: Path, name: str) -> Path:
    """A folder that did not exist before, whichever other processes ask for the same name."""
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[-_LONGEST_NAME:].strip(".-") or "failure"
    (parent := parent.expanduser()).mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        folder = parent.absolute() / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


@dataclass(frozen=True)
class FailedRun:
    """What a folder holds of a check that failed."""

    board: Board
    trial: Trial
    evidence: Evidence | None
    """None if the board was not used."""
    cause: Cause | None
    """None if its test judged by itself."""
    outputs: Results = ()
    host_outputs: Results | None = None
    wrong_samples: Sequence[int] = ()


def save_failure(folder: Path, failure: HarnessError) -> None:
    """Writes the failure's message into the folder, with the files for a bug report."""
    if failure.files:
        (report := folder / "partition").mkdir()
        for name, content in failure.files.items():
            (report / name).write_bytes(content)
    _save_text(folder / "explanation.txt", f"{failure}\n")
    if failure.files:
        failure.add("next", f"For a bug report, {report} has {', '.join(failure.files)}.")


def save_request(folder: Path, request: Request, cause: Cause) -> None:
    """The model of a request that did not compile."""
    method = request.method if isinstance(request.method, str) else "forward"
    samples: Iterable[tuple[Any, ...]] = [request.source.examples[method]]
    if isinstance(request.method, str | None):
        samples = islice(request.samples, _MOST_PLAIN_SAMPLES)
    keep_model(folder, request.source, samples, method=method, cause=cause)


def save_run(folder: Path, run: FailedRun) -> None:
    """All that a replay needs."""
    trial, program, evidence = run.trial, run.trial.program, run.evidence
    program.save(folder / "program")
    calls = zip(trial.samples, trial.methods, strict=True)
    inputs = [program.prepare_inputs(sample, method.name) for sample, method in calls]
    try:
        expected, reference = trial.expected, trial.expected_name
    except ModelFailure:  # A crash can be repeated without a reference.
        expected, reference = [], "nothing"
    _save_arrays(folder, run, "output", run.outputs)
    manifest = {
        "format": _KIND,
        "version": _VERSION,
        "name": trial.name,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "board": run.board.name,
        "options": asdict(BoardOptions.of(run.board)),
        "model": program.name,
        "flow": program.flow,
        "cause": run.cause and run.cause.known(),
        "method": trial.method,
        "seed": trial.seed,
        "repeat": trial.repeat,
        "warmup": trial.warmup,
        "profile": trial.profile,
        "tolerance": asdict(trial.tolerance),
        "allows_drift": trial.allows_drift,
        "labels": None if trial.labels is None else trial.labels.tolist(),
        "reference": reference,
        "inputs": _save_arrays(folder, run, "input", inputs),
        "expected": _save_arrays(folder, run, "expected", expected),
        "versions": {**program.versions, **(evidence.provenance.versions if evidence else {})},
        "provenance": _provenance(evidence),
    }
    write_atomically(folder / _MANIFEST, f"{json.dumps(manifest, indent=1)}\n".encode())


def save_evidence(folder: Path, run: FailedRun) -> None:
    """What else helps to understand it: the board's log and image, and the model."""
    _save_arrays(folder, run, "host", run.host_outputs or ())
    if evidence := run.evidence:
        _save_text(folder / "device.log", evidence.device_log)
        (folder / "serial-sent.bin").write_bytes(evidence.sent)
        (folder / "serial-received.bin").write_bytes(evidence.received)
    if evidence and evidence.image:
        try:
            # A night's failures mostly share one image, of several megabytes.
            os.link(evidence.image, folder / "image.elf")
        except OSError:
            shutil.copy(evidence.image, folder / "image.elf")
    if not run.trial.expected_is_given:
        with suppress(Exception):  # Only `--shrink` needs it, and says so if it is missing.
            _save_model(folder, run)


def _save_model(folder: Path, run: FailedRun) -> None:
    trial = run.trial
    first_wrong = min(next(iter(run.wrong_samples), 0), len(trial.samples) - 1)
    method = trial.methods[first_wrong].name
    calls = zip(trial.samples, trial.methods, strict=True)
    samples = [sample for sample, each in calls if each.name == method]
    bounds = given(trial.tolerance, Tolerance)
    bounds.pop("min_accuracy", None)  # Any part of a model would miss it.
    keep_model(folder, trial.program, samples, method=method, bounds=bounds)


def _save_text(file: Path, text: str) -> None:
    file.write_text(text, encoding="utf-8", errors="backslashreplace")


def _save_arrays(
    folder: Path, run: FailedRun, role: str, samples: Sequence[Sequence[Array | None]]
) -> list[list[str | None]]:
    """Returns their dtypes, since .npy has no name for bfloat16 or float8."""
    is_packed = len(run.trial.samples) > _MOST_PLAIN_SAMPLES
    wrong = list(dict.fromkeys(run.wrong_samples))[:_MOST_PLAIN_SAMPLES]
    stored: dict[str, Any] = {}
    for sample, arrays in enumerate(samples):
        for index, array in enumerate(arrays):
            if array is None:
                continue
            name = _array_name(role, sample, index)
            builtin = array.dtype.isbuiltin != 2
            stored[name] = array if builtin else array.view(f"V{array.dtype.itemsize}")
            if sample in wrong or not is_packed:
                (folder / name).parent.mkdir(exist_ok=True)
                np.save(folder / f"{name}.npy", stored[name])
    if is_packed and stored:
        np.savez(folder / f"{role}.npz", **stored)
    return [[None if a is None else a.dtype.name for a in arrays] for arrays in samples]


def has_program(folder: Path) -> bool:
    """Whether a run failed here. The folder of a compiler's error has only a model."""
    return os.path.lexists(folder / _MANIFEST)


def load_failure(folder: Path) -> KeptFailure:
    manifest = _read_manifest(folder)
    try:
        cause = Cause(**manifest["cause"]) if manifest.get("cause") else None
        if "options" in manifest:
            options = BoardOptions(**manifest["options"])
        else:
            options = BoardOptions.placed(manifest["provenance"].get("placement", ""))
        if cause and cause.kind == "bad memory access":
            options = replace(options, sanitize=True)
        timing = {key: manifest[key] for key in ("repeat", "warmup", "profile")}
    except (KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder, error) from error
    runs_once = timing["repeat"] == 1 and not (timing["warmup"] or timing["profile"])
    return KeptFailure(cause, options, {} if runs_once else timing)


def load_outputs(folder: Path, trial: Trial) -> Results:
    """What the board gave in the run that failed. Empty if that did not end."""
    dtypes = [[getattr(m.values[i], "dtype", "") for i in m.outputs] for m in trial.methods]
    try:
        return _load_arrays(folder, "output", dtypes)
    except FileNotFoundError:
        return []
    except (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile) as error:
        raise _damaged(folder, error) from error


def load_trial(folder: Path) -> Trial:
    manifest = _read_manifest(folder)
    try:
        program = Program.load(folder / "program")
        inputs = _load_arrays(folder, "input", manifest["inputs"])
        methods = map(program.method, program.method_names(manifest["method"], len(inputs)))
        samples = [
            tuple(
                spec.value if isinstance(spec := method.values[index], ScalarSpec) else array
                for index, array in zip(method.inputs, arrays, strict=True)
            )
            for method, arrays in zip(methods, inputs, strict=True)
        ]
        tolerance = dict(manifest["tolerance"])
        if manifest.get("default_lsb"):
            tolerance.pop("lsb", None)
        expected: Results = _load_arrays(folder, "expected", manifest["expected"])
        if not samples or len(expected) not in (0, len(samples)):
            raise ValueError(f"it lists {len(samples)} samples and {len(expected)} references")
        if manifest["reference"] == _OWN_OUTPUTS:
            expected = []
        return Trial(
            program,
            manifest["method"],
            samples,
            given=expected,
            reference_name=manifest["reference"],
            tolerance=Tolerance(**tolerance),
            allows_drift=bool(manifest.get("allows_drift")),
            labels=None if manifest["labels"] is None else np.array(manifest["labels"]),
            **{key: manifest[key] for key in ("repeat", "warmup", "profile", "name", "seed")},
        )
    except (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile, ModelFailure) as error:
        raise _damaged(folder, error) from error


def _provenance(evidence: Evidence | None) -> dict[str, object]:
    facts = vars(evidence.provenance) if evidence else {}
    return {name: value for name, value in facts.items() if name != "versions"}


def _array_name(role: str, sample: int, index: int) -> str:
    return f"sample{sample}/{role}{index}"


def _load_arrays(
    folder: Path, role: str, dtypes: Sequence[Sequence[str | None]]
) -> list[list[Any]]:
    archive = folder / f"{role}.npz"

    def load(name: str, dtype: str) -> Array:
        array: Array = packed[name] if packed else np.load(folder / f"{name}.npy")
        return array.view(numpy_dtype(dtype)) if array.dtype.kind == "V" else array

    with np.load(archive) if archive.is_file() else nullcontext() as packed:
        return [
            [
                None if d is None else load(_array_name(role, sample, i), d)
                for i, d in enumerate(own)
            ]
            for sample, own in enumerate(dtypes)
        ]


def _read_manifest(folder: Path) -> Mapping[str, Any]:
    path = folder / _MANIFEST
    if has_kept_model(folder) and not (path.is_file() or (folder / "program").is_dir()):
        raise BenchFault(
            f"{folder} has a model and no program to run, since its compiler failed.",
            hint="Give --shrink, which compiles it again.",
        )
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
    if manifest.get("version") not in range(1, _VERSION + 1):
        raise BenchFault(
            f"{path} has version {manifest.get('version')!r}; this release reads 1 to {_VERSION}.",
            hint="Upgrade pytest-executorch-hil.",
        )
    return manifest


def _damaged(folder: Path, error: Exception) -> BenchFault:
    cause = f"{_MANIFEST} lacks {error}" if isinstance(error, KeyError) else str(error)
    return BenchFault(
        f"The failure folder {folder} is damaged: {cause}",
        hint="Copy the whole folder again, or rerun the test to get a new one.",
    )
