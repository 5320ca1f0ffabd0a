"""The shapes at which NXP's own tests in ExecuTorch 1.5 expect the NPU or its compiler to fail.

Each is named for NXP's ticket. Those that are too large for the RT700's pools or for an emulator
are left out. So are the transposed convolutions of AIR-14852 and 14853 that would fit, whose output
padding PyTorch's own kernel refuses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from harness.models._case import Case
from harness.models.catalogue._builder import BOTH, NEUTRON, OpSpec, function


def cases() -> Iterator[Case]:
    tall = OpSpec("conv2d", partial(nn.Conv2d, 3, 9, (4096, 1), stride=1), BOTH)
    yield tall.case("air-14679", (3, 3, 4100, 1))
    for variant, shape in (("rank-2", (36, 409)), ("rank-3", (1, 43, 183))):
        prelu = OpSpec("prelu", partial(_linear_and_prelu, shape[-1]), NEUTRON)
        yield prelu.case(f"air-14737-{variant}", shape)
    for variant, dim in (("batch", 0), ("height", 2), ("batch-and-width", (0, 3))):
        mean = OpSpec("mean", function(_on_image(torch.mean), dim=dim), NEUTRON)
        yield mean.case(f"air-14726-{variant}", (1, 7, 3, 3))
    for name, extreme in (("maximum", torch.maximum), ("minimum", torch.minimum)):
        yield OpSpec(name, function(extreme), BOTH).case("air-14864-vector", (4,), (4, 4))
        of_images = OpSpec(name, function(_on_image(extreme)), BOTH)
        yield of_images.case("air-14864-row", (1, 8, 1, 67), (1, 8, 5, 67))


def _linear_and_prelu(features: int) -> nn.Module:
    prelu = nn.PReLU()
    nn.init.uniform_(prelu.weight, -1, 1)
    return nn.Sequential(nn.Linear(features, features), prelu)


def _on_image(operator: Callable[..., Any]) -> Callable[..., Any]:
    """A pool of one pixel changes nothing, and makes the converter take its input for an image."""
    return lambda x, *others, **options: operator(torch.max_pool2d(x, 1), *others, **options)
