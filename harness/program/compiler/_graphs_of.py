"""A model's graph at each stage of its compilation, made again for a cached program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property

from torch.fx import GraphModule

from harness.errors import BenchFault
from harness.flows import Refusals
from harness.program.compiler._cache import CacheEntry, graph_digest
from harness.program.compiler._export import export_methods
from harness.program.compiler._lowering import Lowered, PassWatcher, lower, quantize_methods
from harness.program.compiler._quantize import Quantized, callable_graph
from harness.program.compiler._source import Source
from harness.program.compiler._torchao import observing_rewrites


class GraphsOf:
    def __init__(
        self,
        source: Source,
        entry: CacheEntry | None = None,
        pte: bytes = b"",
        digests: Mapping[str, str] | None = None,
        lowered: Lowered | None = None,
    ) -> None:
        """`pte` is None if the program was lowered by hand, and `source` is only its reference."""
        self.source = source
        self.entry = entry
        """None if the program bypasses the cache."""
        self.can_lower = bool(pte)
        self._pte = pte
        self._digests = digests or {}
        self._lowered = lowered

    @cached_property
    def quantized(self) -> Mapping[str, GraphModule]:
        """Each method's graph whose meaning lowering must keep: the quantized or exported one."""
        if not self.source.flow.quantizes:
            return self.exported()
        return {method: each.module for method, each in self.quantizing.items()}

    @cached_property
    def quantizing(self) -> Mapping[str, Quantized]:
        """All that quantizing left, for each method."""
        if self._lowered:
            return self._lowered.quantized
        quantized = quantize_methods(self.source, export_methods(self.source))
        if any(graph_digest(each.module) != self._digests[m] for m, each in quantized.items()):
            raise self._unrepeatable("is quantized differently")
        return quantized

    def exported(self) -> Mapping[str, GraphModule]:
        return {m: callable_graph(each) for m, each in export_methods(self.source).items()}

    @property
    def lowered(self) -> Lowered:
        if self._lowered is None:
            again = self.lower_again()
            # A delegate's compiler need not give the same bytes twice.
            if again.pte != self._pte and not again.delegates:
                raise self._unrepeatable("lowers to other bytes")
            self._lowered = again
        return self._lowered

    def quantize_again(self, observe: Callable[[str, GraphModule], None]) -> None:
        """`observe` gets the name of each step, and the graph after it."""
        flow = self.source.flow
        flow.backend.load(flow.options)
        with observing_rewrites(observe):
            quantize_methods(self.source, export_methods(self.source), observe)

    def refusals(self) -> Refusals:
        """Lowers the model again, to hear why operators are not accelerated."""
        flow = self.source.flow
        flow.backend.load(flow.options)
        with flow.backend.hearing_refusals() as refusals:
            self.lower_again()
        return refusals

    def lower_again(self, *, etrecord: bool = False, observe: PassWatcher | None = None) -> Lowered:
        return lower(self.source, export_methods(self.source), etrecord=etrecord, observe=observe)

    def _unrepeatable(self, how: str) -> BenchFault:
        return BenchFault(
            f"{self.source.name} {how} than when it was cached, so its reference is unknown.",
            hint="Run without --hil-cache or --cache, and look for a patch to the compiler, or a "
            "pass that does not repeat itself.",
        )
