"""The files of a firmware project."""

from __future__ import annotations

import hashlib
import string
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from harness.errors import BenchFault
from harness.flows import cpu_kernel_backends
from harness.image._install import ARCHIVES, links_statically
from harness.image._kernels import declarations, own_kernels
from harness.image._own_sources import OwnSource
from harness.lab import Bench, language_of

FIRMWARE = Path(__file__).parent.parent / "_firmware"
_MARKER = "hil.cmake"

# Enough for most quantized and convolutional networks, so that few models need a second flash.
BASE_KERNELS = frozenset(
    [
        *(
            f"aten::{name}"
            for name in (
                *("_softmax.out", "add.out", "addmm.out", "avg_pool2d.out", "cat.out"),
                *("clone.out", "constant_pad_nd.out", "convolution.out", "hardtanh.out"),
                *("max_pool2d_with_indices.out", "mean.out", "mm.out", "mul.out"),
                *("_native_batch_norm_legit_no_training.out", "permute_copy.out", "relu.out"),
                *("sigmoid.out", "sub.out", "tanh.out", "view_copy.out"),
            )
        ),
        "dim_order_ops::_clone_dim_order.out",
        "dim_order_ops::_to_dim_order_copy.out",
    ]
)


def base_kernels(available: Iterable[str]) -> frozenset[str]:
    """Returns those of the available kernels that the shared image starts with."""
    return frozenset(filter(_is_base_kernel, available))


def _is_base_kernel(operator: str) -> bool:
    for _, kernels in cpu_kernel_backends():
        if kernels.has(operator):
            return not any(part in operator for part in kernels.unused)
    conversions = ("quantized_decomposed::quantize", "quantized_decomposed::dequantize")
    return operator in BASE_KERNELS or operator.startswith(conversions)


def source_files(bench: Bench) -> dict[str, bytes]:
    """Returns every file that is copied or rendered into the project, by its path there."""
    files = read_tree(FIRMWARE / "runner", "runner/") | read_tree(bench.type.folder, "")
    if bench.type.cpu != "host":
        files |= read_tree(FIRMWARE / "cortex_m", "cortex_m/")
    templates = read_tree(FIRMWARE / "templates", "generated/")
    files[f"{_MARKER}.j2"] = templates.pop(f"generated/{_MARKER}.j2")
    files |= templates | {f"extra/{file.name}": file.read_bytes() for file in bench.extra_sources}
    unused = "runner/no_runtime.cpp" if bench.runtime else ("runner/executor/", "generated/kernels")
    return {
        name: content
        for name, content in files.items()
        if not name.startswith(unused) and name != "board.toml"
    }


def project_files(
    bench: Bench,
    kernels: Iterable[str],
    embedded: bytes,
    own: Iterable[OwnSource],
) -> dict[str, bytes]:
    """Returns the runner's project. `own` is what a build showed of the lab's sources."""
    variables = {"embedded_hash": hashlib.sha256(embedded).hexdigest() if embedded else ""}
    files = rendered(bench, source_files(bench), kernels, own, variables)
    return files | ({"generated/program.pte": embedded} if embedded else {})


def rendered(
    bench: Bench,
    sources: Mapping[str, bytes],
    kernels: Iterable[str],
    own: Iterable[OwnSource],
    variables: Mapping[str, Any],
) -> dict[str, bytes]:
    """Returns `sources` with the templates filled in.

    The templates list only the harness's sources, since the board's CMakeLists.txt lists the
    board's.
    """
    ours = (name for name in sources if not (bench.type.folder / name).exists())
    names = sorted(name.removesuffix(".j2") for name in ours)
    static = links_statically(bench)
    context = {
        "board": bench.type,
        "pools": bench.pools,
        "options": bench.options,
        "runtime": bench.runtime,
        "cortex_m": bench.type.cpu != "host",
        "archives": tuple(ARCHIVES),
        "static": static,
        "own_code": _own_code(bench, own),
        "sources": [name for name in names if language_of(name)],
        "kernels": declarations(kernels if static else own_kernels(bench)),
        "includes": ("runner",),
        "delegates": True,
        "embedded_hash": "",
        "library": "",
        **variables,
    }
    files = {}
    for name, content in sources.items():
        is_template = name.endswith(".j2")
        files[name.removesuffix(".j2")] = (
            _render(name, content, context) if is_template else content
        )
    return files


def own_code_files(bench: Bench) -> dict[str, Path]:
    """Returns the lab's sources that are compiled, by their path in the project."""
    return {f"extra/{file.name}": file for file in bench.extra_sources if language_of(file.name)}


def _own_code(bench: Bench, own: Iterable[OwnSource]) -> dict[str, Any]:
    """Returns the template variables for the code that the lab file adds.

    Each source is copied into the project, and still finds the headers beside the original.
    """
    library_options = {source.name: source.library_options for source in own}

    def options(file: Path) -> list[str]:
        language = language_of(file.name)
        words = ["-w", f"-x{language}", f"-iquote{file.parent}"]
        if language == "c":
            words.append("-std=gnu11")
        elif language != "c++":
            words.append(f"-I{file.parent}")  # For the assembler's .include.
        if like_library := library_options.get(file.name):
            # The MCUXpresso SDK turns built-in functions off, so that every memcpy is a call.
            words += ["-fbuiltin", *like_library]
        return [*words, *bench.compile_options]

    return {
        "flags": {place: options(file) for place, file in own_code_files(bench).items()},
        "include_dirs": bench.include_dirs,
        "definitions": bench.definitions,
        "libraries": bench.libraries,
    }


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes only the files that differ, so that a build redoes only what changed."""
    for name, content in files.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def read_tree(folder: Path, prefix: str) -> dict[str, bytes]:
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {
        prefix + name.as_posix(): (folder / name).read_bytes()
        for name in names
        if not any(part.startswith(".") and part != ".vscode" for part in name.parts)
    }


def _c_string(text: str) -> str:
    plain = (string.ascii_letters + string.digits + " _-+.,:()[]").encode()
    escaped = (chr(b) if b in plain else f"\\{b:03o}" for b in text.encode(errors="replace"))
    return f'"{"".join(escaped)}"'


def _c_list(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _render(name: str, template: bytes, context: Mapping[str, Any]) -> bytes:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"c_string": _c_string, "c_list": _c_list}
    try:
        return environment.from_string(template.decode("utf-8-sig")).render(context).encode()
    except (jinja2.TemplateError, UnicodeError) as error:
        raise BenchFault(
            f"The template {name} cannot be rendered: {error}.",
            hint="docs/own-board.md lists the variables that templates get.",
        ) from error
