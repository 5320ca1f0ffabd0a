"""Runs stand-in Neutron programs on a machine that cannot build the RT700's image.

PyTorch runs the kernels, and the model of the chip's NPU the delegate calls.
"""

import numpy as np

from harness.lab import load_lab
from harness.program import as_samples, run_kernel
from harness.run import Board, Run, Step
from harness.verdict._interpreter import look_up
from tests.support.rt700.npu import network_of

_MICROCODE_BYTES = 96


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
                found = {index: look_up(method, values, index) for index in each.inputs}
                inputs = {index: array for index, array in found.items() if array is not None}
                if each.engine == "npu":
                    outputs = self._on_npu(program, each, inputs)
                else:
                    outputs = dict(run_kernel(program, each, inputs))
                if self._tamper:
                    self._tamper(each, outputs)
                values.update(outputs)
                steps.append(Step(each, inputs, outputs))
            yield tuple(look_up(method, values, index) for index in method.outputs), tuple(steps)

    def _on_npu(self, program, call, inputs):
        """Reads the payload as NeutronBackend.cpp does. Its header marks what is channels-last."""
        span = program._plans["forward"].payloads[call.index]
        payload, method = program.pte[span.start : span.stop], program.method()
        flags = iter(payload[3:])
        given = [inputs[index] for index in call.arguments[: payload[0]]]
        given = [(np.moveaxis(x, 1, -1) if next(flags) else x).tobytes() for x in given]
        tflite = payload[payload.index(b"nMCd") + _MICROCODE_BYTES :]
        outputs = {}
        results = network_of(tflite, self._behaviour).run(given)
        for index, content in zip(call.outputs, results, strict=True):
            spec = method.values[index]
            flat, shape = np.frombuffer(content, spec.dtype).copy(), spec.shape
            if next(flags):
                outputs[index] = np.moveaxis(flat.reshape(shape[0], *shape[2:], shape[1]), -1, 1)
            else:
                outputs[index] = flat.reshape(shape)
        return outputs
