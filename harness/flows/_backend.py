"""What a flow asks of an ExecuTorch backend. The defaults lower to portable kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from harness._graphs import import_compiler
from harness.flows._bugs_of_core import BUGS
from harness.flows._known_bug import KnownBug
from harness.flows._passes import Placed, made_pass, pass_name
from harness.flows._refusals import Refusals, hearing_partitioners

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import GraphModule, Node

    from harness.flows._partition import CompiledLayers, Partition


ShapeAndOrder = tuple[Sequence[int], Sequence[int]]
"""A tensor's shape and dim order."""


@dataclass(frozen=True)
class Compiler:
    """The tools that a backend needs besides ExecuTorch."""

    versions: Mapping[str, str] = field(default_factory=dict)
    genuine: bool = True
    """False for a stand-in, whose programs are not cached."""
    writes_files: bool = False
    """Whether the user asked for files that only compiling writes, so the cache must not be used.
    """


@dataclass(frozen=True)
class CpuKernels:
    """A backend's own kernels for one family of CPUs, as an ExecuTorch install has them."""

    cpus: str
    """The name of that family, for messages."""
    namespace: str
    """The namespace of its operators."""
    table: str
    """The YAML file in the executorch package that lists the kernels."""
    archive: str
    """The archive that holds the kernels, named as for the linker's -l."""
    vendor_archive: str
    """The archive of the vendor's library, which the kernels call."""
    unused: tuple[str, ...] = ()
    """An image leaves out a kernel with one of these in its name, until a program needs it."""

    def has(self, operator: str) -> bool:
        return operator.startswith(f"{self.namespace}::")


@dataclass(frozen=True)
class Driver:
    """The vendor's libraries that a delegate needs on the board. The lab installs them."""

    setting: str
    """The lab file's name for their folder. In capitals, it is the environment variable."""
    title: str
    where: str
    """A sentence on where to find that folder."""
    archives: tuple[str, ...]


