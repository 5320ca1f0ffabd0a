"""Operators that work on each element alone."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from torch import nn

from harness.models._case import Case
from harness.models.catalogue._builder import (
    BOTH,
    CMSIS,
    IMAGE,
    NEITHER,
    NEUTRON,
    OpSpec,
    function,
)

# No multiple of a vector width, so the tail of an unrolled loop runs.
_ODD = (3, 37)
_RANK_3 = (2, 5, 7)
_CHANNELS = (1, IMAGE[1], 1, 1)


def _prelu(slopes: int) -> nn.Module:
    layer = nn.PReLU(slopes)
    nn.init.uniform_(layer.weight, 0.1, 0.6)
    return layer


_UNARY = (
    OpSpec("abs", function(torch.abs), NEUTRON),
    OpSpec("clamp", function(torch.clamp, min=-1.0, max=1.0), NEUTRON),
    OpSpec("exp", function(torch.exp), NEUTRON),
    OpSpec("gelu", nn.GELU, CMSIS),
    OpSpec("hardsigmoid", nn.Hardsigmoid, NEITHER),
    OpSpec("hardswish", nn.Hardswish, NEUTRON),
    OpSpec("hardtanh", nn.ReLU6, NEUTRON),
    OpSpec("leaky_relu", partial(nn.LeakyReLU, 0.2), NEUTRON),
    OpSpec("log", function(torch.log), BOTH, positive=True),
    OpSpec("log10", function(torch.log10), CMSIS, positive=True),
    OpSpec("log1p", function(torch.log1p), CMSIS, positive=True),
    OpSpec("log2", function(torch.log2), CMSIS, positive=True),
    OpSpec("neg", function(torch.neg), NEUTRON),
    OpSpec("prelu", partial(_prelu, 1), NEUTRON),
    OpSpec("relu", nn.ReLU, NEUTRON),
    OpSpec("rsqrt", function(torch.rsqrt), BOTH, positive=True),
    OpSpec("sigmoid", nn.Sigmoid, BOTH),
    OpSpec("silu", nn.SiLU, CMSIS),
    OpSpec("sqrt", function(torch.sqrt), CMSIS, positive=True),
    OpSpec("tanh", nn.Tanh, BOTH),
)
_BINARY = (
    OpSpec("add", function(torch.add), BOTH, arity=2),
    OpSpec("div", function(torch.div), CMSIS, arity=2, positive=True),
    OpSpec("maximum", function(torch.maximum), BOTH, arity=2),
    OpSpec("minimum", function(torch.minimum), BOTH, arity=2),
    OpSpec("mul", function(torch.mul), BOTH, arity=2),
    OpSpec("sub", function(torch.sub), BOTH, arity=2),
)


# The Cortex-M backend has these only as the last step of another operator.
_FUSED_BY_CMSIS = ("clamp", "hardsigmoid", "hardswish", "hardtanh", "relu")


def _without_cmsis(operator: OpSpec) -> tuple[str, ...]:
    return tuple(flow for flow in operator.accelerated if flow not in CMSIS)


def cases() -> Iterator[Case]:
    for operator in (*_UNARY, *_BINARY):
        fused = CMSIS if operator.name in _FUSED_BY_CMSIS else ()
        yield from operator.layouts(after_conv=fused + operator.accelerated)
        yield operator.case("odd", _ODD)
        yield operator.case("rank-3", _RANK_3)
    for operator in _BINARY:
        # CMSIS-NN's arithmetic broadcasts only over channels, and its division not at all.
        on = operator.accelerated if operator.name != "div" else NEITHER
        yield operator.case("per-channel", IMAGE, _CHANNELS, channels_last=True, on=on)
        on = on if operator.name in ("maximum", "minimum") else _without_cmsis(operator)
        yield operator.case("broadcast", _RANK_3, _RANK_3[-1:], on=on)
    yield from _with_other_arguments({each.name: each for each in (*_UNARY, *_BINARY)})


def _with_other_arguments(named: dict[str, OpSpec]) -> Iterator[Case]:
    yield named["add"].using(function(torch.add, alpha=2)).case("alpha", _ODD, on=CMSIS)
    yield named["clamp"].using(function(torch.clamp, min=0.0)).case("low-only", _ODD)
    yield named["gelu"].using(partial(nn.GELU, "tanh")).case("tanh-form", _ODD)
    yield named["hardtanh"].using(nn.Hardtanh).case("unit-range", _ODD)
    yield named["prelu"].using(partial(_prelu, IMAGE[1])).case("per-channel", IMAGE)
    for name in ("add", "div", "mul"):
        by_number = function(getattr(torch, name), other=1.5)
        yield OpSpec(name, by_number, NEUTRON).case("number", _ODD)
