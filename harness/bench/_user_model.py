"""A user's model, data or function, named on the command line."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import ModelFailure
from harness.program import Sample, load_inputs, to_torch

_HINT = (
    "Write FILE.py:NAME or MODULE:NAME, where NAME is an nn.Module, or a class or function "
    "that takes no arguments and gives one, or gives (module, example inputs)."
)


def load_named(text: str, kind: str, hint: str, is_factory: Callable[[Any], bool]) -> Any:
    """What FILE.py:NAME or MODULE:NAME stands for, or what it returns if it is a factory."""
    import torch

    place, _, name = text.rpartition(":")
    if not place or not name:
        raise ModelFailure(f"{text} does not name {kind}.", hint=hint)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # The same weights on every run, so that the cache serves them.
            found = getattr(_import(place), name)
            return found() if callable(found) and is_factory(found) else found
    except Exception as error:  # The user's own code may raise anything.
        raise ModelFailure(
            f"{text} cannot be loaded: {type(error).__name__}: {error}", hint=hint
        ) from error


def load_model(text: str) -> tuple[Any, Any]:
    """The module, and its example inputs if it came with any."""
    import torch

    found = load_named(text, "a model", _HINT, lambda it: not isinstance(it, torch.nn.Module))
    model, example = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
    if not isinstance(model, torch.nn.Module):
        raise ModelFailure(f"{text} gives a {type(model).__name__}.", hint=_HINT)
    return model.eval(), example


def sample_for(model: Any, paths: Iterable[str]) -> Sample:
    """The arrays in these files, by keyword if they bear the names of the model's arguments."""
    files = [load_inputs(path) for path in paths]
    tensors = [to_torch(array) for arrays in files for array in arrays]
    names = [name for arrays in files for name in arrays.names]
    arguments = inspect.signature(model.forward).parameters
    if len(set(names)) == len(tensors) and set(names) <= arguments.keys():
        return Sample(**dict(zip(names, tensors, strict=True)))
    if known := set(names) & arguments.keys():
        raise ModelFailure(
            f"The input files name {min(known)}, but not all of their arrays are named after "
            f"arguments of the model: {', '.join(arguments)}.",
            hint="Name every array after its argument, or none.",
        )
    return Sample(*tensors)


def _import(place: str) -> ModuleType:
    if not place.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(place)
    path = Path(place).expanduser().absolute()
    # Under a name of its own: the file's may be that of a module already imported.
    spec = importlib.util.spec_from_file_location(f"et_hil_model_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError(place)
    sys.path.insert(0, str(path.parent))
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
