"""The application that a program ships in. `export` writes it, and budgets count it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from harness._text import one_line
from harness.image import Install, Vector, application_files, blank_vector, vector_count
from harness.lab import Bench
from harness.program import (
    DTYPE_CODES,
    ClosedLoop,
    Method,
    Program,
    Quantization,
    Stream,
    TensorSpec,
    numpy_dtype,
)
from harness.run import Board, Run, pool_needs, product_placement, slowest
from harness.verdict import Verdict

# The stack beyond an inference's, for main's objects and the C library's formatting of text.
_STACK_MARGIN = 3072
# NXP's driver may keep a model's context on the heap, so with a delegate the board's size stays.
_HEAP_BYTES = 4096
_UNQUANTIZED = Quantization(1.0, 0, 0, 0)
_WORDS_OF_A_TENSOR_META = 3
_MOST_DIMENSIONS = 16
_C_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}
_LONGEST_NAME = 60
_Described: TypeAlias = tuple[str, TensorSpec | None, Quantization]


def library_name(name: str) -> str:
    """Turns a model's name into its library's namespace and header, as `kws` into `kws_model`.

    The suffix keeps it clear of C++'s keywords and the C library's functions, such as `tanh`.
    """
    stem = "_".join(re.findall(r"[a-z0-9]+", name.lower())).removesuffix("_model")
    stem = stem if stem[:1].isalpha() else f"the_{stem}"
    return f"{stem[:_LONGEST_NAME].rstrip('_')}_model"


@dataclass(frozen=True)
class Usage:
    """What runs on a board showed of a program's time and memory."""

    board: Board
    samples: Sequence[tuple[Any, ...]]
    runs: Sequence[Run]
    verdict: Verdict | None = None
    """The check's verdict, which has figures for the runs that a long check did not keep."""

    @property
    def memory(self) -> dict[str, int]:
        return {pool: max(run.memory[pool] for run in self.runs) for pool in self.runs[0].memory}

    @property
    def stack_bytes(self) -> int | None:
        earlier = int(self.verdict.metrics.get("stack_bytes", 0)) if self.verdict else 0
        return max(earlier, *(run.stack_bytes or 0 for run in self.runs)) or None

    @property
    def slowest(self) -> tuple[int, Run]:
        """The number of the slowest sample, and its run."""
        return (self.verdict and self.verdict.slowest) or slowest(enumerate(self.runs))


