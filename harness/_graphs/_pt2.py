"""Reads what PyTorch saved, and runs no code from it.

`torch.export.load` trusts its file: it unpickles weights, constants and sample inputs, and loads
compiled libraries. It is therefore given a new archive, with only the checked graph and the raw
tensors in it.
"""

from __future__ import annotations

import io
import json
import re
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile

from harness._graphs._compiling import quiet
from harness._graphs._pt2_graph import NotPlainData, plain, require_text

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_GRAPH = "models/model.json"
_EXAMPLE = "data/sample_inputs/model.pt"
_VERSIONS = ("archive_format", "archive_version", "byteorder", ".data/version")
# The index of each folder of tensors, and the names of those that are stored as raw bytes.
_TENSORS = {
    "data/weights/model_weights_config.json": r"weight_\d+",
    "data/constants/model_constants_config.json": r"tensor_\d+",
}


def load_pt2(path: Path, *, with_example: bool = True) -> ExportedProgram:
    """Raises `NotPlainData` for a file that holds more than a graph of operators and tensors."""
    from torch.export.pt2_archive import _package

    # A model that was saved quantized has these operators.
    import_module("torch.ao.quantization.fx._decomposed")
    with ZipFile(path) as archive:
        names = {name.partition("/")[2]: name for name in archive.namelist()}
        if not {_GRAPH, *_TENSORS} <= names.keys():
            raise ValueError("it has no graph and weights where this PyTorch puts them")
        parts = {name: archive.read(names[name]) for name in _VERSIONS}
        parts[_GRAPH] = json.dumps(plain(json.loads(archive.read(names[_GRAPH])))).encode()
        for index, pattern in _TENSORS.items():
            tensors = _raw_tensors(json.loads(archive.read(names[index]))["config"], pattern)
            parts[index] = json.dumps({"config": tensors}).encode()
            for tensor in tensors.values():
                name = f"{index.rpartition('/')[0]}/{tensor['path_name']}"
                parts[name] = archive.read(names[name])
        example = archive.read(names[_EXAMPLE]) if with_example else b""
    with quiet():
        exported = _package.load_pt2(_zipped({**parts, _EXAMPLE: b""})).exported_programs["model"]
        if example:
            exported._example_inputs = load_tensors(example)
    return exported


def load_tensors(content: bytes) -> Any:
    """What `torch.save` wrote, if that is only tensors, numbers, text and containers of them."""
    import pickle

    import torch
    from torch.utils import _pytree

    registered = _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.values()
    named_tuples: list[Any] = [kind for kind in registered if _pytree.is_namedtuple_class(kind)]
    try:
        with torch.serialization.safe_globals(named_tuples):
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise NotPlainData("its sample inputs are pickled objects other than tensors") from error


def save_flat(exported: ExportedProgram, path: Path) -> None:
    """Changes it to take and return plain tuples, and saves it. Reading it needs no user's type."""
    import torch
    from torch.utils import _pytree

    signature = exported.module_call_graph[0].signature
    assert signature
    signature.in_spec = _pytree.tree_structure(((0,) * signature.in_spec.num_leaves, {}))
    signature.out_spec = _pytree.tree_structure((0,) * signature.out_spec.num_leaves)
    signature.forward_arg_names, exported._example_inputs = None, None
    # PyTorch's own writer ends the process if the disk is full.
    torch.export.save(exported, content := io.BytesIO())
    path.write_bytes(content.getvalue())


def saved_tensors(value: Any) -> bytes:
    import torch

    torch.save(value, content := io.BytesIO())
    return content.getvalue()


def _raw_tensors(tensors: dict[str, Any], pattern: str) -> dict[str, Any]:
    for name, tensor in tensors.items():
        require_text(name)
        if tensor["use_pickle"] or not re.fullmatch(pattern, tensor["path_name"]):
            raise NotPlainData(f"{name} is a pickled object, and no plain tensor")
    return {name: plain(tensor) for name, tensor in tensors.items()}


def _zipped(parts: dict[str, bytes]) -> io.BytesIO:
    with ZipFile(content := io.BytesIO(), "w") as archive:
        for name, part in parts.items():
            archive.writestr(f"model/{name}", part)
    content.seek(0)
    return content
