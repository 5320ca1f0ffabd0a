"""A flow, which is a backend with whatever a user replaced in it, and the registry of flows."""

from __future__ import annotations

import importlib
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from harness._graphs import state_nodes
from harness._text import canonical, did_you_mean, remarks
from harness.errors import BenchFault, HarnessError, ModelFailure
from harness.flows import _adaptations, _recipe
from harness.flows._backend import Backend, CpuKernels, Lowering, made_quantizer
from harness.flows._passes import Instead, Placed, arranged, pass_name
from harness.flows._stateful_conversion import convert_keeping_state, restore_names

if TYPE_CHECKING:
    from torch.fx import GraphModule

LAYOUTS = (None, "channels-last", "contiguous")
_COMMON_OPTIONS = {
    "quantized_io": False,
    "layout": None,
    "drop_unused_constants": False,
    "keep_state": False,
}
_NAME = re.compile(r"\w[\w.+-]*")
_ENTRY_POINTS = "executorch_hil.flows"


class Flow:
    """How a model is quantized, lowered and judged. What is not given is the base's.

    `base` is a flow, its name or a `Backend`. `quantizer` makes a PT2E quantizer. `passes` are
    edge passes, run after the base's own unless `Before`, `After` or `Instead` places them.
    `partitioner` is one, a list, or makes one. `lower`
    takes the exported program, quantized if the flow quantizes, and returns an Edge- or
    ExecutorchProgramManager or a .pte's bytes. `recipe` is ExecuTorch's `ExportRecipe`.
    """

    def __init__(
        self,
        name: str,
        *,
        base: Flow | Backend | str,
        quantizer: Any = None,
        passes: Iterable[Any] = (),
        partitioner: Any = None,
        options: Mapping[str, Any] | None = None,
        lower: Callable[[Any], Any] | None = None,
        recipe: Any = None,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ModelFailure(
                f"A flow cannot be called {name!r}.", hint="Use letters, digits, '-', '_' and '.'."
            )
        if not isinstance(passes, Iterable) or isinstance(passes, str | Mapping):
            raise ModelFailure(f"The passes of the flow {name} are no list.", hint="Give a list.")
        parent = None if isinstance(base, Backend) else find_flow(base)
        self.name = name
        self.backend: Backend = base if isinstance(base, Backend) else find_flow(base).backend
        self.lineage: tuple[str, ...] = (name, *(parent.lineage if parent else ()))
        """Its name, its base's, and so on."""
        self.passes: tuple[Any, ...] = (*(parent.passes if parent else ()), *passes)
        self.quantizer: Any = _own_or_base(quantizer, parent, "quantizer")
        self.partitioner: Any = _own_or_base(partitioner, parent, "partitioner")
        self.lower: Callable[[Any], Any] | None = _own_or_base(lower, parent, "lower")
        self.recipe: Any = _own_or_base(recipe, parent, "recipe")
        self.chosen_options: Mapping[str, Any] = MappingProxyType(
            {**(parent.chosen_options if parent else {}), **self._checked(options or {})}
        )
        """The options that were set, by this flow or a base."""
        self._require_usable_parts()

    def __repr__(self) -> str:
        return f"<Flow {' on '.join(dict.fromkeys(self.lineage))}>"

    def __str__(self) -> str:
        return self.name

    def __deepcopy__(self, _memo: object) -> Flow:
        return self

    @property
    def options(self) -> Mapping[str, Any]:
        """Every option that the flow knows, with its value."""
        return {**_COMMON_OPTIONS, **self.backend.options, **self.chosen_options}

    def with_options(self, **options: Any) -> Flow:
        """Returns the same flow, under the same name, with these options set."""
        return Flow(self.name, base=self, options=options) if options else self

    def for_weights(self, weights: str) -> Flow:
        """Returns the flow with the options that this placement of the weights needs.

        An option that the flow has set itself is left alone.
        """
        needed = self.backend.options_for(weights).items()
        return self.with_options(**{k: v for k, v in needed if k not in self.chosen_options})

    @property
    def quantizes(self) -> bool:
        own = self.quantizer is not None or _recipe.quantizes(self.recipe)
        return own or self.backend.quantizes

    @property
    def accelerates(self) -> bool:
        return self.partitioner is not None or self.backend.accelerates_with(self.options)

    @property
    def adaptations(self) -> tuple[str, ...]:
        """The names of those that were asked for and that its backend has, in their order."""
        asked = self.options.get("adapt") or ()
        own = (each for each in _adaptations.ADAPTATIONS if each in self.backend.adaptations)
        return tuple(each for each in own if asked is True or each in asked)

    def adapt(self, module: GraphModule, observe: Callable[[str, GraphModule], None]) -> list[str]:
        """Edits the float graph. Returns the names of the adaptations that changed it."""
        return _adaptations.rewrite(module, self.adaptations, observe)

    def adapt_quantizing(self, module: GraphModule) -> tuple[Flow, list[str]]:
        """Returns the flow that is to quantize this graph, and the adaptations that it needed."""
        applied = _adaptations.annotate(module, self.adaptations)
        if _adaptations.STATE in self.adaptations and state_nodes(module):
            return self.with_options(keep_state=True), [*applied, _adaptations.STATE]
        return self, applied

    @property
    def has_own_parts(self) -> bool:
        parts = (self.quantizer, self.partitioner, self.lower, self.recipe, *self.passes)
        return any(part is not None for part in parts)

    def without_own_parts(self) -> Flow:
        return Flow(self.name, base=self.backend, options=self.chosen_options)

    @property
    def runs_foreign_code(self) -> bool:
        """Whether it runs code from outside the harness, in which no cache could see a change."""
        plain = (str, int, float, tuple, type(None))
        return (
            self.has_own_parts
            or not type(self.backend).__module__.startswith(f"{__package__}.")
            or bool(vars(self.backend))  # Ours keep nothing there, so this one was patched.
            or not all(isinstance(value, plain) for value in self.options.values())
        )

    def quantize(
        self, module: GraphModule, calibrate: Callable[[GraphModule], None], adapted: list[str]
    ) -> Any:
        """Returns the quantized graph. `calibrate` runs the samples through a graph's observers.

        Adaptations that change the quantizer's choices add their names to `adapted`.
        """
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        convert = convert_keeping_state if self.options["keep_state"] else convert_pt2e
        if _recipe.quantizes(self.recipe):
            return _recipe.quantize(self.recipe, self.backend, module, calibrate, convert)
        if self.quantizer is None:
            quantizer = self.backend.quantizer(self.options)
            if self.adaptations:
                quantizer = _adaptations.correcting(quantizer, self.adaptations, adapted)
        elif not hasattr(quantizer := made_quantizer(self.quantizer), "annotate"):
            raise ModelFailure(
                f"The quantizer of the flow {self} returned a {type(quantizer).__name__}.",
                hint="Return a PT2E Quantizer from it.",
            )
        names = {id(buffer): name for name, buffer in module.named_buffers()}
        with self.backend.placing_rewrites(self) if self._placed else nullcontext():
            prepared = self.backend.prepare(module, quantizer)
        if self.options["keep_state"]:
            restore_names(prepared, names)
        calibrate(prepared)
        return convert(prepared)

    @property
    def _placed(self) -> list[Placed]:
        return [each for each in self.passes if isinstance(each, Placed)]

    def require_places(self) -> None:
        """Raises if a pass is placed beside one that the backend does not have."""
        for each in self._placed:
            if each.target not in (known := self.backend.pass_names(self.options)):
                raise ModelFailure(
                    f"The flow {self} has {each!r}, and {self.backend.name} has no such pass.",
                    hint=did_you_mean(each.target, known)
                    if known
                    else "It runs none of its own: list yours without a place.",
                ).because(culprit="flow")

    def noting_changes(self) -> AbstractContextManager[object]:
        """Returns a context for compiling that notes, for coverage, which passes change a graph."""
        if not remarks.is_covering:
            return nullcontext()
        from harness.flows._watched_pass import watching

        classes = self.backend.pass_classes(self.options)
        unplaced = [each for each in self.passes if not isinstance(each, Placed)]
        every = [*arranged(classes, self.passes, lambda each: each), *unplaced]
        remarks.passes_of_flows |= {(self.name, pass_name(each)) for each in every}
        return watching({((self.name, pass_name(kind)), kind) for kind in classes})

    def stands_for(self, name: str) -> list[str]:
        """Returns the name of a pass, and the names of the backend's passes that it replaces."""
        instead = (each for each in self._placed if isinstance(each, Instead))
        return [name, *(each.target for each in instead if name in map(pass_name, each.passes))]

    def lowered(self, lowering: Lowering) -> Any:
        """Returns an EdgeProgramManager, an ExecutorchProgramManager, or the bytes of a .pte."""
        if self.recipe is not None:
            return _recipe.lower(self.recipe, lowering)
        if self.lower is None:
            return self.backend.to_edge(lowering)
        programs = lowering.programs
        return self.lower(programs["forward"] if list(programs) == ["forward"] else programs)

    def _checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        known = {**_COMMON_OPTIONS, **self.backend.options}
        if not isinstance(options, Mapping):
            raise ModelFailure(f"The options of the flow {self} are no dict.", hint="Give a dict.")
        checked: dict[str, Any] = {}
        for name, value in options.items():
            if name not in known:
                raise ModelFailure(
                    f"The flow {self} has no option {name!r}.", hint=did_you_mean(str(name), known)
                )
            if name == "adapt":
                checked[name] = _adaptations.checked_names(value)
                continue
            if isinstance(known[name], bool) and value not in (True, False):
                raise ModelFailure(f"The option {name} is {value!r}.", hint="Give True or False.")
            if isinstance(known[name], tuple):
                value = (value,) if isinstance(value, str) else tuple(sorted(value))
            checked[name] = value
        if checked.get("layout") not in LAYOUTS:
            raise ModelFailure(
                f"There is no layout {checked['layout']!r}.",
                hint='Give "channels-last" or "contiguous", or leave the choice to the flow.',
            )
        return checked

    def _require_usable_parts(self) -> None:
        for part, method in (("quantizer", "annotate"), ("lower", "__call__")):
            given = getattr(self, part)
            if given is not None and not callable(given) and not hasattr(given, method):
                raise ModelFailure(
                    f"{part}= of the flow {self} is a {type(given).__name__}.",
                    hint="Give a function.",
                )
        for each in self._placed:
            if not each.passes and not isinstance(each, Instead):
                raise ModelFailure(f"{each!r} places no pass.", hint="Give yours after the name.")
        for each in (x for p in self.passes for x in (p.passes if isinstance(p, Placed) else [p])):
            if not callable(each):
                raise ModelFailure(
                    f"A pass of the flow {self} is a {type(each).__name__}.",
                    hint="Give an ExportPass, or a function of a GraphModule.",
                )
        whole = [part for part in ("lower", "recipe") if getattr(self, part) is not None]
        unused = whole[1:]
        if self.passes:
            unused.append("passes")
        if self.partitioner is not None:
            unused.append("partitioner")
        if self.adaptations:
            unused.append("adapt")
        if self.recipe is not None:
            _recipe.require_usable(self.recipe, self.name)
            if self.quantizer is not None and _recipe.quantizes(self.recipe):
                unused.append("quantizer")
        if whole and unused:
            raise ModelFailure(
                f"The flow {self} has {whole[0]}=, so its {unused[0]}= would not be used.",
                hint=f"Apply it in {whole[0]}=, or leave one of them out.",
            )
        if self.options["quantized_io"] and not self.quantizes:
            raise ModelFailure(
                f"quantized_io needs a quantized flow, and this one is {self}.",
                hint="Choose a flow that quantizes, or leave quantized_io out.",
            )


def _own_or_base(own: Any, base: Flow | None, part: str) -> Any:
    return getattr(base, part, None) if own is None else own


class _Registry:
    """The flows that have a name on the command line."""

    def __init__(self) -> None:
        self._has_installed = False
        self.known: dict[str, Flow] = {}
        self.built_in: dict[str, Flow] = {}

    def get(self, name: str) -> Flow | None:
        if canonical(name) not in self.known:
            self._load_installed()
        return self.known.get(canonical(name))

    def require(self, name: str) -> Flow:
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
                    hint="Fix or uninstall the package that declares it.",
                ) from error
            if isinstance(loaded, Flow) and canonical(str(loaded)) not in self.built_in:
                self.known[canonical(str(loaded))] = loaded


