"""export.json, which describes the test vectors of an exported folder."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness.errors import ModelFailure
from harness.image import StoredTensor, Vector
from harness.program import (
    DTYPE_CODES,
    Quantization,
    TensorSpec,
    read_program,
    require_no_lfs_pointer,
)
from harness.verdict import Tolerance

MANIFEST = "export.json"
_VERSION = 1
_BOUNDS = ("atol", "rtol", "lsb")
_VECTOR_FILE = re.compile(r"vectors/\d+/(input|output)\d+\.bin")


@dataclass(frozen=True)
class Manifest:
    board: str
    """The type of board that the project is for."""
    tolerance: Tolerance
    vectors: Sequence[Vector]
    output_names: Sequence[str]

    def to_json(self) -> bytes:
        def entry(tensor: StoredTensor | None) -> dict[str, Any] | None:
            keys = ("dtype", "shape", "dim_order", "quantization")
            if tensor is None:
                return None
            return {"file": tensor.file} | {key: asdict(tensor.spec)[key] for key in keys}

        description = {
            "version": _VERSION,
            "board": self.board,
            "tolerance": {name: getattr(self.tolerance, name) for name in _BOUNDS},
            "output_names": self.output_names,
            "vectors": [
                {"inputs": list(map(entry, each.inputs)), "outputs": list(map(entry, each.outputs))}
                for each in self.vectors
            ],
        }
        return json.dumps(description, indent=1).encode()


def exported_for(folder: Path) -> str:
    """Returns the board that export.json names, or "". It works even if the vectors are damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads((folder / MANIFEST).read_bytes())["board"])
    return ""


def read_manifest(folder: Path) -> Manifest:
    try:
        found = json.loads((folder / MANIFEST).read_bytes())
        if found["version"] != _VERSION:
            raise ValueError(f"it has version {found['version']}, and we read {_VERSION}")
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
