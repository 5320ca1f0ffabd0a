"""A stand-in for the Neutron NPU: LiteRT runs the TFLite that the stand-in compiler carried.

It shows that bytes reach the driver and come back, and nothing of what the real NPU computes.
neutron_driver.c is the other end of its registers, which the real chip does not have.
"""

import random
import struct
from functools import lru_cache

import numpy as np

from harness._system import without_stderr

DOORBELL = 0x404F0000
_START, _WEIGHTS, _SIZE, _INPUT, _OUTPUT, _SCRATCH, _PROFILE = range(0, 28, 4)
_DONE, _BAD_MICROCODE, _TIMEOUT = 0, 2, 9
_CALL_ARGUMENTS = 6

ROUNDINGS = ("exact", "truncating", "xnnpack")
ARITHMETIC_FAULTS = ("dropped-bias", "wrong-channel", "flipped-kernel")
FAULTS = (*ARITHMETIC_FAULTS, "no-restart", "timeout")


class Npu:
    def __init__(self, chip, behaviour):
        assert behaviour.partition(":")[0] in ROUNDINGS + FAULTS, behaviour
        self._chip = chip
        self.behaviour = behaviour
        self.runs = 0
        self.scratch_found = b""

    def reset(self):
        self.status = _DONE
        self._last_network = None
        self._forget_job()

    def _forget_job(self):
        self._size = 0
        self._weights, self._inputs, self._outputs, self._profile = [], [], [], 0

    def write_register(self, offset, value):
        if offset == _SIZE:
            self._size = value
        elif offset == _WEIGHTS:
            self._weights.append(self._read(value, self._size))
        elif offset == _SCRATCH:
            self.scratch_found = self._read(value, self._size)
            self._write(value, b"\xa5" * self._size)
        elif offset == _PROFILE:
            self._profile = value
        elif offset in (_INPUT, _OUTPUT):
            (self._inputs if offset == _INPUT else self._outputs).append(value)
        elif offset == _START:
            self.status = self._run()
            self._forget_job()

    def _run(self):
        if self.behaviour == "timeout" or not self._chip.registers.npu_powered:
            return _TIMEOUT
        try:
            network = network_of(b"".join(self._weights), self.behaviour)
        except ValueError:
            # Weights that it cannot reach: on silicon the run succeeds, and returns garbage.
            return _DONE
        if (len(self._inputs), len(self._outputs)) != network.counts:
            return _BAD_MICROCODE
        if self.behaviour == "no-restart" and network is self._last_network:
            return _DONE
        self._last_network = network
        self.runs += 1
        inputs = list(map(self._read, self._inputs, network.input_bytes))
        for address, content in zip(self._outputs, network.run(inputs), strict=True):
            self._write(address, content)
        if self._profile:
            self._write(self._profile, network.profile())
        return _DONE

    def _read(self, address, size):
        """It sees the SRAM past the core's cache, and no flash."""
        sram = self._chip.sram
        offset = sram.offset_of(address, size)
        if offset is None:
            return random.Random(address).randbytes(size)
        return sram.read_past_cache(offset, size)

    def _write(self, address, content):
        sram = self._chip.sram
        if (offset := sram.offset_of(address, len(content))) is not None:
            sram.write_past_cache(offset, content)


class Network:
    """Usable without the chip. `behaviour` is one of ROUNDINGS, or a fault of the arithmetic.

    A fault strikes every layer. As `FAULT:NAME`, it strikes only the one whose result is NAME.
    """

    def __init__(self, tflite, behaviour="exact"):
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        if tflite[4:8] != b"TFL3":
            raise ValueError("not a TFLite model")
        self._tflite = _altered(tflite, behaviour)
        # XNNPACK requantizes in floating point, where the reference kernels round twice.
        kernels = OpResolverType.BUILTIN if behaviour == "xnnpack" else OpResolverType.BUILTIN_REF
        with without_stderr():
            self._interpreter = Interpreter(
                model_content=self._tflite, experimental_op_resolver_type=kernels, num_threads=1
            )
            self._interpreter.allocate_tensors()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()
        self.counts = len(self._inputs), len(self._outputs)
        self.input_bytes = [
            int(np.prod(each["shape"])) * np.dtype(each["dtype"]).itemsize for each in self._inputs
        ]

    def run(self, inputs):
        """Takes and returns the bytes of each tensor."""
        for tensor, content in zip(self._inputs, inputs, strict=True):
            array = np.frombuffer(content, tensor["dtype"]).reshape(tensor["shape"])
            self._interpreter.set_tensor(tensor["index"], array)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(each["index"]).tobytes() for each in self._outputs]

    def profile(self):
        """A record for each operator, with made-up times, and a last one for the dump."""
        model = _unpacked(self._tflite)
        codes = [_code(model, each) for each in model.subgraphs[0].operators]
        records = [(_CALL_ARGUMENTS, code & 0xFF) for code in codes] + [(0, 0)]
        return b"".join(
            struct.pack("<4BI4BI", 0, kind, code, 0, 100 * at, 0, kind, code, 0, 100 * at + 90)
            for at, (kind, code) in enumerate(records, 1)
        )


network_of = lru_cache(maxsize=128)(Network)


def _unpacked(tflite):
    from ai_edge_litert.schema_py_generated import ModelT

    return ModelT.InitFromPackedBuf(tflite)


def _code(model, operator):
    code = model.operatorCodes[operator.opcodeIndex]
    return max(code.builtinCode, code.deprecatedBuiltinCode)


def weighted_layers(tflite):
    """The name of the result of each layer that has weights, by its place among all operators."""
    model = _unpacked(tflite)
    graph = model.subgraphs[0]
    return {
        at: graph.tensors[each.outputs[0]].name.decode()
        for at, each in enumerate(graph.operators)
        if _has_weights(model, each)
    }


def _has_weights(model, operator):
    from ai_edge_litert.schema_py_generated import BuiltinOperator as Operators

    weighted = (Operators.CONV_2D, Operators.DEPTHWISE_CONV_2D, Operators.FULLY_CONNECTED)
    return _code(model, operator) in weighted


def _altered(tflite, behaviour):
    """The model with other constants in its layers that have weights."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator as Operators

    # The arrays of the unpacked model are views, so writing to them changes `content`.
    content = bytearray(tflite)
    model = _unpacked(content)
    tensors = model.subgraphs[0].tensors

    def constant(index, dtype):
        data = model.buffers[tensors[index].buffer].data if index >= 0 else None
        return None if data is None else data.view(dtype).reshape(tensors[index].shape)

    layers = [each for each in model.subgraphs[0].operators if _has_weights(model, each)]
    behaviour, _, only = behaviour.partition(":")
    for layer in layers:
        if only and tensors[layer.outputs[0]].name.decode() != only:
            continue
        source, kernel, offsets = [*layer.inputs, -1][:3]
        weights, bias = constant(kernel, np.int8), constant(offsets, np.int32)
        if behaviour == "truncating" and bias is not None:
            scales = [tensors[each].quantization.scale for each in (source, kernel, *layer.outputs)]
            bias -= (0.5 * scales[2] / (scales[0] * scales[1])).astype(np.int32)
        elif behaviour == "dropped-bias" and bias is not None:
            bias[:] = 0
        elif behaviour == "wrong-channel" and weights is not None:
            depthwise = _code(model, layer) == Operators.DEPTHWISE_CONV_2D
            weights[(..., 0) if depthwise else 0] *= -1
        elif behaviour == "flipped-kernel" and weights is not None and weights.ndim == 4:
            weights[:] = weights[:, ::-1, ::-1].copy()
    return bytes(content)
