"""The one loader of models, and of whatever else a user names in their own code."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from harness._graphs import NotPlainData, load_pt2
from harness._system import import_large
from harness._text import did_you_mean
from harness.errors import ModelFailure
from harness.program.pte import require_no_lfs_pointer
from harness.program.samples import Sample

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_HINT = (
    "Write FILE.py:NAME or MODULE:NAME, where NAME is an nn.Module, or a class or function "
    "that takes no arguments and gives one, or gives (module, example inputs)."
)


class FoundModel(NamedTuple):
    model: Any
    example: Any = None
    """The inputs that came with it, if any did."""
    name: str | None = None
    """None for a module, which is called as its class is."""


def find_model(given: Any) -> FoundModel:
    """What is still to be compiled: a module, an ExportedProgram, a case, or text for one."""
    if isinstance(given, str) and is_code(given):
        return FoundModel(*load_model(given))
    if isinstance(given, str | PathLike) and Path(given).suffix.lower() == ".pt2":
        return find_model(_load_exported(Path(given).expanduser()))._replace(name=Path(given).stem)
    if case := find_case(given):
        return FoundModel(*case.build())._replace(name=case.name)
    example = (
        getattr(given, "example_inputs", None) if hasattr(given, "range_constraints") else None
    )
    return FoundModel(given, Sample(*example[0], **example[1]) if example else None)


def find_case(given: Any) -> Any:
    """The case of the zoo or the catalogue that this is or names, if it is one or is a name."""
    if not isinstance(given, str):
        return (
            given
            if type(given).__module__.startswith("harness.models.") and hasattr(given, "build")
            else None
        )
    if is_code(given) or _is_path(given):
        return None
    import_large("torch")
    from harness.models import catalogue, zoo

    cases = {case.name: case for case in (*zoo.cases(), *zoo.survey(), *catalogue.cases())}
    if given not in cases:
        raise ModelFailure(
            f"Neither the catalogue nor the zoo has {given!r}.",
            hint=f"{did_you_mean(given, cases)} For a model of your own, write FILE.py:NAME.",
        )
    return cases[given]


def is_code(text: str) -> bool:
    return text.endswith(".py") or (":" in text and not Path(text).exists())


def names_program(given: str | PathLike[str]) -> bool:
    """Whether it is the path of a program. A bare word is a case's name, unless a file has it."""
    if isinstance(given, str) and (is_code(given) or not _is_path(given)):
        return False
    return Path(given).suffix.lower() != ".pt2"


def _is_path(text: str) -> bool:
    return "." in text or "/" in text or Path(text).is_file()


def load_named(text: str, kind: str, hint: str, is_factory: Callable[[Any], bool]) -> Any:
    """What FILE.py:NAME or MODULE:NAME stands for, or what it returns if it is a factory."""
    import_large("torch")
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
    """The module that FILE.py:NAME or MODULE:NAME gives, and its example inputs if it has any."""
    import torch

    found = load_named(text, "a model", _HINT, lambda it: not isinstance(it, torch.nn.Module))
    return model_and_example(found, text, _HINT)


def model_and_example(found: Any, text: str, hint: str) -> tuple[Any, Any]:
    """Splits what the user's code returned into a model and its example. `text` names that code."""
    import torch

    model, example = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
    if not isinstance(model, torch.nn.Module):
        raise ModelFailure(f"{text} gives a {type(model).__name__}.", hint=hint)
    # An exported module refuses eval(): its mode is part of its graph.
    return model if isinstance(model, torch.fx.GraphModule) else model.eval(), example


def exported_example(path: str | PathLike[str]) -> Sample | None:
    """The inputs that a .pt2 was exported with, if it kept them."""
    example: Sample | None = find_model(_load_exported(Path(path).expanduser())).example
    return example


def _load_exported(path: Path) -> ExportedProgram:
    with suppress(OSError), path.open("rb") as file:  # The reader below says what is wrong.
        require_no_lfs_pointer(file.read(100), path)
    try:
        return load_pt2(path)
    except NotPlainData as error:
        raise ModelFailure(
            f"{path} is not opened, because that could run code from it: {error}.",
            hint="If you trust the file, load it with torch.export.load in your own code, and "
            "give its module() as the model.",
        ) from error
    except Exception as error:  # Its reader has many ways to fail.
        reason = error.strerror if isinstance(error, OSError) else str(error).partition("\n")[0]
        raise ModelFailure(
            f"{path} cannot be read as an exported program: {reason}",
            hint="Give a .pt2 that torch.export.save wrote with this PyTorch, or the module.",
        ) from error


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
