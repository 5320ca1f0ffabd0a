"""ExecuTorch's converter to TFLite, and NXP's compiler behind it, which may crash or hang."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from traceback import walk_tb
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from harness._graphs import (
    is_conversion,
    origin_fields,
    origin_number,
    origin_text,
    short_name,
    short_name_of,
)
from harness._system import call_isolated
from harness.errors import BenchFault, ModelFailure, Unsupported
from harness.flows._partition import CompiledLayer, CompiledLayers, Partition

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import Node

    from harness.flows._tflite_partition import TflitePartition

TARGET = "imxrt700"
# How ExecuTorch says that the compiler ran, and left operators that it cannot take.
_REFUSAL = ("Model converted with", "Model compiled with")
_LINES_SHOWN = 5
_LAYERS_SHOWN = 8


class _CompilerFailed(Exception):
    def __init__(self, how: str, detail: str, output: bytes = b"") -> None:
        """`how` is "crashed", "hung" or "refused"."""
        self.how, self.detail, self.output = how, detail, output

    @property
    def is_of_empty_graph(self) -> bool:
        """Whether the compiler only found that there is nothing to compute."""
        return self.how == "refused" and "`0` operators" in self.detail


def partition_class() -> type[TflitePartition]:
    try:
        from harness.flows._tflite_partition import TflitePartition
    except ImportError as error:
        raise BenchFault(
            f"The NPU's reference is LiteRT, which cannot be imported: {error}.",
            hint="In the harness's checkout, run: pip install '.[neutron]'",
        ) from error
    return TflitePartition


@contextmanager
def keeping_partitions(seconds: float) -> Iterator[Mapping[bytes, Partition]]:
    """Collects each partition's TFLite, and gives NXP's compiler `seconds` for each."""
    from executorch.backends.nxp.nxp_backend import EdgeProgramToIRConverter, NeutronBackend

    convert, preprocess = EdgeProgramToIRConverter.convert_program, NeutronBackend.preprocess
    manager, method = _manager()
    run_compiler = getattr(manager, method)
    kept: dict[bytes, Partition] = {}
    converted: list[TflitePartition] = []
    printed = b""

    def converting(converter: Any, program: ExportedProgram, *args: Any, **kwargs: Any) -> Any:
        with _noting_suspect(program):
            result = convert(converter, program, *args, **kwargs)
        converted.append(_partition(program, *result[:3]))
        return result

    def compiling(*args: Any, **kwargs: Any) -> bytes:
        nonlocal printed
        model, printed = _isolated(partial(run_compiler, *args, **kwargs), seconds)
        # ExecuTorch captures this, and reads from it which kernel belongs to which operator.
        with open(1, "wb", closefd=False) as captured:
            captured.write(printed)
        return model

    def preprocessing(program: ExportedProgram, specs: Any) -> Any:
        converted.clear()
        try:
            with _noticing_refusal(lambda: printed), patch.object(manager, method, compiling):
                result = preprocess(program, specs)
        except _CompilerFailed as failed:
            values = {each.key: bytes(each.value) for each in specs}
            raise _explained(failed, converted[-1], program, values, seconds) from None
        kept[bytes(result.processed_bytes)] = converted[-1]
        return result

    with (
        patch.object(EdgeProgramToIRConverter, "convert_program", converting),
        patch.object(NeutronBackend, "preprocess", staticmethod(preprocessing)),
    ):
        yield kept


def compile_layers(
    partition: TflitePartition, specs: Mapping[str, bytes], seconds: float
) -> CompiledLayers:
    """The compiler refuses a layer that does nothing alone, so that joins its neighbour."""
    network, done = partition.network, list[tuple[list[int], CompiledLayer]]()
    waiting = partition.layer_groups[::-1]
    while waiting:
        part = partition.part(group := waiting.pop())
        try:
            processed = _compile(part, specs, seconds)
        except _CompilerFailed as failed:
            if failed.how != "refused" or not (waiting or done):
                raise ModelFailure(
                    f"NXP's compiler {failed.how} on {part.operators} alone: {failed.detail}."
                ).because(kind="compiler error", culprit="delegate", stage="lower") from None
            waiting.append(group + waiting.pop() if waiting else done.pop()[0] + group)
        else:
            done.append((group, CompiledLayer(part, processed, *network.ends(group))))
    layers = [layer for _, layer in done]
    used = [*network.inputs, *(index for layer in layers for index in layer.outputs)]
    tensors = {index: network.tensor(index)[1:] for index in used}
    return CompiledLayers(layers, tensors, network.inputs, network.outputs)


@contextmanager
def _noting_suspect(program: ExportedProgram) -> Iterator[None]:
    """Notes in an error of the converter the node that it is about.

    The converter's last steps hold TFLite operators and no nodes. Its verifier warns of each one
    that is wrong, and raises only at the end.
    """
    from executorch.backends.nxp.backend.ir import logger

    warn, frames = logger.w, list[Mapping[str, Any]]()

    def warning(*args: Any, **kwargs: Any) -> None:
        frames.append(dict(sys._getframe(1).f_locals))
        warn(*args, **kwargs)

    try:
        with patch.object(logger, "w", warning):
            yield
    except Exception as error:
        frames += reversed([frame.f_locals for frame, _ in walk_tb(error.__traceback__)])
        nodes = {node.meta.get("debug_handle", -1): node for node in _own_nodes(program)}
        held = (getattr(x, "tmp_edge_debug_handle", None) for own in frames for x in own.values())
        suspects = [nodes[handle] for handle in held if isinstance(handle, int) and handle in nodes]
        if suspects or len(nodes) == 1:
            vars(error)["suspect_node"] = (suspects or list(nodes.values()))[0]
        raise


def _manager() -> tuple[Any, str]:
    """Returns ExecuTorch's class that calls the compiler, and its method. 1.6 renamed both."""
    from executorch.backends.nxp import nxp_backend

    if hasattr(nxp_backend, "NeutronCompilerManager"):
        return nxp_backend.NeutronCompilerManager, "compile"
    return nxp_backend.NeutronConverterManager, "convert"


