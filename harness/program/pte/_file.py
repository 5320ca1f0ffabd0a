"""A .pte as its bytes describe it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from harness.errors import ModelFailure
from harness.program.pte import _bundle
from harness.program.pte._dataflow import trace_dataflow
from harness.program.pte._flatbuffer import Damaged
from harness.program.pte._limits import MAX_PROGRAM_BYTES
from harness.program.pte._plans import IDENTIFIER, Plan, read_plans
from harness.program.pte._quantization import with_quantization
from harness.program.pte._structure import Array, Method, ScalarSpec, TensorSpec
from harness.program.pte._tensors import from_bytes

MethodNames: TypeAlias = str | Sequence[str] | None


class PteFile:
    def __init__(self, pte: bytes, name: str) -> None:
        self.pte = pte
        """The bytes that a board runs."""
        self.name = name
        self.hash = hashlib.sha256(pte).hexdigest()
        _require_pte(pte, name)
        with reporting_damage(name):
            self._plans = {plan.name: plan for plan in read_plans(pte)}
            self.methods = _methods(list(self._plans.values()))
        self.operators = tuple(sorted({k for plan in self._plans.values() for k in plan.kernels}))
        """The kernels that it calls, such as `aten::add.out`."""
        calls = [each for method in self.methods for each in method.instructions]
        self.delegates = tuple(sorted({c.name for c in calls if c.engine in ("npu", "delegate")}))

    def method(self, name: str | None = None) -> Method:
        """By default `forward`, or else the only method."""
        if name is None and len(self.methods) == 1:
            return self.methods[0]
        for method in self.methods:
            if method.name == (name or "forward"):
                return method
        raise ModelFailure(
            f"{self.name} has no method {name or 'forward'!r}.",
            hint=f"Name one of: {', '.join(self._plans)}.",
        )

    def constant(self, index: int, method: str | None = None) -> Array:
        """The content of a constant tensor, or the initial content of a state."""
        plan = self._plans[self.method(method).name]
        spec = plan.values[index]
        if index not in plan.contents or not isinstance(spec, TensorSpec):
            raise ModelFailure(f"Value {index} of {self.name} has no content in the program.")
        start = plan.contents[index]
        return from_bytes(memoryview(self.pte)[start : start + spec.nbytes], spec)

    def method_names(self, method: MethodNames, samples: int) -> list[str]:
        """The method that each of so many samples is for."""
        names = [method] * samples if isinstance(method, str | None) else list(method)
        if len(names) != samples:
            raise ModelFailure(
                f"method= has {len(names)} names for {samples} samples.",
                hint="Give one name, or one for each sample.",
            )
        return [self.method(name).name for name in names]


def unbundled(data: bytes, name: str) -> tuple[bytes, tuple[_bundle.BundledCase, ...]]:
    """The .pte in a bundled program, and its cases. A plain .pte has none."""
    with reporting_damage(name):
        return _bundle.unbundle(data) if data[4:8] == _bundle.IDENTIFIER else (data, ())


def read_file(path: Path) -> bytes:
    try:
        _require_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            return file.read(MAX_PROGRAM_BYTES + 1)
    except OSError as error:
        raise ModelFailure(
            f"The program {path} cannot be read: {error.strerror}.", hint="Check the path."
        ) from error


def require_no_lfs_pointer(start: bytes, name: object) -> None:
    """`start` is the first bytes of a file, or all of them."""
    if start.startswith(b"version https://git-lfs."):
        raise ModelFailure(
            f"{name} is a Git LFS pointer, and not the file that it stands for.",
            hint="Run `git lfs pull` in its repository.",
        )


def _require_size(size: int, name: str) -> None:
    if size > MAX_PROGRAM_BYTES:
        raise ModelFailure(
            f"{name} has {size:,} bytes; the limit for a program is {MAX_PROGRAM_BYTES:,}.",
            hint="Quantize the model, or test a smaller one.",
        )


def _require_pte(data: bytes, name: str) -> None:
    _require_size(len(data), name)
    found = data[4:8]
    if found == IDENTIFIER:
        return
    require_no_lfs_pointer(data, name)
    if found[:2] in (b"ET", b"BP") and found[2:].isdigit():
        raise ModelFailure(
            f"{name} is in the format {found.decode()}, not ET12 or the bundled BP08.",
            hint="Export it with the ExecuTorch release that the firmware is built from.",
        )
    reason = f"bytes 4 to 7 are {found!r}, not ET12" if len(data) >= 8 else f"{len(data)} bytes"
    raise ModelFailure(
        f"{name} is not a .pte ({reason}).",
        hint="Pass the file that holds to_executorch().buffer, or the nn.Module itself.",
    )


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (Damaged, IndexError) as error:
        reason = error if isinstance(error, Damaged) else "it refers to an entry that it lacks"
        raise ModelFailure(
            f"{name} is cut short or damaged: {reason}.", hint="Copy or export it again."
        ) from error


def _methods(plans: list[Plan]) -> tuple[Method, ...]:
    constants = {
        plan.name: value.value
        for plan in plans
        if not plan.instructions and len(plan.outputs) == 1
        if isinstance(value := plan.values[plan.outputs[0]], ScalarSpec)
    }
    methods = []
    for plan in plans:
        flow = trace_dataflow(plan)
        methods.append(
            Method(
                name=plan.name,
                values=with_quantization(plan, flow, constants),
                inputs=plan.inputs,
                outputs=plan.outputs,
                instructions=flow.instructions,
                planned_bytes=plan.planned_bytes,
                state=flow.state,
                views=flow.views,
                locations=plan.locations,
                unset_state=tuple(index for index in flow.state if index not in plan.contents),
                state_names={i: plan.names[i] for i in flow.state if i in plan.names},
            )
        )
    return tuple(methods)
