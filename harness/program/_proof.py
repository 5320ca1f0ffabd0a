"""The experiment that a known bug must pass: its witness fails here, and its twin does not."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from importlib import metadata
from typing import TYPE_CHECKING, Any, Literal

from harness._graphs import quiet
from harness._system import LoadedCode
from harness._text import remarks
from harness.errors import ModelFailure
from harness.flows import Backend, Flow, KnownBug, Witness, as_module, find_flow

if TYPE_CHECKING:
    from harness.program.compiler import Source

_COMPILER = ("executorch", "torchao")
# ExecuTorch fills these as it meets operators. One that is missing here only costs a second proof.
_CACHES = r"(?i:_\w*cache\w*)|_\w+_(variant|scratch|mismatch)_map|EdgeOpOverload\w*|_\w+Namespace"

under_proof: ContextVar[KnownBug | None] = ContextVar("under_proof", default=None)
"""The bug whose witness or twin is being checked. Their failures meet its rule alone."""


@dataclass(frozen=True)
class Proof:
    status: Literal["alive", "fixed", "in doubt"]
    reason: str
    """What the experiment showed, as a clause."""


class _Memory:
    """The proofs of this process. All are forgotten when the compiler is patched in memory."""

    def __init__(self) -> None:
        self._proofs: dict[Hashable, Proof] = {}
        self._code: LoadedCode | None = None

    def recall(self, key: Hashable, prove: Callable[[], Proof]) -> Proof:
        if self._code and not self._code.is_unchanged():
            self._proofs.clear()
        if key not in self._proofs:
            proof = prove()
            self._proofs[key], self._code = proof, LoadedCode(_COMPILER, _CACHES)
        return self._proofs[key]


_MEMORY = _Memory()


@dataclass(frozen=True)
class Prover:
    """Proves bugs with the compiler, and perhaps the board, that a failure came from."""

    backend: Backend
    cpu: str
    """The board's, which may be "host". Without a board it is the flow's option, if it has one."""
    check: Callable[[Source, tuple[Any, ...], Witness], object]
    """Raises the failure of a witness or of its twin on these inputs, if it has one."""
    board: Hashable = None
    """It differs for boards, and for installs of the runtime."""
    runtime: str = ""
    """The version of the board's runtime."""

    def prove(self, bug: KnownBug, witness: Witness) -> Proof:
        needs_board = witness.found_by == "board"
        version = self.runtime if needs_board else metadata.version("executorch")
        if witness.fixed_in and _release(version) >= _release(witness.fixed_in):
            return Proof("fixed", f"ExecuTorch {witness.fixed_in} fixed it")
        flow = self._flow_of(witness)
        key = bug.name, witness.case, flow.backend, flow.options.get("cpu")
        return _MEMORY.recall(
            (key, needs_board and self.board), lambda: self._experiment(bug, witness, flow)
        )

    def _flow_of(self, witness: Witness) -> Flow:
        """The witness's flow, without the user's own parts or options."""
        is_same = self.backend.name == witness.flow
        backend = self.backend if is_same else find_flow(witness.flow).backend
        cpu = {"cpu": self.cpu} if self.cpu not in ("", "host") and "cpu" in backend.options else {}
        return Flow(witness.flow, base=backend, options={**cpu, **witness.options})

    def _experiment(self, bug: KnownBug, witness: Witness, flow: Flow) -> Proof:
        with _apart_from_the_run(bug):
            if not (failure := self._failure(witness, witness.trigger, flow)):
                return Proof("fixed", "its witness passes in this install")
            if failure.cause.known_bug != bug.name:
                return Proof("in doubt", f"its witness fails in another way: {_gist(failure)}")
            if failure := self._failure(witness, witness.twin, flow):
                reason = f"its twin, which lacks the trigger, fails too: {_gist(failure)}"
                return Proof("in doubt", reason)
        return Proof("alive", "its witness fails in this install, and its twin passes")

    def _failure(self, witness: Witness, value: Any, flow: Flow) -> ModelFailure | None:
        model, inputs = _built(witness, value)
        example = _built(witness, witness.twin)[1] if witness.is_compiled_for_twin else inputs
        try:
            self.check(_source(model, example, flow, witness), inputs, witness)
        except ModelFailure as failure:
            return failure
        return None


def _source(model: Any, example: tuple[Any, ...], flow: Flow, witness: Witness) -> Source:
    from torch.export import Dim

    from harness.program.compiler import snapshot

    source = snapshot(model, "Witness", flow, {"forward": [example]}, {"forward": [example]})
    dimensions = [{0: Dim("rows", min=2, max=len(x))} for x in example if witness.is_dynamic]
    return replace(source, dimensions=dimensions, is_cached=False)


def _built(witness: Witness, value: Any) -> tuple[Any, tuple[Any, ...]]:
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model, *inputs = witness.case(value)
        return model if isinstance(model, torch.nn.Module) else as_module(model), tuple(inputs)


@contextmanager
def _apart_from_the_run(bug: KnownBug) -> Iterator[None]:
    """A proof is no test of the user's, so it adds nothing to their coverage and warnings."""
    users, token = remarks.take(), under_proof.set(bug)
    try:
        with quiet(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        under_proof.reset(token)
        remarks.take()
        remarks.add(users)


def _gist(failure: ModelFailure) -> str:
    return replace(failure.cause, known_bug="").summary


def _release(version: str) -> list[int]:
    """A source build counts as the release that it leads to. An unversioned one gives []."""
    found = re.match(r"\d+(\.\d+)*", version)
    return list(map(int, found[0].split("."))) if found else []