def _isolated(run_compiler: Callable[[], bytes], seconds: float) -> tuple[bytes, bytes]:
    """Returns the compiled model, and what the compiler printed."""
    call = call_isolated(run_compiler, seconds)
    if call.timed_out:
        raise _CompilerFailed("hung", f"it was stopped after {seconds:g} s", call.output)
    if call.result is None:
        raise _CompilerFailed("crashed", call.error.rstrip("."), call.output)
    return call.result, call.output


@contextmanager
def _noticing_refusal(printed: Callable[[], bytes]) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if (said := str(next(iter(error.args), ""))).startswith(_REFUSAL):
            raise _CompilerFailed("refused", said.rstrip("."), printed()) from error
        raise


def _compile(part: TflitePartition, specs: Mapping[str, bytes], seconds: float) -> bytes:
    """Returns the delegate's payload for a TFLite model whose tensors need no transposing."""
    from executorch.backends.nxp.backend.data_format import DataFormat
    from executorch.backends.nxp.nxp_backend import PayloadComposer

    manager, method = _manager()
    network, fetches = part.network, specs.get("fetch_constants_to_sram") == b"True"
    target = specs.get("target", TARGET.encode()).decode()
    run_compiler = partial(getattr(manager(), method), network.tflite, target, "layer", fetches)
    model, printed = _isolated(run_compiler, seconds)
    formats = {
        side: {network.tensor(index)[0]: DataFormat.FORMATLESS for index in indexes}
        for side, indexes in (("inputs", network.inputs), ("outputs", network.outputs))
    }
    with _noticing_refusal(lambda: printed):
        return bytes(PayloadComposer().get_binary_payload(formats, model))