class FlowParts(Protocol):
    """What a backend needs of the `Flow` that it lowers for."""

    name: str
    passes: tuple[Any, ...]
    partitioner: Any

    @property
    def options(self) -> Mapping[str, Any]: ...

    @property
    def adaptations(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Lowering:
    """The exported methods of one model, quantized if the flow quantizes, to be lowered."""

    flow: FlowParts
    programs: dict[str, ExportedProgram]
    constant_methods: Mapping[str, float | int] = field(default_factory=dict)
    etrecord: bool = False
    chooses_layouts: bool = False
    """Whether the layouts are the flow's own choice, so that it must see that they work."""
    adapted: list[str] = field(default_factory=list)
    """Gets the name of each adaptation that changes an edge program."""

    @property
    def edge_keywords(self) -> dict[str, Any]:
        """The keyword arguments for `to_edge` and `to_edge_transform_and_lower`."""
        constants = dict(self.constant_methods) or None
        return {"constant_methods": constants, "generate_etrecord": self.etrecord}

    def partitioners(self) -> list[Any]:
        """Returns the flow's own partitioners, which take the place of the backend's."""
        given = self.flow.partitioner
        if given is None:
            return []
        listed = given if isinstance(given, Sequence) else [given]
        made = [each() if _is_factory(each, "partition") else each for each in listed]
        return [each for item in made for each in (item if isinstance(item, list) else [item])]

    def with_passes_and_partitioners(self, edge: Any, **offered: Any) -> Any:
        """Runs the flow's unplaced passes, and then its partitioners, on an EdgeProgramManager.

        The constructor of a pass may ask for any of `offered` by name.
        """
        for each in (each for each in self.flow.passes if not isinstance(each, Placed)):
            make = partial(made_pass, each, self.flow.name, **offered)
            programs = {name: edge.exported_program(name) for name in self.programs}
            edge = edge.transform({m: [make(exported_program=p)] for m, p in programs.items()})
        for partitioner in self.partitioners():
            edge = edge.to_backend(partitioner)
        return edge


def _is_factory(given: Any, method: str) -> bool:
    return isinstance(given, type) or not hasattr(given, method)


def made_quantizer(given: Any) -> Any:
    return given() if _is_factory(given, "annotate") else given


class Backend:
    """The root of a flow. Its methods import what they need, so that a cached program needs none.

    Whatever is private in a backend of ExecuTorch, or differs between its releases, lives in the
    subclass for it.
    """

    name: str
    """What a board.toml lists under `flows` to run its programs."""
    engine = "portable"
    """The name that tables give to what runs its operators."""
    quantizes = False
    accelerates = False
    """Whether an operator on a portable kernel has fallen back."""
    adaptations: Collection[str] = ()
    """The names of those that serve it. A backend that has any has the option `adapt`."""
    known_bugs: Sequence[KnownBug] = BUGS
    judged_by_lowered_graph = False
    """Whether the lowered graph computes in the board's own integers, and is its reference."""
    channels_last_is_optional = False
    """Whether a model is lowered again as it was given, if channels-last does not work out."""
    delegate = ""
    """The id of the delegate that it partitions for."""
    driver: Driver | None = None
    cpu_kernels: CpuKernels | None = None
    options: Mapping[str, Any] = MappingProxyType({})
    """The options that it knows, with their defaults."""
    modules: tuple[str, ...] = ("executorch.exir",)
    """The modules that lowering imports."""
    operator_modules: Mapping[str, tuple[str, ...]] = MappingProxyType(
        {"dim_order_ops": ("executorch.exir.passes.dim_order_ops_registry",)}
    )
    """For each operator namespace, the modules that register its operators with PyTorch."""
    distribution = ""
    """The Python package that it needs besides ExecuTorch."""
    install_hint = "In the harness's checkout, run: pip install ."

    def compiler(self, options: Mapping[str, Any]) -> Compiler:
        return Compiler()

    def wrong_cpu(self, kernel: str, are_tensors: Sequence[bool], cpu: str) -> str:
        """Returns advice if this kernel call shows that it was lowered for another CPU, or ""."""
        return ""

    def load(self, options: Mapping[str, Any]) -> None:
        """Raises for a broken install or a bad option, before any model can be blamed."""
        import_compiler(self.modules, self.install_hint)

    def made(self, operators: Sequence[str], delegates: Sequence[str]) -> bool:
        """Whether a ready-made .pte needs this backend. The last backend to say so is chosen."""
        return bool(self.delegate) and self.delegate in delegates

    def is_from_stand_in(self, pte: bytes) -> bool:
        """Whether a stand-in for its compiler made the program, which no real board can run."""
        return False

    def require_settings(self, model: str, compiler: Compiler, settings: Collection[str]) -> None:
        """Raises if no bench with these settings can run what `compiler` made of the model."""

    def require_driver(
        self, model: str, compiler: Compiler, bench: str, facts: Mapping[str, str]
    ) -> None:
        """Raises if the delegate's driver cannot run the model. The runner reports `facts`."""

    def describe_driver(self, folder: Path, runtime: Path | None) -> str:
        """Describes the `driver` in that folder for the doctor, or raises if it is the wrong one.

        `runtime` is the board's ExecuTorch install, if the lab has one.
        """
        return str(folder)

    def require_sound_log(self, log: str) -> None:
        """Raises for a fault that the delegate's driver only prints."""

    def accelerates_with(self, options: Mapping[str, Any]) -> bool:
        return self.accelerates

    def options_for(self, weights: str) -> Mapping[str, Any]:
        """Returns the options that a program needs if its weights will lie in "sram" or "flash"."""
        return {}

    def why_channels_last(self, module: GraphModule, options: Mapping[str, Any]) -> str:
        """Returns why to export this graph channels-last, or "" to leave it as it was given."""
        return ""

    def is_better_contiguous(self, image: Node) -> bool:
        """Whether to leave this input as it is, when the flow chooses channels-last."""
        return False

    def pin_layouts(
        self, module: GraphModule, inputs: set[Node], results: set[Node], *, everywhere: bool
    ) -> bool:
        """Prepares a graph whose layouts the flow chooses. Returns whether it changed the graph.

        `inputs` are the placeholders that will be channels-last, and `results` the outputs that
        must be contiguous. Unless `everywhere`, an operator that works as it is must stay so, even
        if it is slow.
        """
        return False

    def keeps_channels_last(
        self, operators: Sequence[str], delegated: Sequence[ShapeAndOrder]
    ) -> bool:
        """Whether to keep a program that the flow chose to export channels-last.

        `operators` are its kernels, and `delegated` the tensors that its delegate calls take and
        return.
        """
        return True

    def quantizer(self, options: Mapping[str, Any]) -> Any:
        """Returns a PT2E quantizer. Only a backend that `quantizes` needs one."""
        raise NotImplementedError

    def pass_classes(self, options: Mapping[str, Any]) -> Sequence[type]:
        """Returns its passes in order. `Before`, `After` and `Instead` place others among them."""
        return ()

    def pass_names(self, options: Mapping[str, Any]) -> Sequence[str]:
        return list(map(pass_name, self.pass_classes(options)))

    def kept_whole(self) -> Sequence[Any]:
        """Returns the ATen operators that it does not decompose, because it accelerates them."""
        return ()

    def placing_rewrites(self, flow: FlowParts) -> AbstractContextManager[object]:
        """Returns a context for `prepare` that puts the flow's passes among the quantizer's."""
        return nullcontext()

    def prepare(self, module: GraphModule, quantizer: Any) -> Any:
        """Inserts the observers."""
        from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

        return prepare_pt2e(module, quantizer)

    def convert_trained(self, prepared: GraphModule) -> Any:
        """Converts a graph that was trained with fake quantization, and is in eval mode."""
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

        return convert_pt2e(prepared)

    def to_edge(self, lowering: Lowering) -> Any:
        """Returns an EdgeProgramManager, with the flow's passes and partitioners applied."""
        from executorch import exir

        # The verifier refuses operators outside Core ATen even where a portable kernel exists.
        config = exir.EdgeCompileConfig(_check_ir_validity=False)
        edge = exir.to_edge(lowering.programs, compile_config=config, **lowering.edge_keywords)
        return lowering.with_passes_and_partitioners(edge)

    def keeping_partitions(
        self, options: Mapping[str, Any]
    ) -> AbstractContextManager[Mapping[bytes, Partition]]:
        """Returns a context for lowering that collects each delegate call's integer graph.

        The graphs are keyed by the call's processed bytes.
        """
        return nullcontext({})

    def hearing_refusals(self) -> AbstractContextManager[Refusals]:
        """Returns a context for quantizing and lowering that collects why operators fall back."""
        return hearing_partitioners()

    def restored_partition(self, files: Mapping[str, bytes]) -> Partition:
        """Rebuilds a partition from the files that `Partition.saved` returned."""
        raise NotImplementedError

    def compile_layers(
        self, partition: Partition, specs: Mapping[str, bytes], options: Mapping[str, Any]
    ) -> CompiledLayers:
        """Compiles each layer of a partition alone. `specs` are those of its delegate call."""
        raise NotImplementedError

    def operator_of(self, node: Node, passes: Sequence[str]) -> Callable[..., Any]:
        """Returns what computes a node of a graph that has been through only these passes."""
        assert callable(node.target)
        return node.target

    def computing(self, operator: Callable[..., Any]) -> Callable[..., Any]:
        """Returns the operator in a form that PyTorch can run on any input of its kernel."""
        return operator
