"""Runs ExecuTorch's NXP tests on a board, by replacing their calls to NXP's NSYS simulator."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import pytest

from harness.bench import etdump_of
from harness.errors import ModelFailure
from harness.program import Array, Method, TensorSpec, from_bytes, numpy_dtype, read_program
from harness.upstream._runner import Runner

_TESTS = "executorch.backends.nxp.tests"
_DRAWING = "executorch.devtools.visualization.visualization_utils"
# The tests want these files to exist, and put their paths on the command line that is caught here.
_SIMULATOR_FILES = ("NEUTRON_TEST_PATH", "NSYS_PATH", "NSYS_CONFIG_PATH", "NSYS_FIRMWARE_PATH")
_PLACEHOLDER = Path(__file__)
_REFERENCE_SUFFIX = "_non_delegated"


class _Settings(ModuleType):
    """Replaces the tests' config.py, which cannot be imported without the simulator."""

    def __init__(self) -> None:
        super().__init__(f"{_TESTS}.config")
        vars(self).update(dict.fromkeys(_SIMULATOR_FILES, _PLACEHOLDER))

    @property
    def PROJECT_DIR(self) -> str:
        # The tests' conftest.py sets it, which may be after this module is made.
        return os.environ.get("PROJECT_DIR", str(Path.cwd()))


def configure(patches: pytest.MonkeyPatch) -> None:
    patches.setitem(sys.modules, f"{_TESTS}.config", _Settings())
    installed = importlib.util.find_spec
    if not installed("model_explorer"):
        # The tests draw every graph with it, and no verdict depends on a drawing.
        drawing = ModuleType(_DRAWING)
        vars(drawing)["visualize_with_clusters"] = lambda *_, **__: None
        patches.setitem(sys.modules, _DRAWING, drawing)
    if installed("ai_edge_litert") and not (installed("tensorflow") or installed("tflite_runtime")):
        # Some tests run TFLite on the host, and know LiteRT only by its earlier names.
        litert = importlib.import_module("ai_edge_litert.interpreter")
        package, interpreter = (
            ModuleType("tflite_runtime"),
            ModuleType("tflite_runtime.interpreter"),
        )
        vars(interpreter).update(Interpreter=litert.Interpreter, experimental=litert)
        for module in (package, interpreter):
            patches.setitem(sys.modules, module.__name__, module)


def redirect(patches: pytest.MonkeyPatch, runner: Runner) -> None:
    for name in ("nsys_testing", "tester.tester"):
        if module := sys.modules.get(f"{_TESTS}.{name}"):
            patches.setattr(module, "execute_cmd", partial(_execute, runner, module.execute_cmd))
    if module := sys.modules.get(f"{_TESTS}.model_output_comparator"):
        base = module.BaseOutputComparator
        patches.setattr(base, "compare_results", _comparing_every_sample(base.compare_results))


def _execute(runner: Runner, original: Callable[..., Any], cmd: str, cwd: str = ".") -> Any:
    """Does what nxp_executor_runner does: raw tensors in from files, and out to files."""
    __tracebackhide__ = True
    if not cmd.startswith(f"{_PLACEHOLDER} "):
        return original(cmd, cwd)
    # The tests do not quote their paths, which may hold spaces and quotation marks.
    options = dict(re.findall(r" --(\w+) (.*?)(?=\s+--\w+ |$)", cmd))
    model, output = Path(cwd, options["model"]), Path(cwd, options["output"])
    program = read_program(model, runner.model_name)
    method = program.method()
    files = _sample_files(options, Path(cwd))
    samples = [_read_sample(method, each) for each in files.values()]
    if model.stem.endswith(_REFERENCE_SUFFIX):
        runs = runner.on_host(program, samples)
    else:
        # The tests leave an ETRecord there when they want a profile.
        profile = (output / "etrecord.bin").exists()
        runs = runner.on_board(program, samples, profile=profile)
        if profile:
            (output / "trace.etdump").write_bytes(etdump_of(runs[-1]))
    for name, run in zip(files, runs, strict=True):
        (output / name).mkdir(parents=True, exist_ok=True)
        for number, (index, array) in enumerate(zip(method.outputs, run.outputs, strict=True)):
            spec = method.values[index]
            stored = array.transpose(spec.dim_order) if isinstance(spec, TensorSpec) else array
            stored.tofile(output / name / f"{number:04}.bin")
    return "".join(run.log for run in runs), "", 0


def _sample_files(options: dict[str, str], cwd: Path) -> dict[str, list[Path]]:
    """Returns each sample's input files, by the name of the folder that its outputs go to."""
    if "dataset" in options:
        return {file.name: [file] for file in sorted((cwd / options["dataset"]).iterdir())}
    paths = [cwd / each for each in options["inputs"].split(",")]
    if all(path.is_dir() for path in paths):
        return {path.name: sorted(path.iterdir()) for path in paths}
    return {".": paths}


def _read_sample(method: Method, files: list[Path]) -> tuple[Array, ...]:
    specs = [method.values[index] for index in method.inputs]
    tensors = [spec for spec in specs if isinstance(spec, TensorSpec)]
    if not len(files) == len(tensors) == len(specs):
        raise ModelFailure(
            f"The test gives {len(files)} input files to a program of {len(specs)} inputs, "
            f"of which {len(tensors)} are tensors."
        )
    return tuple(map(_read_tensor, files, tensors))


def _read_tensor(file: Path, spec: TensorSpec) -> Array:
    size = file.stat().st_size
    # NXP's runner takes a byte for each element of a float input too, as images come.
    as_bytes = spec.dtype == "float32" and size * 4 == spec.nbytes
    if size != spec.nbytes and not as_bytes:
        raise ModelFailure(f"{file} has {size:,} bytes, and the input {spec} has {spec.nbytes:,}.")
    data = np.fromfile(file, np.uint8)
    return from_bytes((data.astype(np.float32) if as_bytes else data).tobytes(), spec)


def _comparing_every_sample(original: Callable[..., None]) -> Callable[..., None]:
    """Mends the comparator, which before ExecuTorch 1.5.1 compares only the last sample."""

    def compare_results(
        self: Any, cpu_results_dir: str, npu_results_dir: str, output_tensor_spec: list[Any]
    ) -> None:
        def outputs(sample: Path) -> list[tuple[str, Array]]:
            dtypes = (str(spec.dtype).removeprefix("torch.") for spec in output_tensor_spec)
            return [
                (file.name, np.fromfile(file, numpy_dtype(dtype)))
                for file, dtype in zip(sorted(sample.iterdir()), dtypes, strict=True)
            ]

        with patch.object(self, "compare_sample", wraps=self.compare_sample) as spy:
            original(self, cpu_results_dir, npu_results_dir, output_tensor_spec)
        compared = {Path(call.args[0]).name for call in spy.call_args_list}
        for sample in sorted(Path(cpu_results_dir).iterdir()):
            if sample.is_dir() and sample.name not in compared:
                on_board = Path(npu_results_dir, sample.name)
                self.compare_sample(sample.name, outputs(sample), outputs(on_board))

    return compare_results