def _explained(
    failed: _CompilerFailed,
    partition: TflitePartition,
    program: ExportedProgram,
    specs: Mapping[str, bytes],
    seconds: float,
) -> ModelFailure:
    """Compiles each layer alone, to find the first on which the compiler fails in the same way."""
    files = {"model.tflite": partition.network.tflite, "compiler-output.txt": failed.output}
    guilty = partition if partition.is_one_layer else None
    for part in () if guilty else map(partition.part, partition.layer_groups):
        try:
            _compile(part, specs, seconds)
        except _CompilerFailed as again:
            if again.how == failed.how and not again.is_of_empty_graph:
                guilty, files["layer.tflite"] = part, part.network.tflite
                break
    nodes = {origin_number(node): node for node in _own_nodes(program)}
    suspects = [nodes[number] for number in (guilty or partition).origins]
    kind = Unsupported if failed.how == "refused" else ModelFailure
    verb = {"refused": "refused", "hung": "hung on", "crashed": "crashed on"}[failed.how]
    failure = kind(
        f"NXP's compiler {verb} a partition that ExecuTorch's converter made: {failed.detail}.",
        hint=f"Report it to NXP. To get past it, give {_keeping(suspects if guilty else [])}.",
    ).because(kind="compiler error", culprit="delegate", stage="lower")
    if failed.how == "hung":
        failure.because(kind="hang").hint += " If it is only slow, raise compiler_timeout."
    if guilty:
        where = ", ".join(map(origin_text, suspects)) or "an operator that a pass added"
        failure.add("diagnosis", f"It does so on one layer alone: {where}, as {guilty.operators}.")
        fields = origin_fields(suspects[0]) if suspects else (guilty.operators,)
        failure.because(**dict(zip(("operator", "layer", "source"), fields, strict=False)))
    else:
        listed = ", ".join(map(origin_text, suspects[:_LAYERS_SHOWN]))
        more = ", and more" if len(suspects) > _LAYERS_SHOWN else ""
        failure.add("diagnosis", f"It does so on no layer alone. The partition has {listed}{more}.")
        failure.because(check=f"NXP's compiler ({failed.how})")
    if last := failed.output.decode(errors="replace").strip().splitlines()[-_LINES_SHOWN:]:
        failure.add("details", "Its last output:", *(f"  {line}" for line in last))
    failure.files = files
    return failure


def _keeping(nodes: Sequence[Node]) -> str:
    """Returns the option that keeps these operators off the NPU."""
    names = [layer or short_name(operator) for operator, layer, _ in map(origin_fields, nodes)]
    return f"keep_on_cpu={list(dict.fromkeys(names))}" if names else "some to keep_on_cpu="


def _own_nodes(program: ExportedProgram) -> list[Node]:
    """Returns the nodes that compute one of the model's operators."""
    known = (node for node in program.graph.nodes if origin_number(node) >= 0)
    return [x for x in known if x.op == "call_function" and not is_conversion(short_name_of(x))]


def _partition(
    program: ExportedProgram, tflite: bytes, formats: Any, operators: Mapping[int, Sequence[int]]
) -> TflitePartition:
    """`operators` has the TFLite operators that each debug handle of the graph became."""
    from harness.flows._tflite_partition import TensorLayout

    shapes = {node.name: getattr(node.meta.get("val"), "shape", ()) for node in program.graph.nodes}

    if not all(isinstance(size, int) for shape in shapes.values() for size in shape):
        raise Unsupported(
            "ExecuTorch's partitioner gave the NPU operators whose shapes are dynamic, and the "
            "NPU's microcode is for fixed shapes.",
            hint=f"Leave out dynamic_shapes=, or give {_keeping(_own_nodes(program))}.",
        ).because(
            kind="compiler error", culprit="executorch", stage="lower", check="dynamic shapes"
        )

    def ports(names: Sequence[Any], side: str) -> list[TensorLayout]:
        return [
            TensorLayout(list(shapes[name]), formats[side][name].is_channels_last())
            for name in names
        ]

    origins = {
        at: origin_number(node)
        for node in _own_nodes(program)
        for at in operators.get(node.meta.get("debug_handle", -1), ())
    }
    signature = program.graph_signature
    inputs, outputs = (
        ports(signature.user_inputs, "inputs"),
        ports(signature.user_outputs, "outputs"),
    )
    return partition_class()(bytes(tflite), inputs, outputs, origins)