_FLOWS = _Registry()


def register_flow(flow: Flow) -> Flow:
    """Lets `--flow`, `et-hil` and `base=` name the flow. Returns it."""
    if not isinstance(flow, Flow):
        raise ModelFailure(f"A {type(flow).__name__} is no flow.", hint="Register a Flow.")
    _FLOWS.known[canonical(flow.name)] = find_flow(flow)
    return flow


def find_flow(flow: Flow | str) -> Flow:
    """Returns the flow of that name. Given a flow, it returns that flow."""
    if not isinstance(flow, Flow):
        return _FLOWS.require(str(flow))
    ours = _FLOWS.built_in.get(canonical(flow.name))
    if ours and (flow.backend is not ours.backend or flow.has_own_parts):
        raise ModelFailure(
            f"A flow of your own is called {flow}, like one that comes with the harness.",
            hint="Give it another name: the history and the gate tell flows apart by name.",
        )
    return flow


def is_registered(flow: Flow | str) -> bool:
    """Whether this name, or this very flow, can be found by name."""
    if isinstance(flow, str):
        return _FLOWS.get(flow) is not None
    return _FLOWS.known.get(canonical(str(flow))) is flow


def flow_names() -> tuple[str, ...]:
    """Returns the names of the built-in flows, and then those of the registered ones."""
    return _FLOWS.names()


def built_in_flows() -> tuple[Flow, ...]:
    """Returns the flow of each public module of this package, each after its base."""
    return tuple(_FLOWS.built_in.values())


def cpu_kernel_backends() -> list[tuple[Backend, CpuKernels]]:
    """Returns each built-in backend that has CPU kernels of its own, with those kernels."""
    backends = (flow.backend for flow in built_in_flows())
    return [(each, each.cpu_kernels) for each in backends if each.cpu_kernels]


def load_built_in_flows() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__package__}.{module.name}")
    _FLOWS.built_in.update(_FLOWS.known)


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
                    hint="Fix it, or register the flow from an installed package.",
                ) from error
