"""The example that a program is exported with, which decides how data is cut into samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from harness.program.pte import PteFile, TensorSpec, is_tensor
from harness.program.samples._sample import keywords_of, leaves

Shape: TypeAlias = tuple[int, ...]


def shapes_of(value: Any) -> list[Shape]:
    return [tuple(each.shape) for each in leaves(value) if is_tensor(each)]


def common_rows(shapes: Iterable[Shape]) -> int | None:
    """The size of the first dimension, if all have the same."""
    sizes = {shape[0] if shape else None for shape in shapes}
    return sizes.pop() if len(sizes) == 1 else None


def with_rows(shapes: Iterable[Shape], rows: int) -> list[Shape]:
    return [(rows, *shape[1:]) for shape in shapes]


def listed(shapes: Iterable[Shape], between: str = ", ") -> str:
    return between.join("x".join(map(str, shape)) or "a scalar" for shape in shapes)


@dataclass(frozen=True)
class Example:
    shapes: tuple[Shape, ...]
    """Of its tensors."""
    dtypes: tuple[str, ...]
    arguments: int = 0
    """How many it passes to the model. 0 if that is not known."""
    is_dynamic: bool = False
    has_feedback: bool = False
    """Whether a sample may leave out some of it."""

    @staticmethod
    def of_sample(sample: tuple[Any, ...], *, is_dynamic: bool = False) -> Example:
        tensors = [each for each in leaves(sample) if is_tensor(each)]
        arguments = len(sample) + len(keywords_of(sample))
        return Example(tuple(shapes_of(sample)), tuple(map(_dtype, tensors)), arguments, is_dynamic)

    @staticmethod
    def of_program(program: PteFile, method: str | None = None) -> Example | None:
        """None if it has several methods, and none of them is the one that is meant."""
        if not (method or len(program.methods) == 1 or "forward" in _method_names(program)):
            return None
        chosen = program.method(method)
        specs = [s for i in chosen.inputs if isinstance(s := chosen.values[i], TensorSpec)]
        return Example(
            tuple(spec.shape for spec in specs),
            tuple("float32" if spec.quantization else spec.dtype for spec in specs),
            is_dynamic=any(spec.dynamic for spec in specs),
        )

    @property
    def rows(self) -> int | None:
        return common_rows(self.shapes)

    def has(self, shapes: Iterable[Shape]) -> bool:
        """In any order, since names bind them later."""
        return Counter(shapes) <= Counter(self.shapes)

    def has_ranks(self, shapes: Iterable[Shape]) -> bool:
        return Counter(map(len, shapes)) <= Counter(map(len, self.shapes))

    def could_be_inputs(self, batch: Any) -> bool:
        """Whether each tensor is like one of the example's, however many samples it holds."""
        free = list(zip(self.shapes, self.dtypes, strict=True))
        for each in leaves(batch):
            if not is_tensor(each):
                return False
            alike = (
                (shape, dtype)
                for shape, dtype in free
                if ("float" in dtype) == ("float" in _dtype(each))
                and tuple(each.shape[1:]) in (shape, shape[1:])
            )
            if (found := next(alike, None)) is None:
                return False
            free.remove(found)
        return True


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _method_names(program: PteFile) -> list[str]:
    return [each.name for each in program.methods]
