"""A small trained classifier of digits, and ways to make it hard to quantize."""

from functools import cache

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from harness.models import digits
from tests.support.small_models import seeded


def perceptron():
    model = _untrained()
    model.load_state_dict(_weights())
    return model.eval()


def _untrained():
    layers = nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 10)
    return nn.Sequential(*layers)


@cache
def _weights():
    model, (images, labels) = seeded(_untrained), digits.data(held_out=False)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(80):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.flatten(1)), labels).backward()
        optimizer.step()
    return model.state_dict()


def held_out(count=360):
    images, labels = digits.data(held_out=True)
    return images.flatten(1)[:count], labels[:count]


def loader(count=360, **options):
    return DataLoader(TensorDataset(*held_out(count)), batch_size=32, **options)


def busiest_channel(model, layer):
    with torch.no_grad():
        return int(model[: layer + 2](held_out()[0]).amax(0).argmax())


def scale_channel(model, layer, channel, factor):
    """The float model stays the same, since the next layer undoes it."""
    with torch.no_grad():
        model[layer].weight[channel] *= factor
        model[layer].bias[channel] *= factor
        model[layer + 2].weight[:, channel] /= factor
    return model
