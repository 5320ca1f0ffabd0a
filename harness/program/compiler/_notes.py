"""What the compiler knew about a program and the .pte does not say. It is stored as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from harness.errors import ModelFailure
from harness.program.samples import Signature

_FORMAT = 1


@dataclass(frozen=True)
class OperatorOrigin:
    """An operator of the model as it was exported."""

    operator: str = ""
    module: str = ""
    source: str = ""

    def __str__(self) -> str:
        places = ", ".join(filter(None, [self.module and f"module {self.module}", self.source]))
        return f"{self.operator} ({places})" if places else self.operator


@dataclass(frozen=True)
class Part:
    """A lowered operator: a kernel call, or one of the operators inside a delegate."""

    instruction: int
    operator: str
    origin: int
    """The operator's index in `MethodNotes.origins`, or -1."""
    macs: int = 0


@dataclass(frozen=True)
class MethodNotes:
    origins: list[OperatorOrigin] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    smallest: list[list[int] | None] = field(default_factory=list)
    """The least shape of each input (None for a scalar). Empty if no shape is dynamic."""
    resizes: list[list[list[int] | None]] = field(default_factory=list)
    """The input shapes in the middle of their ranges, at the low end and at the high end."""
    signature: Signature | None = None
    written: list[int] = field(default_factory=list)
    """The positions of the inputs that it writes to, and returns ahead of the model's outputs."""
    unsteady: list[int] = field(default_factory=list)
    """The origins that draw random numbers, or are in training mode."""


@dataclass(frozen=True)
class Notes:
    name: str = ""
    flow: str = ""
    cpu: str = ""
    runnable: bool = True
    versions: dict[str, str] = field(default_factory=dict)
    methods: dict[str, MethodNotes] = field(default_factory=dict)
    backend: str = ""
    """The name of the flow's backend."""
    remarks: list[str] = field(default_factory=list)
    partition_files: list[str] = field(default_factory=list)
    """Beside the .pte, each named as `partition-METHOD-INSTRUCTION.SUFFIX`."""
    adaptations: list[str] = field(default_factory=list)

    def dump(self, pte_hash: str) -> bytes:
        return json.dumps({"format": _FORMAT, "pte_sha256": pte_hash, **asdict(self)}).encode()

    @staticmethod
    def parse(content: bytes, pte_hash: str) -> Notes:
        """Raises ValueError, KeyError or TypeError for anything but the notes of that .pte."""
        stored: dict[str, Any] = json.loads(content)
        if stored["format"] > _FORMAT:
            raise ValueError(f"it has format {stored['format']}, from a later release")
        if stored["pte_sha256"] != pte_hash:
            raise ValueError("it describes another .pte than the one beside it")
        methods = {
            name: MethodNotes(
                [OperatorOrigin(**origin) for origin in method["origins"]],
                [Part(**part) for part in method["parts"]],
                method["smallest"],
                method["resizes"],
                Signature(**method["signature"]) if method.get("signature") else None,
                method.get("written", []),
                method.get("unsteady", []),
            )
            for name, method in dict(stored["methods"]).items()
        }
        plain = {key: stored[key] for key in ("name", "flow", "cpu", "runnable", "versions")}
        optional = {
            key: stored[key]
            for key in ("backend", "remarks", "partition_files", "adaptations")
            if key in stored
        }
        return Notes(**plain, methods=methods, **optional)


def adapted_by(names: Sequence[str]) -> str:
    """The sentence that lists the adaptations that applied, or nothing if none did."""
    return f"Adapted by: {', '.join(names)}." if names else ""


def unsteady_model(name: str, at: OperatorOrigin) -> ModelFailure:
    return ModelFailure(
        f"{name} draws random numbers or is in training mode, in {at}. No reference can judge it.",
        hint="Call eval() before you export it, and give a functional dropout "
        "training=self.training. Make any other random tensor an input.",
    ).because(stage="export", operator=at.operator, layer=at.module, source=at.source)
