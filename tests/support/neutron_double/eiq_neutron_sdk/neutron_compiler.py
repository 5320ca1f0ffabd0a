"""Wraps a TFLite model in one NeutronGraph operator, where the weights would be.

The header has the words that ExecuTorch's NeutronBackend.cpp reads, for its payload version 1.

With STAND_IN_COMPILER_FAULT=HOW:OPERATOR,OPERATOR it fails on a model with such a TFLite operator.
HOW is crash, hang, refuse, or refuse-alone for a model that has no other operator.
"""

import os
import resource
import struct
import time
from types import SimpleNamespace

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools.flatbuffer_utils import (
    convert_bytearray_to_object,
    convert_object_to_bytearray,
    opcode_to_name,
)

from eiq_neutron_sdk.neutron_library_utils import getNeutronTargets

_MAGIC = 0x64434D6E
_MARKER = b"NOT NEUTRON MICROCODE"
_MICROCODE_BYTES = 96
_SCRATCH_BYTES = 1024
_WEIGHT_SCRATCH_BYTES = 16 * 1024
_EVENT_BYTES = 16


class CompilationContext:
    def __init__(self):
        self.targetOpts = None
        self.compilationOpts = SimpleNamespace(fetchConstantsToSRAM=False, useProfiling=False)


def getNeutronTarget(name):
    return next(target for target in getNeutronTargets() if target.name == name)


def compileModel(tflite, context):
    tflite = bytes(tflite)
    given = convert_bytearray_to_object(tflite)
    graph = given.subgraphs[0]
    if _refuses({opcode_to_name(given, each.opcodeIndex) for each in graph.operators}):
        return tflite
    inputs = [graph.tensors[index].name for index in graph.inputs]
    outputs = [graph.tensors[index].name for index in graph.outputs]
    artifacts = {
        b"microcode": _microcode(graph, len(tflite), context.compilationOpts),
        b"weights": tflite,
        b"kernels": b"\0",
    }
    buffer_of = {name: number for number, name in enumerate(artifacts, 1)}
    names = [*inputs, *artifacts, *outputs, b"scratch", b"profile", b"debug"]
    first_output = len(inputs) + len(artifacts)
    call = schema.OperatorT(
        inputs=list(range(first_output)), outputs=list(range(first_output, len(names)))
    )
    wrapped = schema.SubGraphT(
        tensors=[schema.TensorT(name=name, buffer=buffer_of.get(name, 0)) for name in names],
        inputs=call.inputs[: len(inputs)],
        outputs=call.outputs[: len(outputs)],
        operators=[call],
    )
    code = schema.OperatorCodeT(
        builtinCode=schema.BuiltinOperator.CUSTOM, customCode="NeutronGraph"
    )
    buffers = [schema.BufferT(data=np.frombuffer(b, np.uint8)) for b in (b"", *artifacts.values())]
    model = schema.ModelT(operatorCodes=[code], subgraphs=[wrapped], buffers=buffers)
    return bytes(convert_object_to_bytearray(model))


def _refuses(operators):
    how, _, names = os.environ.get("STAND_IN_COMPILER_FAULT", "").partition(":")
    if not (struck := operators.intersection(names.split(","))):
        return False
    print("Tiling", *struck, flush=True)
    if how == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    if how == "hang":
        time.sleep(3600)
    return how == "refuse" or struck == operators


def _microcode(graph, tflite_bytes, options):
    words = [0] * 16
    words[0], words[6], words[7], words[9] = _MAGIC, _MICROCODE_BYTES, tflite_bytes, _SCRATCH_BYTES
    # An event for each operator, and one for the dump of them all.
    words[10] = _EVENT_BYTES * (len(graph.operators) + 1) if options.useProfiling else 0
    words[12] = _WEIGHT_SCRATCH_BYTES if options.fetchConstantsToSRAM else 0
    words[13], words[14] = len(graph.inputs), len(graph.outputs)
    return (struct.pack("<16I", *words) + _MARKER).ljust(_MICROCODE_BYTES, b"\0")
