"""Whole networks. Only `digits` is trained; the others have seeded random weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import cast

import torch
from torch import nn

from harness.models import denoiser, digits, mlperf_tiny
from harness.models._case import Case, Inputs, find
from harness.models.cifarnet import CifarNet
from harness.models.mobilenet_v2 import MobileNetV2
from harness.models.survey import FIRST, FURTHER

__all__ = ["Case", "case", "cases", "survey"]

_BOTH = ("cmsis-nn", "neutron")
_STATISTICS_BATCH = 16


@cache
def cases() -> tuple[Case, ...]:
    image = (3, 32, 32)
    return (
        Case("digits", "", digits.trained, _digit, _BOTH, quick=True),
        _untrained("cifarnet", CifarNet, image, _BOTH, quick=True),
        _untrained("cifarnet-logits", partial(CifarNet, softmax=False), image, _BOTH),
        _untrained("ds-cnn", mlperf_tiny.DsCnn, (1, 49, 10), _BOTH, quick=True),
        _untrained("resnet8", mlperf_tiny.ResNet8, image, _BOTH),
        _untrained("mobilenet-v1", mlperf_tiny.MobileNetV1, (3, 96, 96), _BOTH),
        _untrained("autoencoder", mlperf_tiny.Autoencoder, (640,), _BOTH),
        _untrained("mobilenet-v2", MobileNetV2, (3, 64, 64), _BOTH),
        Case("denoiser", "", denoiser.Denoiser, denoiser.example, ("cmsis-nn",), feedback={"h": 1}),
    )


@cache
def survey() -> tuple[Case, ...]:
    """Thirty small networks of the usual kinds, which show what `adapt` does."""
    return tuple(_surveyed(name, *each) for name, each in {**FIRST, **FURTHER}.items())


def case(name: str) -> Case:
    return find(name, (*cases(), *survey()), "zoo")


def _surveyed(name: str, network: Callable[[], nn.Module], *shapes: tuple[int, ...]) -> Case:
    def inputs() -> Inputs:
        if name == "bag-of-words":
            return tuple(torch.randint(100, shape) for shape in shapes)
        return tuple(torch.randn(shape) for shape in shapes)

    def model() -> nn.Module:
        return network() if len(shapes) > 1 else _responsive(network(), inputs)

    return Case(name, "", model, inputs, flows=_BOTH)


def _digit() -> Inputs:
    images, _ = digits.data(held_out=False)
    return (images[torch.randint(len(images), (1,))],)


def _untrained(
    name: str,
    network: Callable[[], nn.Module],
    shape: tuple[int, ...],
    accelerated: tuple[str, ...],
    *,
    quick: bool = False,
) -> Case:
    def inputs() -> Inputs:
        # Plain noise averages out in a pooling layer, so each sample also gets a level and a gain.
        level, gain = torch.rand(2, 1, shape[0], *[1] * (len(shape) - 1))
        return ((level - 0.5) + gain * (torch.rand(1, *shape) - 0.5),)

    return Case(name, "", lambda: _responsive(network(), inputs), inputs, accelerated, quick)


def _responsive(model: nn.Module, inputs: Callable[[], Inputs]) -> nn.Module:
    """Scales a random network so that its input reaches its output.

    As PyTorch initializes it, the signal fades layer by layer until only the last bias is left,
    and any kernel before that could be wrong unseen.
    """
    batch = torch.cat([inputs()[0] for _ in range(_STATISTICS_BATCH)])

    def normalize(layer: nn.Module, given: tuple[torch.Tensor, ...], _: object) -> torch.Tensor:
        result: torch.Tensor = layer.forward(*given)
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear):
            # A power of two, so that the weights do not depend on this machine's rounding.
            layer.weight *= 2 ** -result.std().log2().round()
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.weight.uniform_(0.75, 1.25)
            # Mostly in the linear part of the ReLU, or a deep network amplifies every rounding.
            layer.bias.uniform_(0, 0.5)
        return cast(torch.Tensor, layer.forward(*given))

    hooks = [each.register_forward_hook(normalize) for each in model.modules() if _is_layer(each)]
    with torch.no_grad():
        model.eval()(batch)
    for hook in hooks:
        hook.remove()
    return model


def _is_layer(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear | nn.BatchNorm1d | nn.BatchNorm2d)
