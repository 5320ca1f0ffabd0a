"""The test vectors of an exported folder, and export.json, which describes them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from harness.errors import ModelFailure
from harness.program import Array, Method, Quantization, TensorSpec, from_bytes
from harness.verdict import Tolerance

_FILE = "export.json"
_VERSION = 1


@dataclass(frozen=True)
class StoredTensor:
    file: str
    spec: TensorSpec
    """With the shape that this one has."""
    content: bytes

    @property
    def symbol(self) -> str:
        return self.file.removesuffix(".bin").replace("/", "_")

    @property
    def array(self) -> Array:
        return from_bytes(self.content, self.spec)


@dataclass(frozen=True)
class Vector:
    inputs: tuple[StoredTensor | None, ...]
    """None for a number that export has fixed."""
    outputs: tuple[StoredTensor, ...]

    @property
    def tensors(self) -> list[StoredTensor]:
        return [each for each in (*self.inputs, *self.outputs) if each]


def make_vector(
    number: int, method: Method, inputs: Sequence[Array | None], outputs: Sequence[Array]
) -> Vector:
    def stored(name: str, index: int, array: Array) -> StoredTensor:
        spec = method.values[index]
        assert isinstance(spec, TensorSpec)
        content = array.transpose(spec.dim_order).tobytes()
        own = replace(spec, shape=array.shape)
        return StoredTensor(f"vectors/{number}/{name}.bin", own, content)

    return Vector(
        tuple(
            None if array is None else stored(f"input{n}", method.inputs[n], array)
            for n, array in enumerate(inputs)
        ),
        tuple(stored(f"output{n}", method.outputs[n], array) for n, array in enumerate(outputs)),
    )


def vector_files(vectors: Sequence[Vector], board: str, tolerance: Tolerance) -> dict[str, bytes]:
    def entry(tensor: StoredTensor | None) -> dict[str, Any] | None:
        keys = ("dtype", "shape", "dim_order", "quantization")
        if tensor is None:
            return None
        return {"file": tensor.file} | {key: asdict(tensor.spec)[key] for key in keys}

    description = {
        "version": _VERSION,
        "board": board,
        "tolerance": {"atol": tolerance.atol, "rtol": tolerance.rtol, "lsb": tolerance.lsb},
        "vectors": [
            {"inputs": list(map(entry, each.inputs)), "outputs": list(map(entry, each.outputs))}
            for each in vectors
        ],
    }
    files = {tensor.file: tensor.content for each in vectors for tensor in each.tensors}
    return files | {_FILE: json.dumps(description, indent=1).encode()}


@dataclass(frozen=True)
class Manifest:
    board: str
    """The type of board that the project is for."""
    tolerance: Tolerance
    vectors: tuple[Vector, ...]


def is_exported(folder: Path | str) -> bool:
    """Whether `export` wrote this folder."""
    return (Path(folder).expanduser() / _FILE).is_file()


def read_manifest(folder: Path) -> Manifest:
    def tensor(entry: dict[str, Any]) -> StoredTensor:
        grid = entry["quantization"] and Quantization(**entry["quantization"])
        layout = tuple(entry["shape"]), tuple(entry["dim_order"])
        spec = TensorSpec(entry["dtype"], *layout, quantization=grid)
        content = (folder / entry["file"]).read_bytes()
        if len(content) != spec.nbytes:
            raise ValueError(f"{entry['file']} has {len(content):,} bytes, not {spec.nbytes:,}")
        return StoredTensor(entry["file"], spec, content)

    try:
        found = json.loads((folder / _FILE).read_bytes())
        if found["version"] != _VERSION:
            raise ValueError(f"it has version {found['version']}, and we read {_VERSION}")
        vectors = tuple(
            Vector(
                tuple(entry and tensor(entry) for entry in each["inputs"]),
                tuple(map(tensor, each["outputs"])),
            )
            for each in found["vectors"]
        )
        return Manifest(found["board"], Tolerance(**found["tolerance"]), vectors)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ModelFailure(
            f"{folder / _FILE} cannot be used: {error}.",
            hint="Name a folder that `et-hil export` wrote, or export the model again.",
        ) from error
