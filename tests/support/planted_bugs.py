"""Bugs with ordinary triggers, for generated graphs to find."""

import os
import signal
import time

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass

from harness.flows import Flow
from harness.flows._int8_quantizer import Int8Quantizer
from harness.fuzz._operators import OPERATORS, operators_named


class ForgetsUpperBound(ExportPass):
    """Takes every hardtanh that starts at zero for a relu6."""

    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.hardtanh.default and args[1:2] == (0.0,):
            args = (args[0], 0.0, 6.0)
        return super().call_operator(op, args, kwargs, meta)


class MirrorsWithoutBias(Int8Quantizer):
    """Mirrors the input of a convolution that has no bias."""

    def transform_for_annotation(self, model):
        for node in model.graph.find_nodes(
            op="call_function", target=torch.ops.aten.conv2d.default
        ):
            if len(node.args) < 3 or node.args[2] is None:
                with model.graph.inserting_before(node):
                    flipped = model.graph.call_function(
                        torch.ops.aten.flip.default, (node.args[0], [3])
                    )
                flipped.meta = dict(node.args[0].meta)
                node.update_arg(0, flipped)
        model.recompile()
        return model


class DiesOrHangs(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == ops.edge.aten.sin.default:
            os.kill(os.getpid(), signal.SIGABRT)
        if op == ops.edge.aten.cos.default:
            time.sleep(600)
        return super().call_operator(op, args, kwargs, meta)


WRONG_PASS = Flow("wrong-pass", base="float", passes=[ForgetsUpperBound])
WRONG_QUANTIZER = Flow("wrong-quantizer", base="int8", quantizer=MirrorsWithoutBias)
UNSTEADY = Flow("unsteady", base="float", passes=[DiesOrHangs])


def draw_for_planted_bugs(monkeypatch):
    """Has graphs meet the planted bugs often and no real one, whatever the seed."""
    monkeypatch.setattr("harness.fuzz._generator.DRAWN", operators_named(["neg", "abs", "relu"]))
    monkeypatch.setattr("harness.fuzz._generator._Growth._dtype", lambda *_: torch.float32)
    monkeypatch.setattr("harness.fuzz._steering._LEAST_CHANCE", 1)
    monkeypatch.setitem(OPERATORS["hardtanh"].arguments, "min_val", (-1.0, *[0.0] * 9))
