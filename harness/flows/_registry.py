"""The flows that have a name on the command line."""

from __future__ import annotations

import runpy
import sys
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from harness._text import canonical, did_you_mean
from harness.errors import BenchFault, HarnessError, ModelFailure

_ENTRY_POINTS = "executorch_hil.flows"
_Flow = TypeVar("_Flow")


class Registry(Generic[_Flow]):
    def __init__(self, kind: type[_Flow]) -> None:
        self._kind = kind
        self._has_installed = False
        self.known: dict[str, _Flow] = {}
        self.built_in: dict[str, _Flow] = {}

    def get(self, name: str) -> _Flow | None:
        if canonical(name) not in self.known:
            self._load_installed()
        return self.known.get(canonical(name))

    def require(self, name: str) -> _Flow:
        if (found := self.get(name)) is None:
            names = self.names()
            guess = did_you_mean(name, names).partition("Known:")[0]
            raise ModelFailure(
                f"There is no flow {name!r}.",
                hint=f"{guess}Use one of: {', '.join(names)}, or pass your own to register_flow.",
            )
        return found

    def names(self) -> tuple[str, ...]:
        self._load_installed()
        return tuple(map(str, self.known.values()))

    def _load_installed(self) -> None:
        if self._has_installed:
            return
        import importlib.metadata

        self._has_installed = True
        for entry in importlib.metadata.entry_points(group=_ENTRY_POINTS):
            try:
                loaded = entry.load()
            except Exception as error:
                self._has_installed = False
                raise BenchFault(
                    f"The installed flow {entry.name} ({entry.value}) cannot be loaded: {error!r}.",
                    hint="Mend or uninstall the package that declares it.",
                ) from error
            if isinstance(loaded, self._kind) and canonical(str(loaded)) not in self.built_in:
                self.known[canonical(str(loaded))] = loaded


@cache
def load_conftest(folder: Path) -> None:
    """Runs the conftest.py that pytest would find from `folder`, once."""
    for file in (each / "conftest.py" for each in (folder, folder / "tests")):
        if file.is_file():
            sys.path.insert(0, str(file.parent))
            try:
                runpy.run_path(str(file), run_name="conftest")
            except HarnessError:
                raise
            except Exception as error:
                raise BenchFault(
                    f"{file} failed while its flows were looked for: {error!r}.",
                    hint="Mend it, or register the flow from an installed package.",
                ) from error
