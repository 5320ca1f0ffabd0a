"""What a user may ask of a compilation, in a fixture, a command or the library."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any, TypeAlias

from harness._options import Flag, option
from harness.flows import Flow
from harness.program.pte import MethodNames
from harness.program.samples import Stream, shapes_in

Expectation: TypeAlias = bool | Iterable[str] | Mapping[str, int] | None

_OPERATORS = Flag("OPERATOR", repeats=True)
_NAMED = Flag("FILE.py:NAME")


@dataclass(frozen=True, kw_only=True)
class FlowOptions:
    """Keywords and flags that each set the flow's option of the same name.

    So that one test serves every flow, a flow that has no such option does without it.
    """

    adapt: bool | Iterable[str] | None = option(
        None,
        "rewrite the model into an equal one that the backend runs well: with all adaptations, "
        "or with those named",
        Flag("NAME,NAME", is_also_switch=True),
    )
    quantized_io: bool | None = option(
        None, "have the program take and return quantized integers, and not floats", Flag()
    )
    layout: str | None = option(
        None,
        "the memory layout of 4-D inputs: channels-last or contiguous (default: the flow chooses)",
        Flag("LAYOUT"),
    )
    drop_unused_constants: bool | None = option(
        None, "leave constants that no operator reads out of the program", Flag()
    )
    keep_state: bool | None = option(
        None, "keep the buffers that the model writes to out of constant folding", Flag()
    )
    cpu: str | None = option(
        None, "the CPU that cmsis-nn sizes its buffers for (default: the board's)", Flag("CPU")
    )
    delegate: bool | None = option(
        None,
        "without delegation, neutron quantizes for the NPU but runs every operator on the CPU",
        Flag(switches_off=True),
    )
    keep_on_cpu: Iterable[str] | None = option(
        None, "layers or operators that neutron must not delegate", Flag("NAME", repeats=True)
    )
    fallback: str | None = option(
        None, "cmsis-nn, to run what neutron does not delegate on Cortex-M kernels", Flag("KERNELS")
    )
    compiler_timeout: float | None = option(
        None,
        "how long NXP's compiler may take for a partition (default: 300)",
        Flag("SECONDS", float),
    )
    npu_profiling: bool | None = option(None, "have the NPU time its own kernels", Flag())


@dataclass(frozen=True, kw_only=True)
class CompileOptions(FlowOptions):
    """What turns a model into a program. One that is compiled already takes only `name`."""

    flow: Flow | str | None = option(
        None,
        "how the model is quantized and lowered (default: in a test, its "
        " `flow` or the first of --flow or float; in a command, the board's last that "
        "compiles here)",
        Flag("FLOW"),
    )
    calibration: Any = option(
        None,
        "the data to calibrate on: samples or batches, a file with a row for each, or "
        "FILE.py:NAME (default: the inputs)",
        Flag("DATA"),
    )
    dynamic_shapes: Any = option(
        None, "the sizes that may vary, as torch.export takes them", _NAMED
    )
    methods: Mapping[str, Any] | str | None = option(
        None, "further methods of the module, each with its own inputs", _NAMED
    )
    accelerated: Expectation = option(
        None, "operators that must be accelerated, by name or count; True means all", _OPERATORS
    )
    not_accelerated: Expectation = option(
        None, "operators that must not be accelerated", _OPERATORS
    )
    name: str | None = option(
        None, "the model's name in tables and messages (default: its class or file)", Flag("NAME")
    )


@dataclass(frozen=True)
class ModelAndInputs(Stream, CompileOptions):
    model: Any = option(
        MISSING,
        "a module, an ExportedProgram, a .pt2, FILE.py:NAME, MODULE:NAME, or a case of the zoo or "
        "the catalogue; or, compiled already, a Program, a .pte or a program manager",
    )
    inputs: Any = option(
        None,
        "a sample, a list of them, a DataLoader, or the files of one sample (default: those that "
        "came with the model)",
    )
    _: KW_ONLY
    method: MethodNames = option(
        None, "the method to run, or one for each sample (default: forward)", Flag("METHOD")
    )
    shape: Sequence[Any] | None = option(
        None,
        "random inputs of this shape, such as 1x3x96x96, or 1x8,8x4 for two inputs",
        Flag("SHAPE", shapes_in),
    )
