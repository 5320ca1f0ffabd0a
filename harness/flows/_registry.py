"""The flows that have a name on the command line."""

from __future__ import annotations

import importlib
import pkgutil
import runpy
import sys
from functools import cache
from pathlib import Path

from harness._text import canonical, did_you_mean
from harness.errors import BenchFault, HarnessError, ModelFailure
from harness.flows._flow import Flow

_ENTRY_POINTS = "executorch_hil.flows"

_registered: dict[str, Flow] = {}
_built_in: dict[str, Flow] = {}


def register_flow(flow: Flow) -> Flow:
    """Lets `--flow`, `et-hil` and `base=` name the flow. Returns it."""
    if not isinstance(flow, Flow):
        raise ModelFailure(f"A {type(flow).__name__} is no flow.", hint="Register a Flow.")
    _registered[canonical(flow.name)] = find_flow(flow)
    return flow


def find_flow(flow: Flow | str) -> Flow:
    """The flow of that name, or the flow itself."""
    key = canonical(str(flow))
    if isinstance(flow, Flow):
        ours = _built_in.get(key)
        if ours and (flow.backend is not ours.backend or flow.has_own_parts):
            raise ModelFailure(
                f"A flow of your own is called {flow}, like one that comes with the harness.",
                hint="Give it another name: the history and the gate tell flows apart by name.",
            )
        return flow
    if key not in _registered:
        _load_installed()
    if key not in _registered:
        names = flow_names()
        guess = did_you_mean(str(flow), names).partition("Known:")[0]
        raise ModelFailure(
            f"There is no flow {flow!r}.",
            hint=f"{guess}Use one of: {', '.join(names)}, or pass your own to register_flow.",
        )
    return _registered[key]


def is_registered(flow: Flow | str) -> bool:
    """Whether this name, or this very flow, can be found by name."""
    found = _registered.get(canonical(str(flow)))
    if found is None and isinstance(flow, str):
        _load_installed()
        found = _registered.get(canonical(flow))
    return found is not None and (isinstance(flow, str) or found is flow)


def flow_names() -> tuple[str, ...]:
    """Those that come with the harness, and then the others."""
    _load_installed()
    return tuple(flow.name for flow in _registered.values())


def built_in_flows() -> tuple[Flow, ...]:
    """One for each public module of this package, each after the one it builds on."""
    return tuple(_built_in.values())


def load_built_in_flows() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__package__}.{module.name}")
    _built_in.update(_registered)


def load_conftest(folder: Path) -> None:
    """Runs the conftest.py that pytest would find from `folder`, for the flows it registers."""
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


@cache
def _load_installed() -> None:
    import importlib.metadata

    for entry in importlib.metadata.entry_points(group=_ENTRY_POINTS):
        try:
            loaded = entry.load()
        except Exception as error:
            raise BenchFault(
                f"The installed flow {entry.name} ({entry.value}) cannot be loaded: {error!r}.",
                hint="Mend or uninstall the package that declares it.",
            ) from error
        if isinstance(loaded, Flow):
            register_flow(loaded)
