"""Small errors planted in float kernels, on tensors whose elements range from 1e-6 to 1e4."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tests.support.mutations import BITS, FLUSH, OFFSET, RELATIVE, Change, Subject
from tests.support.small_models import Calling, seeded

_CHANGES = (
    *(Change("relative error", RELATIVE, amount=ppm) for ppm in (30, 100, 1000)),
    *(Change("offset", OFFSET, amount=billionths) for billionths in (100, 1000, 9000)),
    *(Change("flush to zero", FLUSH, amount=millionths) for millionths in (5, 100)),
    *(Change("lost bits", BITS, amount=kept) for kept in (10, 14)),
)
# Honest rounding is taken to be this many times the largest error that PyTorch is seen to have.
_MARGIN, _TRIALS = 16, 8


def wide(*shape, seed=0):
    """Rows grow from 1e-6 to 1e4, so that a sum over one is small too."""
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.logspace(-6, 4, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    return sizes * torch.randn(shape, generator=generator)


class WideCase:
    def __init__(self, name, make, *shape):
        self.name, self._make, self._shape = name, make, shape

    def build(self):
        return seeded(self._make).eval(), (wide(*self._shape),)

    def samples(self, count):
        return [(wide(*self._shape, seed=n + 1),) for n in range(count)]


def _function(name, function, shape=(32, 8)):
    return WideCase(name, lambda: Calling(function), *shape)


CASES = (
    _function("relu", torch.relu),
    _function("tanh", torch.tanh),
    _function("exp", lambda x: torch.exp(x.clamp(-13, 9))),
    _function("sqrt", lambda x: x.abs().sqrt()),
    _function("log", lambda x: x.abs().log()),
    _function("square", lambda x: x * x),
    _function("reciprocal", lambda x: 1 / (x.abs() + 1e-4)),
    _function("leaky", lambda x: functional.leaky_relu(x, 0.1).t().contiguous()),
    _function("sum", lambda x: x.sum(1)),
    _function("mean", lambda x: x.abs().mean(1)),
    _function("softmax", lambda x: x.clamp(-7, 7).softmax(1)),
    _function("cat", lambda x: torch.cat([x, -x], 1)),
    _function(
        "pools", lambda x: functional.avg_pool2d(functional.max_pool2d(x, 2), 2), (12, 2, 8, 8)
    ),
    WideCase("linear", lambda: nn.Linear(8, 8, bias=False), 32, 8),
    WideCase("conv", lambda: nn.Conv2d(2, 4, 3, bias=False), 12, 2, 6, 6),
    WideCase("layer-norm", lambda: nn.LayerNorm(8), 32, 8),
    WideCase(
        "mlp",
        lambda: nn.Sequential(
            nn.Linear(8, 16, bias=False), nn.ReLU(), nn.Linear(16, 4, bias=False)
        ),
        32,
        8,
    ),
)


class WideSubject(Subject):
    def __init__(self, board, case):
        super().__init__(board, case, "float")
        self._honest = [self._honest_rounding(*sample) for sample in self._samples]

    def in_float_kernel(self, random):
        method = self._program.method()
        calls = [each for each in method.instructions if each.engine != "control"]
        results = [method.values[call.outputs[0]] for call in calls]
        numbers = [
            number
            for number, (call, result) in enumerate(zip(calls, results, strict=True))
            if result.dtype == "float32" and not call.name.startswith("executorch_prim")
        ]
        return self._planted("float kernel", calls, random.choice(numbers), random.choice(_CHANGES))

    def _honest_rounding(self, x):
        """By experiment, so that the harness's own rule has no say: against float64, with each
        input and weight moved by a unit in its last place.
        """
        generator, eps = torch.Generator().manual_seed(0), torch.finfo().eps

        def moved(tensor):
            return tensor * (1 + eps * (torch.randint(3, tensor.shape, generator=generator) - 1))

        with torch.no_grad():
            exact = copy.deepcopy(self._model).double()(x.double())
            worst = eps * exact.abs()
            for _ in range(_TRIALS):
                model = copy.deepcopy(self._model)
                for weight in model.parameters():
                    weight.copy_(moved(weight))
                worst = torch.maximum(worst, (model(moved(x)) - exact).abs())
        return _MARGIN * worst.numpy() + float(torch.finfo().tiny)

    def _effect(self, verdict):
        rows = zip(verdict.runs, self._sound.runs, self._honest, strict=True)
        shares = (abs(a.outputs[0].astype(float) - b.outputs[0]) / most for a, b, most in rows)
        return float(max(np.nan_to_num(each, nan=np.inf).max() for each in shares))
