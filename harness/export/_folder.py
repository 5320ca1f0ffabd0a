"""The folder of an exported application, which the user goes on to edit, and its export.json."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from harness._system import LEDGER, JsonFormat, OutFolder
from harness.errors import BenchFault, ModelFailure
from harness.image import OVERWRITE_HINT, StoredTensor, Vector, write_project
from harness.program import (
    DTYPE_CODES,
    Quantization,
    TensorSpec,
    read_program,
    require_no_lfs_pointer,
)
from harness.verdict import Tolerance

MANIFEST = "export.json"
_MAIN = "main.cpp"
_FAILURE = "failure.json"
_OF_THE_MODEL = (MANIFEST, "model.pte", "model.h")
_OF_EVERY_PROJECT = (*_OF_THE_MODEL, "CMakeLists.txt", "hil.cmake")
# The earliest exports have no ledger. This one lists the files that all of them share.
_FIRST_LEDGER = Path(__file__).with_name("first_ledger.json")
# In those exports nothing shows whether these files were edited, so they are set aside.
_RENDERED = (
    *_OF_THE_MODEL,
    *("README.md", "application_config.h", "generated/kernels.cpp", "hil.cmake", "vectors.cpp"),
)
# An export without this file is no library yet, and its code calls helpers that a library lacks.
_LIBRARY = "model.cmake"
_BEFORE_LIBRARIES = (_MAIN, "model_memory.cpp", "support/tensors.cpp")
_UPGRADE_HINT = (
    "That code is from before an export was a library, and would no longer build. Pass "
    "--overwrite, which keeps your main.cpp as main.cpp.orig. Then move your edits into the new "
    "one, where model::init() and model::run() load the program and run it."
)
_FORMAT = JsonFormat()
_BOUNDS = ("atol", "rtol", "lsb")
_VECTOR_FILE = re.compile(r"vectors/\d+/(input|output)\d+\.bin")


def is_exported(folder: Path | str) -> bool:
    """Whether this is plainly a project that `export` wrote, which alone may be built."""
    place = Path(folder).expanduser()
    is_project = all((place / name).is_file() for name in _OF_EVERY_PROJECT)
    return is_project and not os.path.lexists(place / _FAILURE)


class ExportFolder(OutFolder):
    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool) -> None:
        super().__init__(path, set_aside=overwrite)
        self._lacks_ledger = is_exported(self.path) and not (self.path / LEDGER).exists()
        self._is_export = _MAIN in self._ledger()
        self._is_library = (self.path / _LIBRARY).exists()
        self.library = _stated(self.path, "library")
        """The name of the library that was exported here before, or ""."""

    def require_room(self) -> None:
        """Raises early, before any compiling, if the export could not be written here."""
        if os.path.lexists(self.path / _FAILURE) or self.path.is_file():
            raise BenchFault(
                f"{self.path} is a {'file' if self.path.is_file() else 'failure folder'}.",
                hint="Give another --out.",
            )
        if not self._is_export:
            self.require_free([_MAIN, "README.md", *_OF_EVERY_PROJECT], OVERWRITE_HINT)
            return
        if not self._is_library:
            self.require_free(_BEFORE_LIBRARIES, _UPGRADE_HINT)
        if not self._lacks_ledger:
            self.require_free(_OF_THE_MODEL, OVERWRITE_HINT)

    def update(self, files: Mapping[str, bytes], board: str) -> list[str]:
        """Writes the project, and returns notes on what became of the user's files."""
        kept = self._kept(files, board)
        written = {name: content for name, content in files.items() if name not in kept}
        moved = self._set_unproven_aside(written) if self._lacks_ledger else []
        moved += write_project(self, written)
        notes = []
        if kept:
            notes.append(f"Kept your {', '.join(kept)}. The budgets do not count your edits.")
        if moved:
            names = ", ".join(str(each.relative_to(self.path)) for each in moved)
            notes.append(f"What was in the way is now {names}.")
        return notes

    def _kept(self, files: Mapping[str, bytes], board: str) -> list[str]:
        """Returns the user's edited files that stay: main.cpp, and code that this export would
        write exactly as the last one did.
        """
        if not self._is_export:
            return []
        ledger = self._ledger() if _stated(self.path, "board") == board else {}

        def has_no_news(name: str) -> bool:
            is_code = name not in _OF_THE_MODEL and not name.startswith("vectors")
            return is_code and _checksum(files[name]) in ledger.get(name, ())

        return [
            name
            for name in self._edited(files)
            if has_no_news(name) or (name == _MAIN and self._is_library)
        ]

    def _edited(self, files: Mapping[str, bytes]) -> list[str]:
        return [
            name for name in self.users(files) if self._checksum(name) != _checksum(files[name])
        ]

    def _set_unproven_aside(self, files: Mapping[str, bytes]) -> list[Path]:
        edited = self._edited(files)
        unproven = [name for name in edited if name in _RENDERED]
        others = (x for x in edited if x not in unproven and not x.startswith("vectors/"))
        self.require_free(others, OVERWRITE_HINT)
        moved = []
        for path in filter(Path.exists, (self.path / name for name in (*unproven, "vectors"))):
            names = (path.with_name(f"{path.name}.orig{number or ''}") for number in count())
            try:
                moved.append(path.rename(next(x for x in names if not os.path.lexists(x))))
            except OSError as error:
                raise BenchFault(
                    f"{path} cannot be renamed: {error.strerror}.",
                    hint="Choose a folder that you can write to.",
                ) from error
        return moved

    def _ledger(self) -> dict[str, list[str]]:
        if not self._lacks_ledger:
            return super()._ledger()
        first = json.loads(_FIRST_LEDGER.read_bytes())
        present = (name for name in first if name == _MAIN or (self.path / name).exists())
        return {name: first[name].split() for name in present}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Manifest:
    board: str
    """The type of board that the project is for."""
    tolerance: Tolerance
    vectors: Sequence[Vector]
    output_names: Sequence[str]
    library: str = ""

    def to_json(self) -> bytes:
        def entry(tensor: StoredTensor | None) -> dict[str, Any] | None:
            keys = ("dtype", "shape", "dim_order", "quantization")
            if tensor is None:
                return None
            return {"file": tensor.file} | {key: asdict(tensor.spec)[key] for key in keys}

        description = {
            "board": self.board,
            "library": self.library,
            "tolerance": {name: getattr(self.tolerance, name) for name in _BOUNDS},
            "output_names": self.output_names,
            "vectors": [
                {"inputs": list(map(entry, each.inputs)), "outputs": list(map(entry, each.outputs))}
                for each in self.vectors
            ],
        }
        return json.dumps(_FORMAT.stamped(description), indent=1).encode()


