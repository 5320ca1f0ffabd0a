"""Runs stand-in Neutron programs on a machine that cannot build the RT700's image.

PyTorch runs the kernels, and the model of the chip's NPU the delegate calls.
"""

import numpy as np

from harness.lab import load_lab
from harness.program import as_samples, run_kernel
from harness.run import Board, Run, Step
from tests.support.rt700.npu import Network

# The backend's header and the stand-in's microcode.
_BYTES_BEFORE_TFLITE = 16 + 96


class HostNpuBoard(Board):
    def __init__(self, behaviour="exact", tamper=None):
        """`tamper(instruction, outputs)` may change the results of any instruction."""
        super().__init__(load_lab().benches("native"))
        self._behaviour, self._tamper = behaviour, tamper

    def run_sequence(self, program, samples, **_):
        calls = self._calls(program, samples)
        return tuple(Run(outputs, (), self.unit, self.name) for outputs, _ in calls)

    def trace(self, program, samples, **_):
        return list(self._calls(program, samples))[-1][1]

    def _calls(self, program, samples):
        method = program.method()
        values = {index: program.constant(index) for index in method.state}
        for sample in as_samples(samples):
            values.update(zip(method.inputs, program.prepare_inputs(sample), strict=True))
            steps = []
            for each in method.instructions:
                inputs = {index: values[index] for index in each.inputs if index in values}
                if each.engine == "npu":
                    outputs = self._on_npu(program, each, inputs)
                else:
                    outputs = dict(run_kernel(program, each, inputs))
                if self._tamper:
                    self._tamper(each, outputs)
                values.update(outputs)
                steps.append(Step(each, inputs, outputs))
            yield tuple(values[index] for index in method.outputs), tuple(steps)

    def _on_npu(self, program, call, inputs):
        """For one input and one output. The header says which of them are channels-last."""
        (given,), (result,), method = inputs.values(), call.outputs, program.method()
        tflite = program.partitions[method.name, call.index].saved()[".tflite"]
        header = program.pte[program.pte.index(tflite) - _BYTES_BEFORE_TFLITE :]
        given = np.moveaxis(given, 1, -1) if header[3] else given
        (content,) = Network(tflite, self._behaviour).run([given.tobytes()])
        flat, shape = np.frombuffer(content, np.int8).copy(), method.values[result].shape
        if header[4]:
            return {result: np.moveaxis(flat.reshape(shape[0], *shape[2:], shape[1]), -1, 1)}
        return {result: flat.reshape(shape)}
