"""Small models for the harness's own tests."""

import torch
from torch import nn


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Classifier(nn.Module):
    """Takes (1, 8, 8, 8)."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 3)
        self.fc = nn.Linear(72, 16)

    def forward(self, x):
        x = self.conv(x).relu()
        x = nn.functional.max_pool2d(x, 2)
        return self.fc(x.view(1, -1))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([5.0, -3.0, 1.0]))

    def forward(self, x):
        self.total.copy_(self.total + x)
        return self.total * 2

    def negated(self, x):
        return -x


def seeded(make, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return make()


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def classifier():
    return seeded(Classifier), (noise(1, 8, 8, 8),)


class Recurrent(nn.Module):
    """Takes `frames`, and returns its next state second."""

    def __init__(self):
        super().__init__()
        self.ih, self.hh = nn.Linear(16, 32), nn.Linear(32, 32, bias=False)
        self.out = nn.Linear(32, 16)

    def forward(self, x, h):
        h = torch.tanh(self.ih(x) + self.hh(h))
        return self.out(h), h


def frames(count, state=0.0):
    """Only the first has a state."""
    first, *later = noise(count, 1, 16)
    return [(first, torch.full((1, 32), state)), *((x,) for x in later)]


class WithLayers(nn.Module):
    """`function` gets this module, whose layers are the keywords, and then the inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)
