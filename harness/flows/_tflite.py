"""A TFLite model in LiteRT: whole and exact, or layer by layer with any rounding."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.tools import flatbuffer_utils

from harness._system import without_stderr
from harness.flows._partition import Array

Rounding: TypeAlias = Callable[[Array], Array]
"""A rounding turns a layer's real results, measured in quantization steps, into integers."""

_ABSENT = -1
# A result this close to an integer is that integer: it was copied, clamped or is padding.
_FLOAT_ERROR_IN_STEPS = 1e-3


class Network:
    def __init__(self, tflite: bytes) -> None:
        self.tflite = tflite

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs the model with LiteRT's reference kernels, which define TFLite's arithmetic."""
        return _invoke(self._interpreter, inputs)

    def run_layers(
        self,
        inputs: Sequence[Array],
        compute: Callable[[TfliteLayer, list[Array]], Sequence[Array]],
    ) -> list[Array]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for layer in self.layers:
            results = compute(layer, [values[index] for index in layer.inputs])
            values.update(zip(layer.outputs, results, strict=True))
        return [values[index] for index in self.outputs]

    def part(self, group: Sequence[int]) -> Network:
        """Returns the operators with these numbers as a model of their own."""
        layers = [self.layers[at] for at in group]
        return Network(_model_of(self._model, layers, *self.ends(group), real=False))

    def ends(self, group: Sequence[int]) -> tuple[list[int], list[int]]:
        """Returns the tensors that these operators take from others, and that they give others."""
        read = dict.fromkeys(index for at in group for index in self.layers[at].inputs)
        written = [index for at in group for index in self.layers[at].outputs]
        others = (layer for at, layer in enumerate(self.layers) if at not in group)
        wanted = {*self.outputs, *(index for layer in others for index in layer.inputs)}
        given = [index for index in written if index in wanted or index not in read]
        return [index for index in read if index not in written], given

    @property
    def inputs(self) -> list[int]:
        return list(self._model.subgraphs[0].inputs)

    @property
    def outputs(self) -> list[int]:
        return list(self._model.subgraphs[0].outputs)

    def tensor(self, index: int) -> tuple[str, str, tuple[int, ...]]:
        """Returns its name, dtype and shape."""
        tensor = self._model.subgraphs[0].tensors[index]
        return tensor.name.decode(), _dtype(tensor).name, tuple(map(int, _shape(tensor)))

    @property
    def is_whole(self) -> bool:
        """Whether something computes each tensor that is read or returned."""
        read = {*self.outputs, *(index for layer in self.layers for index in layer.inputs)}
        return read <= {*self.inputs, *(index for layer in self.layers for index in layer.outputs)}

    @cached_property
    def layers(self) -> list[TfliteLayer]:
        return [TfliteLayer(self._model, each) for each in self._model.subgraphs[0].operators]

    @cached_property
    def _model(self) -> Any:
        return flatbuffer_utils.convert_bytearray_to_object(self.tflite)

    @cached_property
    def _interpreter(self) -> Any:
        return _load(self.tflite, OpResolverType.BUILTIN_REF)


class TfliteLayer:
    """One operator of a TFLite model. `inputs` leaves out its constants."""

    def __init__(self, model: Any, operator: Any) -> None:
        self._model, self.operator = model, operator
        self._tensors = model.subgraphs[0].tensors
        self.operands = [index for index in dict.fromkeys(operator.inputs) if index != _ABSENT]
        self.inputs = [index for index in self.operands if _content(model, index) is None]
        self.outputs = list(operator.outputs)
        self.kind: str = flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex)
        self.output_names: list[str] = [self._tensors[i].name.decode() for i in self.outputs]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return _invoke(self._exact, inputs)

    def run_rounding(self, inputs: Sequence[Array], rounding: Rounding) -> list[Array]:
        """Computes in real numbers, and leaves the last step to `rounding`."""
        tensors = [self._tensors[index] for index in self.outputs]
        if not all(map(_is_quantized, tensors)):
            return self.run(inputs)
        real = [_dequantized(self._tensors[i], x) for i, x in zip(self.inputs, inputs, strict=True)]
        if self.kind != "QUANTIZE":
            real = _invoke(self._real, real)
        return [_quantized(*pair, rounding) for pair in zip(tensors, real, strict=True)]

    @cached_property
    def _exact(self) -> Any:
        return _load(self._alone(real=False), OpResolverType.BUILTIN_REF)

    @cached_property
    def _real(self) -> Any:
        return _load(self._alone(real=True), OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)

    def _alone(self, *, real: bool) -> bytes:
        return _model_of(self._model, [self], self.inputs, self.outputs, real=real)


def _content(model: Any, index: int) -> Array | None:
    tensor = model.subgraphs[0].tensors[index]
    data = model.buffers[tensor.buffer].data
    if data is None or not len(data):
        return None
    return np.frombuffer(data, _dtype(tensor)).reshape(_shape(tensor))


def _model_of(
    model: Any,
    layers: Sequence[TfliteLayer],
    inputs: Sequence[int],
    outputs: Sequence[int],
    *,
    real: bool,
) -> bytes:
    """Returns a TFLite model that holds only these operators, in float if `real`."""
    used = dict.fromkeys(index for layer in layers for index in (*layer.operands, *layer.outputs))
    position = {index: place for place, index in enumerate(used)}
    tensors, buffers = [], [schema.BufferT()]
    for index in used:
        tensor, content = copy.copy(model.subgraphs[0].tensors[index]), _content(model, index)
        if real and _is_quantized(tensor):
            content = None if content is None else _dequantized(tensor, content)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
        tensor.buffer = 0 if content is None else len(buffers)
        if content is not None:
            buffers.append(schema.BufferT(data=np.frombuffer(content.tobytes(), np.uint8)))
        tensors.append(tensor)
    operators = [copy.copy(layer.operator) for layer in layers]
    codes = list(dict.fromkeys(operator.opcodeIndex for operator in operators))
    for operator in operators:
        operator.opcodeIndex = codes.index(operator.opcodeIndex)
        operator.inputs = [position.get(index, _ABSENT) for index in operator.inputs]
        operator.outputs = [position[index] for index in operator.outputs]
    graph = schema.SubGraphT(
        tensors=tensors,
        inputs=[position[index] for index in inputs],
        outputs=[position[index] for index in outputs],
        operators=operators,
    )
    part = schema.ModelT(
        version=model.version,
        description=model.description,
        operatorCodes=[model.operatorCodes[code] for code in codes],
        subgraphs=[graph],
        buffers=buffers,
    )
    return bytes(flatbuffer_utils.convert_object_to_bytearray(part))


def _load(tflite: bytes, kernels: Any) -> Any:
    # It warns of each buffer that the converter left unaligned. Its errors are raised.
    with without_stderr():
        interpreter = Interpreter(model_content=tflite, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
    return interpreter


def _invoke(interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array.reshape(details["shape"]))
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def _dtype(tensor: Any) -> Any:
    return np.dtype(flatbuffer_utils.type_to_name(tensor.type).lower())


def _shape(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(tensor.shape)


def _is_quantized(tensor: Any) -> bool:
    quantization = tensor.quantization
    has_scale = (
        quantization is not None and quantization.scale is not None and len(quantization.scale) > 0
    )
    return has_scale and _dtype(tensor).kind in "iu"


def _quantization(tensor: Any) -> tuple[Array, Array]:
    """Returns the scale and the zero point, shaped to broadcast over the tensor."""
    quantization, rank = tensor.quantization, len(_shape(tensor))
    # The converter leaves a bias with the axis of its weights.
    axis = min(quantization.quantizedDimension, rank - 1)
    shape = [-1 if each == axis else 1 for each in range(rank)]
    return np.float32(quantization.scale).reshape(shape), np.float32(
        quantization.zeroPoint
    ).reshape(shape)


def _dequantized(tensor: Any, array: Array) -> Array:
    if not _is_quantized(tensor):
        return array
    scale, zero_point = _quantization(tensor)
    return np.asarray((array.reshape(_shape(tensor)).astype(np.float32) - zero_point) * scale)


def _quantized(tensor: Any, real: Array, rounding: Rounding) -> Array:
    scale, zero_point = _quantization(tensor)
    limits = np.iinfo(_dtype(tensor))
    steps = np.nan_to_num(real.reshape(_shape(tensor)) / scale)
    steps = np.clip(steps, limits.min - zero_point, limits.max - zero_point)
    nearest = np.rint(steps)
    whole = np.where(np.abs(steps - nearest) < _FLOAT_ERROR_IN_STEPS, nearest, rounding(steps))
    return np.asarray(whole + zero_point).astype(limits.dtype)
