from types import SimpleNamespace

import flatbuffers
from executorch.backends.nxp.backend.ir.lib.tflite import (
    Buffer,
    Model,
    Operator,
    OperatorCode,
    SubGraph,
    Tensor,
)
from executorch.backends.nxp.backend.ir.lib.tflite.BuiltinOperator import BuiltinOperator

from eiq_neutron_sdk.neutron_library_utils import getNeutronTargets

_MICROCODE = b"NOT NEUTRON MICROCODE"


class CompilationContext:
    def __init__(self):
        self.targetOpts = None
        self.compilationOpts = SimpleNamespace()


def getNeutronTarget(name):
    return next(target for target in getNeutronTargets() if target.name == name)


def convertModel(tflite, context):
    """Returns one NeutronGraph operator with the inputs and outputs of the given model."""
    graph = Model.Model.GetRootAs(bytes(tflite), 0).Subgraphs(0)
    inputs = [graph.Tensors(index).Name() for index in graph.InputsAsNumpy()]
    outputs = [graph.Tensors(index).Name() for index in graph.OutputsAsNumpy()]
    builder = flatbuffers.Builder()

    def table(module, **fields):
        module.Start(builder)
        for field, value in fields.items():
            getattr(module, f"Add{field}")(builder, value)
        return module.End(builder)

    def vector(items, prepend=builder.PrependUOffsetTRelative):
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            prepend(item)
        return builder.EndVector()

    def indexes(start, count):
        return vector(range(start, start + count), builder.PrependInt32)

    artifacts = {b"microcode": _MICROCODE, b"weights": b"\0", b"kernels": b"\0"}
    buffer_of = {name: number for number, name in enumerate(artifacts, 1)}
    buffers = [table(Buffer, Data=builder.CreateByteVector(b)) for b in (b"", *artifacts.values())]
    tensors = [
        table(Tensor, Name=builder.CreateString(name), Buffer=buffer_of.get(name, 0))
        for name in [*inputs, *artifacts, *outputs, b"scratch"]
    ]
    first_output = len(inputs) + len(artifacts)
    call = table(
        Operator, Inputs=indexes(0, first_output), Outputs=indexes(first_output, len(outputs) + 1)
    )
    subgraph = table(
        SubGraph,
        Tensors=vector(tensors),
        Inputs=indexes(0, len(inputs)),
        Outputs=indexes(first_output, len(outputs)),
        Operators=vector([call]),
    )
    code = table(
        OperatorCode,
        BuiltinCode=BuiltinOperator.CUSTOM,
        CustomCode=builder.CreateString("NeutronGraph"),
    )
    model = table(
        Model, OperatorCodes=vector([code]), Subgraphs=vector([subgraph]), Buffers=vector(buffers)
    )
    builder.Finish(model, b"TFL3")
    return list(builder.Output())
