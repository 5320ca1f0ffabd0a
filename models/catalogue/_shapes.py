"""Operators that move, reduce or resample elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn
from torch.nn import functional

from harness.models._case import Case
from harness.models.catalogue._builder import BOTH, IMAGE, NEITHER, NEUTRON, OpSpec, function


def cases() -> Iterator[Case]:
    for family in (_pads, _concatenations, _rearrangements, _reductions, _upsamplings):
        yield from family()


def _pads() -> Iterator[Case]:
    def pad(*amounts: int, mode: str = "constant", value: float | None = None) -> OpSpec:
        return OpSpec("pad", function(functional.pad, pad=amounts, mode=mode, value=value), BOTH)

    yield from pad(1, 1, 1, 1).layouts()
    yield pad(0, 3, 2, 1).case("uneven", IMAGE)
    yield pad(2, 1).case("rank-2", (3, 37))
    yield pad(1, 2, 0, 1).case("rank-3", (2, 5, 7))
    yield pad(0, 0, 0, 0, 3, 5).case("channels", IMAGE)
    yield pad(1, 1, 1, 1, value=1.5).case("value", IMAGE)
    yield pad(2, 1, 1, 2, mode="reflect").case("reflect", IMAGE, on=NEUTRON)


def _concatenations() -> Iterator[Case]:
    def cat(dim: int) -> OpSpec:
        return OpSpec("cat", function(lambda *parts: torch.cat(parts, dim)), NEUTRON, arity=2)

    yield from cat(1).layouts()
    yield cat(0).case("batch", IMAGE)
    yield cat(2).case("height", IMAGE)
    yield cat(3).case("width", IMAGE)
    yield cat(3).case("width-nhwc", IMAGE, channels_last=True)
    yield cat(1).case("odd", (3, 37), (3, 5))
    yield cat(1).case("three", (2, 8, 8), (2, 16, 8), (2, 8, 8))


def _rearrangements() -> Iterator[Case]:
    def moving(name: str, call: Callable[[torch.Tensor], torch.Tensor]) -> OpSpec:
        return OpSpec(name, function(call), BOTH if name == "permute" else NEUTRON)

    yield from moving("permute", lambda x: x.permute(0, 2, 3, 1)).layouts()
    yield moving("permute", lambda x: x.permute(0, 3, 1, 2)).case("to-channels-first", IMAGE)
    yield moving("permute", lambda x: x.permute(0, 1, 3, 2)).case("height-width", IMAGE)
    yield moving("permute", lambda x: x.permute(1, 0)).case("odd", (3, 37))
    yield moving("permute", lambda x: x.permute(2, 0, 1)).case("rank-3", (2, 5, 7))
    yield from moving("slice", lambda x: x[:, :, 1:7]).layouts()
    yield moving("slice", lambda x: x[:, 2:5]).case("channels", IMAGE)
    yield moving("slice", lambda x: x[:, 5:-3]).case("odd", (3, 37))
    yield moving("slice", lambda x: x[..., ::2]).case("step-2", IMAGE, on=NEITHER)
    # The partitioner does not delegate a partition that only reshapes.
    yield from moving("reshape", lambda x: x.reshape(1, -1)).layouts(nchw=NEITHER, nhwc=NEITHER)
    yield moving("reshape", lambda x: x.reshape(1, 16, 5, 12)).case("rank-4", IMAGE, on=NEITHER)
    yield moving("view", lambda x: x.view(37, 3)).case("odd", (3, 37), on=NEITHER)
    # Lowering removes it.
    yield from OpSpec("clone", function(torch.clone), NEITHER).layouts()


def _reductions() -> Iterator[Case]:
    for name in ("amax", "amin", "mean", "sum"):
        over = partial(function, getattr(torch, name))
        operator = OpSpec(name, over(dim=(2, 3), keepdim=True), BOTH if name == "mean" else NEUTRON)
        yield from operator.layouts()
        yield operator.using(over(dim=(2, 3))).case("dropped-dims", IMAGE)
        yield operator.using(over(dim=1, keepdim=True)).case("channels", IMAGE, on=NEUTRON)
        yield operator.using(over(dim=-1)).case("odd", (9, 37), on=NEUTRON)


def _upsamplings() -> Iterator[Case]:
    small = (1, 8, 5, 6)
    for mode in ("nearest", "bilinear"):
        scaling = partial(partial, nn.Upsample, mode=mode)
        operator = OpSpec(f"upsample_{mode}2d", scaling(scale_factor=2), NEUTRON)
        yield from operator.layouts(small)
        yield operator.using(scaling(scale_factor=4)).case("times-4", small)
        yield operator.using(scaling(size=(7, 11))).case("uneven", small, on=NEITHER)
