"""Faults planted in the float graph before it is quantized, in what it computes and its state."""

import copy
import warnings

import torch
from torch import nn
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from harness import ModelFailure
from harness._graphs import origin_fields, short_name_of, state_nodes
from harness.flows import Before, Flow, find_flow
from harness.program import compile_model
from harness.verdict import check
from tests.support.mutations import Outcome
from tests.support.small_models import noise, seeded

_ACTIVATIONS = ("relu", "relu6", "hardtanh", "tanh", "sigmoid", "leaky_relu", "hardswish")
_WEIGHTED = ("conv1d", "conv2d", "conv_transpose2d", "linear")


def _held(module, node):
    owner, _, name = node.target.rpartition(".")
    return getattr(module.get_submodule(owner), name)


def _is_held(node):
    return getattr(node, "op", "") == "get_attr"


def _bypass(module, node):
    node.replace_all_uses_with(node.args[0])
    module.graph.erase_node(node)


def _scale(position, factor, part=...):
    return lambda module, node: _held(module, node.args[position]).data[part].mul_(factor)


def _flip(module, node):
    weight = _held(module, node.args[1]).data
    weight.copy_(weight.flip(1 if weight.shape[1] > 1 else -1).clone())


def _swap(_, node):
    node.args = (node.args[1], node.args[0], *node.args[2:])


def _halve_write(module, node):
    with module.graph.inserting_before(node):
        half = module.graph.call_function(torch.ops.aten.mul.Tensor, (node.args[1], 0.5))
    half.meta = dict(node.args[1].meta)
    node.update_arg(1, half)


def _drop_write(module, node):
    node.replace_all_uses_with(node.args[1])
    module.graph.erase_node(node)


def _faults(module, kind):
    """Each is a name, the node's position, and what plants it."""
    state = state_nodes(module)
    for position, node in enumerate(module.graph.nodes):
        name = short_name_of(node)
        if kind == "state":
            if name == "copy" and node.args[0] in state:
                yield "write dropped", position, _drop_write
                yield "wrong value kept", position, _halve_write
            elif name in _WEIGHTED and node.args[0] in state:
                yield "wrong weight on it", position, _scale(1, 0.9)
        elif name in _WEIGHTED and _is_held(node.args[1]):
            yield "weight 1% off", position, _scale(1, 0.99)
            yield "one channel off", position, _scale(1, 0.9, 0)
            yield "weight flipped", position, _flip
            if len(node.args) > 2 and _is_held(node.args[2]):
                yield "bias dropped", position, _scale(2, 0)
        elif name in _ACTIVATIONS:
            yield "activation dropped", position, _bypass
        elif name == "add" and isinstance(node.args[1], torch.fx.Node):
            if node.args[0].meta["val"].shape == node.meta["val"].shape:
                yield "skip dropped", position, _bypass
        elif name in ("sub", "div") and isinstance(node.args[1], torch.fx.Node):
            yield "operands swapped", position, _swap


def _outputs(module, samples):
    own = copy.deepcopy(module)
    with torch.no_grad():
        return torch.cat(
            [own(*(x.clone() for x in sample)).flatten().clone() for sample in samples]
        )


def flow_with(planted, base):
    """The pass runs first among the quantizer's own."""
    if base == "cmsis-nn":
        passes = [Before("ScalarsToAttributePass", planted)]
        return Flow("mutated", base=base, passes=passes, options={"keep_state": True})

    def quantizer():
        made = find_flow(base).backend.quantizer({})
        made.transform_for_annotation = lambda module: planted(module).graph_module
        return made

    return Flow("mutated", base=base, quantizer=quantizer)


def in_rewrite(board, case, base, random, kind="rewrite"):
    """None if the graph has no place for such a fault."""
    model, example = case.build()
    samples, chosen = [example, *case.samples(5 if kind == "state" else 1)], {}

    class PlantedRewrite(PassBase):
        def call(self, module):
            if not chosen and (faults := list(_faults(module, kind))):
                name = random.choice(sorted({name for name, _, _ in faults}))
                chosen["fault"] = random.choice([each for each in faults if each[0] == name])
            if not chosen:
                return PassResult(module, False)
            _, position, plant = chosen["fault"]
            node, before = list(module.graph.nodes)[position], _outputs(module, samples)
            # State shows where it is read, and a fused layer under the name of either part.
            is_write = short_name_of(node) == "copy"
            near = [*node.args[0].users] if is_write else [node, *node.users][:2]
            chosen["places"] = {origin_fields(each)[1:] for each in near}
            plant(module, node)
            module.recompile()
            moved = (_outputs(module, samples) - before).nan_to_num(1e30).abs().max()
            chosen["effect"] = float(moved / (1e-4 * before.abs().max()))
            return PassResult(module, True)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            program = compile_model(model, samples, flow=flow_with(PlantedRewrite(), base))
            verdict = check(board, program, samples)
            cause, message = verdict.cause, verdict.explanation
        except ModelFailure as error:
            cause, message = error.cause, error.message
    if not chosen:
        return None
    named = bool(cause) and cause.wrong_pass == "PlantedRewrite"
    named = named and (cause.layer, cause.source) in chosen["places"]
    fault, subject = chosen["fault"][0], f"{base}-{case.name} {chosen['fault'][:2]}"
    return Outcome(kind, fault, subject, bool(cause), named, chosen["effect"], message, cause)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.heard, self.remembered = nn.Linear(8, 8), nn.Linear(8, 8)
        self.register_buffer("h", torch.zeros(1, 8))

    def forward(self, x):
        h = torch.tanh(self.heard(x) + self.remembered(self.h))
        self.h.copy_(h)
        return h


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 4)
        self.register_buffer("mean", torch.full((1, 8), 0.5))

    def forward(self, x):
        mean = 0.75 * self.mean + 0.25 * x
        self.mean.copy_(mean)
        return self.head(mean)


class Window(nn.Module):
    def __init__(self):
        super().__init__()
        self.taps = nn.Linear(24, 4)
        self.register_buffer("past", torch.zeros(1, 16))

    def forward(self, x):
        frames = torch.cat([self.past, x], 1)
        self.past.copy_(frames[:, 8:])
        return self.taps(frames)


class Stacked(nn.Sequential):
    def __init__(self):
        super().__init__(Recurrent(), Recurrent())


class StatefulCase:
    def __init__(self, kind):
        self.name, self._kind = kind.__name__.lower(), kind

    def build(self):
        return seeded(self._kind).eval(), (noise(1, 8),)

    def samples(self, count):
        return [(noise(1, 8, seed=n + 1),) for n in range(count)]


STATEFUL = tuple(map(StatefulCase, (Recurrent, Smoother, Window, Stacked)))