@dataclass(frozen=True)
class Application:
    bench: Bench
    program: Program
    method: Method
    usage: Usage | None
    """This is None if nothing was run. The arenas are then estimates, and the stack is unknown."""
    vectors: Sequence[Vector]
    feedback: Mapping[int, int]
    """For each input that is fed back, the position of the output that feeds it."""
    has_weak_vectors: bool = False
    library: str = "the_model"

    @staticmethod
    def planned(
        bench: Bench,
        program: Program,
        method: str | None,
        usage: Usage | None,
        samples: Sequence[tuple[Any, ...]],
        stream: Stream | None,
    ) -> Application:
        """Returns the application that `export` would write, with zeros in its vectors."""
        chosen, available, feedback = program.method(method), len(samples), {}
        if samples and stream and stream.is_set:
            loop = ClosedLoop(stream, program, method, samples)
            available, feedback = len(loop.utterances[0]), loop.positions
        vectors = [blank_vector(n, chosen) for n in range(vector_count(None, chosen, available))]
        return Application(bench, program, chosen, usage, vectors, feedback)

    @property
    def ram(self) -> dict[str, int]:
        """The bytes of each arena, and of an inference's stack.

        The runner's pools also hold a copy of any state, which the application does not need.
        """
        bench, program, method, usage = self.bench, self.program, self.method, self.usage
        weights = product_placement(bench.type, program).weights
        if usage:
            pools = usage.memory
        else:
            pools = {
                pool: x.nbytes for pool, x in pool_needs(bench, program, method, weights).items()
            }
        copy_of_state = sum(getattr(method.values[index], "nbytes", 0) for index in method.state)
        parts = {
            "program": len(program.pte) if bench.type.flash and weights == "sram" else 0,
            "planned": pools["planned"] - copy_of_state,
            "method": pools["method"],
            "temp": max(pools["temp"], self._least_temp),
            "stack": (usage and usage.stack_bytes) or 0,
        }
        return {name: nbytes for name, nbytes in parts.items() if nbytes}

    @property
    def _least_temp(self) -> int:
        """The smallest temp arena in which ExecuTorch can look up a kernel.

        With less it uses the method arena, and never frees what it took.
        """
        word = 8 if self.bench.type.cpu == "host" else 4
        arguments = max((len(each.arguments) for each in self.method.instructions), default=0)
        return arguments * (_WORDS_OF_A_TENSOR_META * word + _MOST_DIMENSIONS)

    @property
    def kernels(self) -> frozenset[str]:
        return Install(self.bench).table_entries(self.program)

    def files(self) -> dict[str, bytes]:
        """Returns the files of its project, including the program and the vectors."""
        stored = {each.file: each.content for vector in self.vectors for each in vector.tensors}
        variables = {
            "model": self._model(),
            "layout": self._layout(),
            "vectors": self.vectors,
            "has_weak_vectors": self.has_weak_vectors,
        }
        tested = self.usage.board.evidence().image if self.usage else None
        project = application_files(
            self.bench, self.program, self.kernels, tested, self.library, variables
        )
        embedded = {"model.pte": self.program.pte, "generated/first_state.bin": self._first_state()}
        return project | stored | embedded

    def _first_state(self) -> bytes:
        """Returns the first vector's inputs that are fed back, each padded to 8 bytes."""
        state = b""
        for position in self.feedback:
            first, spec = self.vectors[0].inputs[position], self._spec(self.method.inputs[position])
            assert first and spec, "only tensors are fed back"
            state += first.content.ljust(-(-spec.nbytes // 8) * 8, b"\0")
        return state

    def _model(self) -> dict[str, Any]:
        """Returns the variables for model.h.

        The application prints the names, so each is kept to one line.
        """
        program, method, usage, ram = self.program, self.method, self.usage, self.ram

        def described(names: Sequence[str], indexes: Sequence[int]) -> list[_Described]:
            pairs = zip(names, map(self._spec, indexes), strict=True)
            return [(one_line(name), spec, _quantization(spec)) for name, spec in pairs]

        specs = [spec for i in (*method.inputs, *method.outputs) if (spec := self._spec(i))]
        inputs = described(program.input_names(method.name), method.inputs)
        outputs = described(program.output_names(method.name), method.outputs)
        given = [n for n, (_, spec, _) in enumerate(inputs) if spec and n not in self.feedback]
        parameters = [_parameter(f"input{n}", *inputs[n][:2], "const ") for n in given]
        parameters += [_parameter(f"output{n}", *each[:2]) for n, each in enumerate(outputs)]
        return {
            "name": one_line(program.name),
            "method": method.name,
            "program_bytes": len(program.pte),
            "crc32": zlib.crc32(program.pte),
            "measured_on": usage.board.name if usage else "",
            "stand_in": usage.runs[0].provenance.stand_in if usage and program.delegates else "",
            "planned": method.planned_bytes,
            "method_bytes": ram.get("method", 0),
            "temp_bytes": ram.get("temp", 0),
            "stack_bytes": ram.get("stack", 0),
            "most_dimensions": max([1, *(len(spec.shape) for spec in specs)]),
            "dtypes": {name: DTYPE_CODES[name] for name in sorted({spec.dtype for spec in specs})},
            "element_bytes": {spec.dtype: numpy_dtype(spec.dtype).itemsize for spec in specs},
            "inputs": inputs,
            "outputs": outputs,
            "given": given,
            "parameters": parameters,
            "feedback": list(self.feedback.items()),
        }

    def _layout(self) -> dict[str, Any]:
        board, ram = self.bench.type, self.ram
        is_chip, placement = board.flash is not None, product_placement(board, self.program)
        keeps_own_stack = self.usage is not None and "stack" not in ram
        stack_bytes = -(-ram.get("stack", 0) // 32) * 32 + _STACK_MARGIN
        return {
            "program_in_ram": "program" in ram,
            "arenas_in_own_section": is_chip and not placement.cached_pools,
            "stack_bytes": 0 if keeps_own_stack else stack_bytes,
            "heap_bytes": _HEAP_BYTES if is_chip else 0,
        }

    def _spec(self, index: int) -> TensorSpec | None:
        value = self.method.values[index]
        return value if isinstance(value, TensorSpec) else None


def _parameter(name: str, label: str, spec: TensorSpec | None, const: str = "") -> dict[str, str]:
    """Describes a parameter of the library's `run`. A dtype that C++ lacks is passed as void."""
    dtype = spec.dtype if spec else ""
    element = f"{dtype}_t" if "int" in dtype else _C_TYPES.get(dtype, "void")
    return {"type": f"{const}{element}*", "name": name, "label": label, "spec": str(spec)}


def _quantization(spec: TensorSpec | None) -> Quantization:
    """Returns an integer tensor's quantization. A float tensor already holds real values."""
    is_quantized = spec and "float" not in spec.dtype
    return (spec.quantization if spec and is_quantized else None) or _UNQUANTIZED