def _stated(folder: Path, key: str) -> str:
    """Returns what export.json has under `key`, or "". It works even if the vectors are damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads((folder / MANIFEST).read_bytes())[key])
    return ""


def read_manifest(folder: Path) -> Manifest:
    try:
        found = _FORMAT.read((folder / MANIFEST).read_bytes())
        vectors = [
            Vector(
                tuple(None if x is None else _tensor(folder, x) for x in each["inputs"]),
                tuple(_tensor(folder, x) for x in each["outputs"]),
            )
            for each in found["vectors"]
        ]
        dtypes = {tuple(each.spec.dtype for each in vector.outputs) for vector in vectors}
        if len(dtypes) != 1 or not vectors[0].outputs:
            raise ValueError("it needs one vector or more, all with the same outputs")
        count = len(vectors[0].outputs)
        names = list(map(str, found.get("output_names") or _names_in_program(folder, count)))
        if len(set(names)) != count or len(names) != count:
            raise ValueError(f"output_names does not name {count} outputs")
        tolerance = Tolerance(**{name: found["tolerance"][name] for name in _BOUNDS})
        return Manifest(str(found["board"]), tolerance, vectors, names)
    except (OSError, ValueError, LookupError, TypeError, RecursionError, ModelFailure) as error:
        reason = (
            f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "message", error)
        )
        raise ModelFailure(
            f"{folder / MANIFEST} cannot be used: {str(reason).rstrip('.')}.",
            hint="Name a folder that `et-hil export` wrote, or export the model again.",
        ) from error


def _tensor(folder: Path, entry: dict[str, Any]) -> StoredTensor:
    file, dtype, shape, order = (entry[key] for key in ("file", "dtype", "shape", "dim_order"))
    if not _VECTOR_FILE.fullmatch(file):
        raise ValueError(f"{file!r} is not the file of a vector")
    if dtype not in DTYPE_CODES:
        raise ValueError(f"{file} has the unknown dtype {dtype!r}")
    are_whole = all(type(each) is int and each >= 0 for each in (*shape, *order))
    if not are_whole or sorted(order) != list(range(len(shape))):
        raise ValueError(f"{file} has the shape {shape} in the dim order {order}")
    quantization = None if entry["quantization"] is None else Quantization(**entry["quantization"])
    if quantization and not all(map(math.isfinite, asdict(quantization).values())):
        raise ValueError(f"{file} has the quantization {entry['quantization']}")
    spec = TensorSpec(dtype, tuple(shape), tuple(order), quantization=quantization)
    content = (folder / file).read_bytes()
    require_no_lfs_pointer(content, file)
    if len(content) != spec.nbytes:
        raise ValueError(f"{file} has {len(content):,} bytes, not {spec.nbytes:,}")
    return StoredTensor(file, spec, content)


def _names_in_program(folder: Path, count: int) -> Sequence[str]:
    """Returns the output names for an export.json that does not list them."""
    with suppress(ModelFailure):
        if len(names := read_program(folder / "model.pte").output_names()) == count:
            return names
    return [f"output{number}" for number in range(count)]
